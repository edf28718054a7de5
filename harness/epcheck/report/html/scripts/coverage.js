// The page's section on operator coverage. A cell is one operator at one opset and element type.

const CELL_LOOKS = new Map([
  ["passed", { key: "pass", symbol: "✓" }],
  ["placed", { key: "placed", symbol: "○" }],
  ["partly placed", { key: "partly", symbol: "◐" }],
  ["fallback", { key: "fallback", symbol: "↓" }],
  ["failed", { key: "fail", symbol: "✕" }],
  ["unsupported", { key: "unsupported", symbol: "⊘" }],
  ["untested", { key: "not_run", symbol: "·" }],
]);
const OPERATOR_ROWS = 12;

const cellState = (name, word = name) =>
  set(stateName(CELL_LOOKS.get(name) ?? CELL_LOOKS.get("untested"), word), { title: name });
const testedStates = () => data.coverageStates.filter((name) => name !== "untested");

/** The table of each target's cells by state. */
function coverageTotals(covered) {
  const shown = data.coverageStates.filter((name) => covered.some((each) => each.totals?.[name]));
  const tested = (each) => sum(testedStates().map((name) => each.totals?.[name] ?? 0));
  const widest = most(covered.map(tested));
  return table(
    ["Target", "Of those tested", ...shown.map((name) => el("th.number", cellState(name)))],
    covered.map((each) =>
      el(
        "tr",
        rowHead(targetName(each.target)),
        el(
          "td.wide",
          bar(
            testedStates().map((name) => [CELL_LOOKS.get(name).key, each.totals?.[name]]),
            widest,
          ),
        ),
        shown.map((name) =>
          el(
            each.totals?.[name] ? "td.number" : "td.number.none",
            integer(each.totals?.[name] ?? 0),
          ),
        ),
      ),
    ),
  );
}

/** A target's score by ONNX's own rule, and its failures that no one operator accounts for. */
function coverageNotes({ target, unattributed_failures: unattributed, onnx_rule: rule }) {
  const cases = listOf(unattributed);
  const lowered = rule?.lowered
    ? `; and ${integer(rule.passed_lowered)} of the ${integer(rule.lowered)} at a lowered opset`
    : "";
  return [
    rule &&
      el(
        "li",
        targetName(target),
        `: by ONNX's own rule, ${integer(rule.passed_as_written)} of `,
        `${integer(rule.cases)} pass as written, ${integer(rule.of_which_fallback)} of them without a node on the provider`,
        lowered,
      ),
    cases.length > 0 &&
      el(
        "li",
        targetName(target),
        ": no one operator accounts for the failure of ",
        cases.slice(0, 3).join(", "),
        cases.length > 3 && ` and ${integer(cases.length - 3)} more`,
      ),
  ];
}

/** How many of an operator's cells are in each tested state. */
function tally(opsets = []) {
  const cells = (name) => sum(opsets.map(([, types]) => types[name]?.split(" ").length ?? 0));
  return testedStates()
    .map((name) => [name, cells(name)])
    .filter(([, number]) => number);
}

/** The table of one operator's element types, by target and opset. */
function operatorDetail(name, covered) {
  const rows = covered.flatMap(({ target, byName }) =>
    (byName.get(name) ?? []).map(([opset, types], index) =>
      el(
        "tr",
        rowHead(index === 0 && targetName(target)),
        numberCell(opset),
        el(
          "td.wide.types",
          data.coverageStates
            .filter((state) => types[state])
            .map((state) =>
              el(
                state === "untested" ? "span.quiet" : "span",
                cellState(state),
                " ",
                types[state],
                " ",
              ),
            ),
        ),
      ),
    ),
  );
  const op = printable(name.split(".").at(-1));
  return [
    table(["Target", ">Opset", "Element types"], rows),
    el("p", link("results", { op }, `The results with ${name}`)),
  ];
}

/** An operator's counts on one target. `widest` fills a bar, and 0 leaves the bar out. */
function tallyCell(opsets, widest) {
  const counts = tally(opsets);
  return el(
    "td.tally.unbroken",
    widest > 0 &&
      bar(
        counts.map(([state, cells]) => [CELL_LOOKS.get(state).key, cells]),
        widest,
      ),
    counts.map(([state, cells]) => [
      cellState(state, [integer(cells), el("span.unseen", ` ${state}`)]),
      " ",
    ]),
  );
}

/** An operator's row, whose name opens and closes its details. */
function operatorRow(name, covered, widest) {
  let detail;
  const opener = button(name, () => {
    detail?.remove();
    detail = detail
      ? null
      : el(
          "tr.opened",
          set(el("td", operatorDetail(name, covered)), { colspan: covered.length + 1 }),
        );
    if (detail) row.after(detail);
    set(opener, { "aria-expanded": String(Boolean(detail)) });
  });
  const row = el(
    "tr",
    rowHead(set(opener, { "aria-expanded": "false", class: "opener" })),
    covered.map(({ byName }) => tallyCell(byName.get(name), widest)),
  );
  return row;
}

function coverageSection() {
  if (!data.coverage.length) return null;
  const covered = data.coverage
    .map((each) => ({ ...each, target: targetNamed(each.target), byName: new Map(each.operators) }))
    .sort((a, b) => a.target.rank - b.target.rank);
  const fails = (name) =>
    covered.some(({ byName }) => byName.get(name)?.some(([, types]) => types.failed));
  const names = distinct(covered.flatMap(({ byName }) => [...byName.keys()])).sort(byText);
  const ordered = [...names.filter(fails), ...names.filter((name) => !fails(name))];
  const untested = listOf(covered[0].untested_operators).filter((name) => !names.includes(name));
  const sizes = ({ operators }) =>
    operators.map(([, opsets]) => sum(tally(opsets).map(([, cells]) => cells)));
  const widest = covered.length <= FEW_TARGETS ? most(covered.flatMap(sizes)) : 0;
  const body = el("div.operators");
  view.watch(["operator"], () => {
    const matches = searchFor(view.get("operator"));
    const shown = ordered.filter((name) => matches(name.toLowerCase()));
    const head = ["Operator", ...covered.map(({ target }) => el("th.column", targetName(target)))];
    fill(
      body,
      shown.length
        ? paged(shown, OPERATOR_ROWS, "operators", (page) =>
            table(
              head,
              page.map((name) => operatorRow(name, covered, widest)),
            ),
          )
        : el("p.empty", "No case used such an operator."),
    );
  });
  return [
    heading(
      "Operator coverage",
      "each count is of an operator at one opset and element type; failed ones first, known or not",
    ),
    coverageTotals(covered),
    el("ul.notes", covered.map(coverageNotes)),
    el("div.controls", searchBox("coverage", "operator", "Find an operator")),
    body,
    untested.length > 0 &&
      fold(`${count(untested.length, "operator")} that no case used`, () =>
        el("p.quiet", untested.join(", ")),
      ),
  ];
}
