// Keeps each list's page and the open folds in the URL, as in results-page=2&open=1x7k2p.
// They are named by where they are in the document, so no section has to name its own.

const FOLDS = "details, .opener";
const isPageOrFold = (name) => name === "open" || /-page\d*$/.test(name);
const isOpen = (node) => node.open ?? node.getAttribute("aria-expanded") === "true";

/** The name of the fold, section or panel that a node is in. */
function placeName(node) {
  const place = node.parentElement.closest("details, section, dialog");
  return place.matches("details") ? foldName(place) : place.id;
}

/** A short hash of a fold's place and title, which stays the same under any filter. */
function foldName(node) {
  const title = node.title || (node.querySelector("summary") ?? node).textContent;
  const row = node.closest("tr")?.cells[0].textContent ?? "";
  let hash = 0;
  for (const char of placeName(node) + row + title) {
    hash = (Math.imul(hash, 31) + char.codePointAt(0)) >>> 0;
  }
  return hash.toString(36);
}

/** The name of a paged list. The second in one place ends in 2. */
function pageName(list) {
  const place = placeName(list);
  const lists = [...areaOf(list).querySelectorAll(".paged")];
  const index = lists.filter((each) => placeName(each) === place).indexOf(list);
  return `${place}-page${index ? index + 1 : ""}`;
}

/** The URL's values for the pages and folds as they are now. */
function pagesAndFolds() {
  const shown = (selector) =>
    [...document.querySelectorAll(selector)].filter((node) => !node.closest("dialog:not([open])"));
  const turned = shown(".paged").filter((list) => list.page > 1);
  const values = Object.fromEntries(turned.map((list) => [pageName(list), list.page]));
  const open = distinct(shown(FOLDS).filter(isOpen).map(foldName)).join(" ");
  return open ? { ...values, open } : values;
}

/** Turns the pages and opens the folds that the URL's values name. */
function restorePagesAndFolds(values) {
  const open = new Set(values.get("open")?.split(" "));
  const done = new Set();
  // Turning or opening one may draw others.
  const next = () => [...document.querySelectorAll(`.paged, ${FOLDS}`)].find((n) => !done.has(n));
  for (let node = next(); node; node = next()) {
    done.add(node);
    if (node.matches(".paged")) node.turnTo(parseInt(values.get(pageName(node))) || 1);
    else if (!isOpen(node) && open.has(foldName(node))) openFold(node);
  }
}

function openFold(node) {
  if (node.matches("details")) node.open = true;
  node.drawContent?.();
}

/** Updates the URL after a click that turns a page, or opens or closes a fold. */
function notePageOrFold(event) {
  const control = event.target.closest("summary, .opener, .pager button");
  if (!control) return;
  const section = control.closest("section")?.id;
  // A <details> element opens only after its click has been handled.
  if (control.matches("summary")) setTimeout(() => view.change({}, section));
  else view.change({}, section);
}
