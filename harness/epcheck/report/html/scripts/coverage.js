// The page's section on operator coverage: the table of operator by type, and each opset's states.

const CELL_LOOKS = new Map([
  ["passed", { key: "pass", symbol: "✓" }],
  ["placed", { key: "placed", symbol: "○" }],
  ["partly placed", { key: "partly", symbol: "◐" }],
  ["fallback", { key: "fallback", symbol: "↓" }],
  ["failed", { key: "fail", symbol: "✕" }],
  ["unsupported", { key: "unsupported", symbol: "⊘" }],
  ["untested", { key: "not_run", symbol: "·" }],
]);
const OUTCOME_LOOKS = new Map([
  ["wrong", { key: "fail", symbol: "✕", word: "wrong" }],
  ["right", { key: "pass", symbol: "✓", word: "right" }],
  ["declined", { key: "unsupported", symbol: "–", word: "declined" }],
  ["untested", { key: "known", symbol: "?", word: "untested" }],
]);
const FIRST_TYPES = ["float", "float16", "bfloat16", "double", "int32", "int64", "int8", "uint8"];
const OPERATOR_ROWS = 40;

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

/** The table of one operator's element types, by opset. */
function operatorDetail(name, { target, opsetsOf }) {
  const rows = (opsetsOf.get(name) ?? []).map(([opset, types]) =>
    el(
      "tr",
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
  );
  const op = printable(name.split(".").at(-1));
  return [
    table([">Opset", "Element types"], rows),
    el("p", link("results", { op, target: target.key }, `The results with ${name}`)),
  ];
}

/** One operator's outcome for one type, which links to its results. Blank if it has no such type. */
function outcomeCell(name, type, outcome, target) {
  const look = OUTCOME_LOOKS.get(outcome);
  if (!look) return el("td.outcome");
  const shown = stateName(look, el("span.word", look.word));
  const values = { op: printable(name), type: printable(type), target: target.key };
  return set(el(`td.outcome.cell.${look.key}`, link("results", values, shown)), {
    title: `${name}, ${type}: ${look.word}`,
  });
}

/** An operator's row, whose name opens and closes its details. */
function operatorRow(name, types, covered) {
  let detail;
  const opener = button(name.split(".").at(-1), () => {
    detail?.remove();
    detail = detail
      ? null
      : el(
          "tr.opened",
          set(el("td", operatorDetail(name, covered)), { colspan: types.length + 1 }),
        );
    if (detail) row.after(detail);
    set(opener, { "aria-expanded": String(Boolean(detail)) });
  });
  const domain = name.split(".").slice(0, -1).join(".");
  const outcomes = covered.outcomesOf.get(name);
  const row = el(
    "tr",
    rowHead(
      set(opener, { "aria-expanded": "false", class: "opener", title: name }),
      domain && el("span.domain", domain),
    ),
    types.map((type) => outcomeCell(name, type, outcomes.get(type), covered.target)),
  );
  return row;
}

/** The first of the outcomes, from wrong to untested, that an operator has for any type. */
const outcomeRank = (outcomes) =>
  least([...outcomes.values()].map((outcome) => data.outcomes.indexOf(outcome)));
const isTaken = (outcome) => outcome === "wrong" || outcome === "right";

/** A target's table of operator by type, with the wrong operators first. */
function operatorTable(covered, names, withEveryType) {
  const cells = names.flatMap((name) => [...covered.outcomesOf.get(name)]);
  const taken = cells.filter(([, outcome]) => isTaken(outcome));
  const tested = cells.filter(([, outcome]) => outcome !== "untested");
  const shown = withEveryType ? cells : taken.length ? taken : tested;
  const typeRank = (type) => FIRST_TYPES.indexOf(type) + 1 || FIRST_TYPES.length + 1;
  const common = tested.filter(([type]) => FIRST_TYPES.includes(type));
  const types = distinct([...shown, ...common].map(([type]) => type)).sort(
    (a, b) => typeRank(a) - typeRank(b) || byText(a, b),
  );
  return paged(names, OPERATOR_ROWS, "operators", (page) =>
    table(
      ["Operator", ...types.map((type) => el("th.outcome", type))],
      page.map((name) => operatorRow(name, types, covered)),
    ),
  );
}

/** The chosen target's table, narrowed by the search, and a line on the operators left out. */
function chosenOperators(covered) {
  const query = view.get("operator").trim();
  const [matches, all] = [searchFor(query), Boolean(view.get("operators"))];
  const rank = (name) => outcomeRank(covered.outcomesOf.get(name));
  const names = [...covered.outcomesOf.keys()].sort((a, b) => rank(a) - rank(b) || byText(a, b));
  const having = (outcome) => names.filter((name) => data.outcomes[rank(name)] === outcome);
  const taken = [...having("wrong"), ...having("right")];
  const shown = (all || query ? names : taken).filter((name) => matches(name.toLowerCase()));
  const untested = [...having("untested"), ...listOf(covered.untested_operators)].sort(byText);
  return [
    el(
      "p",
      targetName(covered.target),
      ` takes ${count(taken.length, "operator")}, and gets ${integer(having("wrong").length)} wrong.`,
      ` Of the others, it declines ${integer(having("declined").length)}.`,
    ),
    shown.length
      ? operatorTable(covered, shown, all)
      : el("p.empty", query ? "No case used such an operator." : "It was shown to take none."),
    untested.length > 0 &&
      fold(`${count(untested.length, "untested operator")}`, () =>
        el("p.quiet", untested.join(", ")),
      ),
  ];
}

function coverageSection() {
  if (!data.coverage.length) return null;
  const covered = data.coverage
    .map((each) => ({
      ...each,
      target: targetNamed(each.target),
      opsetsOf: new Map(each.operators),
      outcomesOf: new Map(each.by_type.map(([name, cells]) => [name, new Map(cells)])),
    }))
    .sort((a, b) => a.target.rank - b.target.rank);
  const options = covered.map(({ target }) => [target.key, target.label]);
  const menu = chooser("coverage", "coverage", "Target", options);
  const body = el("div.operators");
  view.watch(["coverage", "operator", "operators"], () =>
    fill(body, chosenOperators(covered[menu.selectedIndex])),
  );
  return [
    heading("Operator by type", "wrong ones first, known or not; a cell opens its results"),
    el(
      "div.controls",
      searchBox("coverage", "operator", "Find an operator"),
      covered.length > 1 && menu,
      chooser("coverage", "operators", "Operators", [
        ["", "What it takes"],
        ["all", "Every operator and type"],
      ]),
      el(
        "span.outcomes",
        [...OUTCOME_LOOKS.values()].map((look) => [stateName(look), " "]),
      ),
    ),
    body,
    fold("Totals, counting each opset", () => coverageTotals(covered)),
    el("ul.notes", covered.map(coverageNotes)),
  ];
}
