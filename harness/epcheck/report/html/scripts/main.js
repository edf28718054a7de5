// Starts the page: draws the sections that have data, and listens for links and keys.

const SECTIONS = [
  ["results", "Results", matrixSection],
  ["coverage", "Coverage", coverageSection],
  ["failures", "Failures", failuresSection],
  ["copies", "Copies", copiesSection],
  ["rebuilds", "Rebuilds", rebuildsSection],
  ["latency", data.latency.length ? "Latency" : "Build times", latencySection],
  ["trends", "Trends", trendsSection],
  ["targets", "Targets", targetsSection],
];

/** Draws a section, and returns its link. An error hides no other, nor looks like "no data". */
function drawSection([id, title, draw]) {
  const section = set(document.getElementById(id), { tabindex: -1, "aria-label": title });
  const earlierWatchers = view.watchers.length;
  let content;
  try {
    content = draw();
  } catch (error) {
    console.error(error);
    content = [
      heading(title),
      el("p.empty", `This could not be drawn (${error}). results.json has the data.`),
    ];
  }
  section.hidden = !content;
  fill(section, content ?? [heading(title), el("p.empty", "This run has none.")]);
  // The values that a section watches are its filters.
  const filters = distinct(view.watchers.slice(earlierWatchers).flatMap(({ names }) => names));
  if (content && filters.length) showFilters(section, filters);
  return content && link(id, {}, title);
}

/** Moves the focus to the search box when "/" is pressed. */
function focusSearch(event) {
  const search = document.querySelector("input[name=q]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select"))
    return;
  event.preventDefault();
  search?.focus();
}

if (data.isVendorRun) {
  // The table and the failures say more than the first page of thousands of results.
  SECTIONS.splice(2, 0, SECTIONS.shift());
  document.getElementById("failures").after(document.getElementById("results"));
}
history.scrollRestoration = "manual";
document.querySelectorAll(".scroll").forEach(watchTable);
view.read();
fill(document.querySelector("nav"), link("summary", {}, "Summary"), SECTIONS.map(drawSection));
for (const code of document.querySelectorAll("code.pastable")) {
  code.replaceWith(command(code.textContent));
}
watchOpenResult();
view.read(); // the pages and folds that it names exist only now
view.reveal();
addEventListener("click", followLink);
addEventListener("click", notePageOrFold);
addEventListener("keydown", focusSearch);
addEventListener("popstate", followHistory);
addEventListener("scroll", keepHeaders, { capture: true });
addEventListener(
  "focusin",
  ({ target }) => target.matches(":focus-visible") && bringIntoView(target),
);
