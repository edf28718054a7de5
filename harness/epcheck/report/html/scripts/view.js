// The page's state: what is filtered, chosen and open. It lives in the URL's hash, as in
// #results?status=fail.

const OPEN_RESULT = { case: "", on: "", under: "" };
const NO_FILTER = { q: "", status: "", target: "", check: "", op: "", type: "" };
const HASH_DELAY = 200; // browsers limit how often a page may rewrite its history

const view = {
  section: "",
  values: new Map(),
  watchers: [],
  writtenAt: -Infinity,

  get(name) {
    return this.values.get(name) ?? "";
  },

  /** Calls `draw` now, and whenever one of `names` changes. */
  watch(names, draw) {
    const watcher = { names, draw, drawnFor: this.of(names) };
    this.watchers.push(watcher);
    draw();
  },

  /** The values of `names`, as one text that can be compared. */
  of(names) {
    return JSON.stringify(names.map((name) => this.get(name)));
  },

  /** Sets values, of which an empty one is removed, then redraws and updates the URL. */
  change(values, section = this.section) {
    this.apply(values, section);
    clearTimeout(this.writing);
    const wait = this.writtenAt + HASH_DELAY - performance.now();
    if (wait > 0) this.writing = setTimeout(() => this.write(), wait);
    else this.write();
  },

  /** Like `change`, but as a step that the back button undoes. `anchor` is the followed link. */
  go(values, section, anchor) {
    const left = { area: areaOf(anchor).id, href: anchor.getAttribute("href"), scrollY };
    this.write({ ...history.state, left });
    history.pushState({ openedResult: Boolean(values.case) }, "");
    this.apply(values, section);
    this.write();
  },

  apply(values, section) {
    this.section = section;
    for (const [name, value] of Object.entries(values)) {
      if (value) this.values.set(name, value);
      else this.values.delete(name);
    }
    this.redraw();
  },

  /** Scrolls to the current section. A link may name one for which this run has no data. */
  reveal() {
    const section = document.getElementById(this.section);
    if (!section?.matches("section")) return;
    section.hidden = false;
    section.scrollIntoView();
    if (!this.get("case")) section.focus({ preventScroll: true });
  },

  redraw() {
    for (const watcher of this.watchers) {
      const before = watcher.drawnFor;
      watcher.drawnFor = this.of(watcher.names);
      if (watcher.drawnFor !== before) watcher.draw();
    }
  },

  /** Puts the state into the URL. */
  write(state = history.state) {
    clearTimeout(this.writing);
    this.writtenAt = performance.now();
    const values = { ...Object.fromEntries(this.values), ...pagesAndFolds() };
    history.replaceState(state, "", hashOf(this.section, values));
  },

  /** Takes the state from the URL. */
  read() {
    clearTimeout(this.writing);
    const [section, values] = parseHash(location.hash);
    this.section = section;
    this.values = new Map([...values].filter(([name]) => !isPageOrFold(name)));
    this.redraw();
    restorePagesAndFolds(values);
  },
};

const areaOf = (node) => node.closest("section, dialog, header");

function hashOf(section, values) {
  const query = String(new URLSearchParams(values));
  return `#${section}${query && "?"}${query}`;
}

function parseHash(hash) {
  const [, section, query] = /^#?([^?]*)\??(.*)$/s.exec(hash);
  return [section, new Map(new URLSearchParams(query))];
}

/** Follows a link within the page. It keeps the other state, and opening a result won't scroll. */
function followLink(event) {
  const anchor = event.target.closest("a[href^='#']");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [section, pairs] = parseHash(anchor.getAttribute("href"));
  const values = { ...OPEN_RESULT, ...Object.fromEntries(pairs) };
  if (!values.case) {
    view.go({ ...(section === "results" && pairs.size && NO_FILTER), ...values }, section, anchor);
    view.reveal();
  } else if (view.get("case")) {
    view.change(values); // one step back closes the panel, however many results it has shown
  } else {
    view.go(values, areaOf(anchor).id, anchor);
  }
}

/** Shows the view that the back or forward button led to, with the focus where it was then. */
function followHistory() {
  view.read();
  const { left, openedResult } = history.state ?? {};
  if (!left && !openedResult) return view.reveal();
  if (!left) return;
  scrollTo(0, left.scrollY);
  // After this event, the browser may move the focus to the section that the hash names.
  setTimeout(() => linkIn(left.area, left.href)?.focus());
}

/** The visible link to `href` in the element with that id, if there is one. */
function linkIn(id, href) {
  const anchors = document.getElementById(id)?.querySelectorAll("a") ?? [];
  return [...anchors].find((each) => each.getAttribute("href") === href && each.offsetParent);
}
