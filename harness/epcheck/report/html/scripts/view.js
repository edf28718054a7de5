// The page's state: what is filtered, chosen and open. It lives in the URL's hash, as in
// #results?status=fail.

const OPEN_RESULT = { case: "", on: "", under: "" };
const NO_FILTER = { q: "", status: "", target: "", check: "", op: "", type: "" };
const HASH_DELAY = 200; // browsers limit how often a page may rewrite its history

const view = {
  section: "",
  values: new Map(),
  watchers: [],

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
    this.section = section;
    for (const [name, value] of Object.entries(values)) {
      if (value) this.values.set(name, value);
      else this.values.delete(name);
    }
    this.redraw();
    clearTimeout(this.writing);
    this.writing = setTimeout(() => history.replaceState(null, "", this.hash()), HASH_DELAY);
  },

  /** Moves to a section, as a step that the back button undoes. */
  go(section, values) {
    history.replaceState(null, "", this.hash());
    history.pushState(null, "", this.hash());
    this.change(values, section);
    this.reveal();
  },

  /** Scrolls to the current section. */
  reveal() {
    const section = document.getElementById(this.section);
    section?.scrollIntoView();
    if (!this.get("case")) section?.focus({ preventScroll: true });
  },

  redraw() {
    for (const watcher of this.watchers) {
      const before = watcher.drawnFor;
      watcher.drawnFor = this.of(watcher.names);
      if (watcher.drawnFor !== before) watcher.draw();
    }
  },

  hash() {
    return hashOf(this.section, Object.fromEntries(this.values));
  },

  /** Takes the state from the URL. */
  read() {
    clearTimeout(this.writing);
    [this.section, this.values] = parseHash(location.hash);
    this.redraw();
  },
};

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
  const values = Object.fromEntries(pairs);
  const filters = section === "results" && pairs.size;
  if (pairs.has("case")) view.change({ ...OPEN_RESULT, ...values });
  else view.go(section, { ...OPEN_RESULT, ...(filters && NO_FILTER), ...values });
}
