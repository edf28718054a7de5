// The small elements and controls that the page's sections share.

const link = (section, values, ...content) =>
  set(el("a", content), { href: hashOf(section, values) });
const resultLink = (result, ...content) => link("results", result.address, content);
const symbol = (text) => set(el("span.symbol", text), { "aria-hidden": "true" });
const tag = (text) => [
  " ",
  set(el("span.tag", text), { title: text === "dry" ? data.dryMeaning : null }),
];
const stateName = (state, word = state.word) =>
  el(`span.state.${state.key}`, symbol(state.symbol), word);
const targetName = (target, tags = target.tags) =>
  el("span.target", el("span.name", target.label), tags.map(tag));
const heading = (title, lead) => el("h2", title, " ", el("span.lead", lead));
const button = (label, onclick) => set(el("button", label), { type: "button", onclick });
const rowHead = (...content) => set(el("th", content), { scope: "row" });
const numberCell = (text) => el("td.number", text);

/** A table. A title that starts with ">" heads a column of numbers. */
function table(titles, rows) {
  const head = titles.map((title) => {
    if (title instanceof HTMLTableCellElement) return title;
    return title[0] === ">" ? el("th.number", title.slice(1)) : el("th", title);
  });
  return el("div.scroll", el("table", el("thead", el("tr", head)), el("tbody", rows)));
}

/** A list of names and values, less those without a value. */
function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  return el(
    "dl",
    given.map(([name, value]) => [el("dt", name), el("dd", value)]),
  );
}

/** Shows `items` a page at a time. `draw` makes a page, and only one is in the document. */
function paged(items, size, noun, draw) {
  const [page, position] = [el("div"), set(el("span"), { "aria-live": "polite" })];
  let first = 0;
  const turn = (to) => {
    if (to < 0 || (to > 0 && to >= items.length)) return;
    first = to;
    const last = Math.min(first + size, items.length);
    fill(page, draw(items.slice(first, last)));
    fill(position, `${integer(first + 1)} to ${integer(last)} of ${integer(items.length)} ${noun}`);
    // A disabled button would drop the keyboard's focus.
    set(back, { "aria-disabled": String(first === 0) });
    set(on, { "aria-disabled": String(last === items.length) });
  };
  const back = button("← Previous", () => turn(first - size));
  const on = button("Next →", () => turn(first + size));
  turn(0);
  return el("div", page, items.length > size && el("div.pager", position, back, on));
}

/** A `<details>` element, whose content `draw` makes when it is first opened. */
function fold(summary, draw) {
  const details = el("details", el("summary", summary));
  details.addEventListener("toggle", () => details.append(el("div.body", draw())), { once: true });
  return details;
}

/** A search box that is bound to the view's value `name`. */
function searchBox(section, name, hint) {
  const input = set(el("input"), {
    type: "search",
    name,
    placeholder: hint,
    "aria-label": hint,
    spellcheck: "false",
    oninput: () => view.change({ [name]: input.value }, section),
  });
  view.watch([name], () => input.value === view.get(name) || (input.value = view.get(name)));
  return input;
}

/** A menu bound to the view. `options` are pairs of value and label, the default first. */
function chooser(section, name, label, options) {
  const select = set(
    el(
      "select",
      options.map(([value, text]) => set(el("option", short(text, 90)), { value })),
    ),
    { name, "aria-label": label, onchange: () => view.change({ [name]: select.value }, section) },
  );
  view.watch([name], () => {
    select.selectedIndex = Math.max(
      0,
      options.findIndex(([value]) => value === view.get(name)),
    );
  });
  return select;
}

/** A menu of cases, and the drawing of the chosen one. */
function oneCase(section, cases, describe, draw) {
  const options = cases.map((each) => [printable(each.name), describe(each)]);
  const [menu, drawing] = [chooser(section, section, "Case", options), el("div")];
  view.watch([section], () => fill(drawing, draw(cases[menu.selectedIndex])));
  return [el("div.controls", el("label", "Case ", menu)), drawing];
}

/** A command with a button that copies it. */
function command(text) {
  const code = el("code", text);
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      fill(copy, "Copied");
    } catch {
      // A page served over plain HTTP has no clipboard API.
      getSelection().selectAllChildren(code);
      fill(copy, document.execCommand("copy") ? "Copied" : "Selected");
    }
    setTimeout(() => fill(copy, "Copy"), 1500);
  });
  return el("div.command", code, set(copy, { "aria-live": "polite" }));
}

/** A stacked bar. `parts` are pairs of a class and an amount, and `total` fills it. */
function bar(parts, total) {
  const pieces = parts
    .filter(([, amount]) => amount > 0)
    .map(([name, amount]) => {
      const piece = el(`span.${name}`);
      piece.style.width = `${(100 * amount) / total}%`;
      return piece;
    });
  return set(el("div.bar", pieces), { "aria-hidden": "true" });
}
