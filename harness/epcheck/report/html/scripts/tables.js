// Keeps a table's header, and the keyboard's focus, in view.

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const FOCUS_MARGIN = 8;

const resizedTables = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) keepHeader(target.closest(".scroll"));
    else resizedTables.unobserve(target);
  }
});

/** Prepares a table's box. Each cell gets its column's title, which a narrow screen shows in it. */
function watchTable(box) {
  const { tHead, tBodies } = box.firstChild;
  const titles = [...tHead.rows[0].cells].map(
    (th) => th.querySelector(".name, .state")?.lastChild ?? th,
  );
  for (const row of tBodies[0].rows) {
    for (const cell of row.cells) cell.dataset.title = titles[cell.cellIndex]?.textContent ?? "";
  }
  resizedTables.observe(box);
  resizedTables.observe(box.firstChild);
  return box;
}

/** The height of the bar that covers the top of the window, or of the panel. */
const coveredAbove = (node) =>
  (node.closest("dialog")?.querySelector(".top") ?? document.querySelector("header")).offsetHeight;

/** Holds the header under the top bar. CSS can do that only if the table needn't scroll sideways. */
function keepHeader(box) {
  const table = box.firstChild;
  const [fits, covered] = [table.offsetWidth <= box.clientWidth, coveredAbove(box)];
  const { top, height } = table.getBoundingClientRect();
  const shift = Math.max(0, Math.min(covered - top, height - table.tHead.offsetHeight));
  box.classList.toggle("fits", fits);
  table.tHead.style.top = fits ? `${covered}px` : "";
  table.tHead.style.translate = fits ? "" : `0 ${shift}px`;
}

function keepHeaders() {
  document.querySelectorAll(".scroll:not(.fits)").forEach(keepHeader);
}

/** Scrolls until neither the top bar, a header nor a row's fixed first cell hides the node. */
function bringIntoView(node) {
  if (node.matches("section, dialog") || node.closest(".top")) return;
  if (!node.closest("header")) {
    const header =
      node.closest("table")?.tHead ?? node.closest(".findings")?.querySelector(".head");
    const rowHeader = node.closest("td")?.parentNode.querySelector("th");
    const above = coveredAbove(node) + (header?.offsetHeight ?? 0) + FOCUS_MARGIN;
    node.style.scrollMargin = `${above}px 0 ${FOCUS_MARGIN}px ${rowHeader?.offsetWidth ?? 0}px`;
  }
  node.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** Makes a table's cells one stop of the tab key, within which the arrow keys move. */
function withArrowKeys(box) {
  const anchors = [...box.querySelectorAll("td.cell a")];
  const stopAt = (stop) =>
    anchors.forEach((anchor) => (anchor.tabIndex = anchor === stop ? 0 : -1));
  stopAt(box.querySelector("tr:first-child td.cell.fail a") ?? anchors[0]);
  box.addEventListener("focusin", ({ target }) => anchors.includes(target) && stopAt(target));
  return set(box, { onkeydown: moveInTable });
}

function moveInTable(event) {
  const [from, arrow] = [event.target.closest("td.cell"), ARROWS[event.key]];
  if (!from || !arrow || event.altKey) return;
  event.preventDefault();
  const { rows } = from.closest("tbody");
  const [down, right] = arrow;
  let [row, column] = [from.parentNode.sectionRowIndex, from.cellIndex];
  while (rows[(row += down)] && (down || rows[row].cells[(column += right)])) {
    const inColumn = rows[row].cells[column]?.querySelector(".cell a");
    // A row may have nothing in this column, and must be within reach all the same.
    const to = inColumn ?? (down ? rows[row].querySelector(".cell a") : null);
    if (!to) continue;
    to.focus({ preventScroll: true });
    return bringIntoView(to);
  }
}
