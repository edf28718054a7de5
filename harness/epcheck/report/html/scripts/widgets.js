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
/** A result's state. A dry one is tagged, so that it can't be taken for a real one. */
const resultState = (result) => [stateName(result.state), result.dry && tag("dry")];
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
  return watchTable(el("div.scroll", el("table", el("thead", el("tr", head)), el("tbody", rows))));
}

/** A list of names and values, less those without a value. */
function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  return el(
    "dl",
    given.map(([name, value]) => [el("dt", name), el("dd", value)]),
  );
}

/** Explains words. `pairs` are a word, as the page shows it, and its meaning. */
const legend = (pairs) => el("div.meanings", facts(pairs));

/** Shows `items` a page at a time. `draw` makes a page, and only one is in the document. */
function paged(items, size, noun, draw) {
  const [page, position] = [el("div"), set(el("span"), { "aria-live": "polite" })];
  const pages = Math.max(1, Math.ceil(items.length / size));
  const step = (label, by) =>
    button(label, ({ target }) => {
      list.turnTo(list.page + by);
      bringIntoView(target);
    });
  const [back, on] = [step("← Previous", -1), step("Next →", 1)];
  const list = el("div.paged", page, pages > 1 && el("div.pager", position, back, on));
  list.turnTo = (wanted) => {
    const number = Math.max(1, Math.min(wanted, pages));
    if (number === list.page) return;
    list.page = number;
    const [first, last] = [(number - 1) * size, Math.min(number * size, items.length)];
    fill(page, draw(items.slice(first, last)));
    fill(position, `${integer(first + 1)} to ${integer(last)} of ${integer(items.length)} ${noun}`);
    // A disabled button would drop the keyboard's focus.
    set(back, { "aria-disabled": String(number === 1) });
    set(on, { "aria-disabled": String(number === pages) });
  };
  list.turnTo(1);
  return list;
}

/** A `<details>` element, whose content `draw` makes when it is first opened. */
function fold(summary, draw) {
  const details = el("details", el("summary", summary));
  details.drawContent = () => details.children.length > 1 || details.append(el("div.body", draw()));
  return set(details, { ontoggle: details.drawContent });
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
  const option = ([value, text]) => set(el("option", short(text, 90)), { value });
  const select = set(el("select", options.map(option)), {
    name,
    "aria-label": label,
    onchange: () => view.change({ [name]: select.value }, section),
  });
  view.watch([name], () => {
    const value = view.get(name);
    const index = value ? options.findIndex(([each]) => each === value) : 0;
    // A link from another run may name what this one lacks.
    select.options[options.length]?.remove();
    if (index < 0) select.append(option([value, `${short(value, 60)} (not in this run)`]));
    select.selectedIndex = index < 0 ? options.length : index;
  });
  return select;
}

/** A menu of cases, and the drawing of the chosen one. */
function oneCase(section, cases, describe, draw) {
  const options = cases.map((each) => [printable(each.name), describe(each)]);
  const [menu, drawing] = [chooser(section, section, "Case", options), el("div")];
  view.watch([section], () => {
    const chosen = cases[menu.selectedIndex];
    fill(drawing, chosen ? draw(chosen) : el("p.empty", "This run has no such case here."));
  });
  return [el("div.controls", el("label", "Case ", menu)), drawing];
}

/** Adds a Clear button to a section's controls, and a button for each filter that none shows. */
function showFilters(section, names) {
  if (!section.querySelector(":scope > .controls")) section.firstChild.after(el("div.controls"));
  const controls = section.querySelector(":scope > .controls");
  const remover = (label, some) =>
    button(label, () => {
      view.change(Object.fromEntries(some.map((name) => [name, ""])), section.id);
      (controls.querySelector("input, select") ?? section).focus();
    });
  const chip = (name) => {
    const text = `${name === "op" ? "operator" : name}: ${short(view.get(name), 40)}`;
    return set(remover([text, " ", symbol("✕")], [name]), { "aria-label": `Remove ${text}` });
  };
  const [chips, clear] = [el("span.chips"), remover("Clear", names)];
  controls.append(chips, clear);
  view.watch(names, () => {
    const active = names.filter((name) => view.get(name));
    fill(chips, active.filter((name) => !section.querySelector(`[name=${name}]`)).map(chip));
    clear.hidden = !active.length;
  });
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
