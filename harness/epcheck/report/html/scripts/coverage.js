// The page's section on operator coverage: the table of operator by type, and each opset's states.

const cellLook = (key, symbol, meaning) => ({ key, symbol, meaning });
/** The states of an operator at one opset and type. */
const CELL_LOOKS = new Map([
  ["passed", cellLook("pass", "✓", "A case passed with the operator on the provider")],
  [
    "placed",
    cellLook(
      "placed",
      "○",
      "The provider took it, but no case showed its numbers to be right, as on a dry driver",
    ),
  ],
  ["partly placed", cellLook("partly", "◐", "Some of its nodes ran on the CPU")],
  ["fallback", cellLook("fallback", "↓", "All of its nodes ran on the CPU")],
  ["failed", cellLook("fail", "✕", "A failure points at it")],
  ["unsupported", cellLook("unsupported", "⊘", "Every case was refused")],
  ["untested", cellLook("not_run", "·", "No case showed anything of it")],
]);
/** What all the opsets of an operator and type come to. */
const OUTCOME_LOOKS = new Map([
  [
    "wrong",
    cellLook(
      "fail",
      "✕",
      "A failure of some check points at it, even if a baseline knows that failure",
    ),
  ],
  [
    "right",
    cellLook("pass", "✓", "The provider ran it in a case that passed, and no failure points at it"),
  ],
  ["placed", CELL_LOOKS.get("placed")],
  ["declined", cellLook("unsupported", "–", "Its cases ran on the CPU, or were refused")],
  ["untested", cellLook("not_run", "?", "No case showed it to be right, wrong or declined")],
]);
const SUSPECT = cellLook("known", "!", "It is in a failed case that no one operator accounts for");
/** The choices of the State menu. Each selects cells by their outcome, or by an opset's state. */
const STATE_FILTERS = [
  { value: "", label: "What it takes", outcomes: ["wrong", "right", "placed"], suspects: true },
  { value: "wrong", label: "Wrong or suspect", outcomes: ["wrong"], suspects: true },
  { value: "cpu", label: "Left to the CPU", states: ["fallback", "partly placed"] },
  { value: "refused", label: "Refused", states: ["unsupported"] },
  { value: "right", label: "Right", outcomes: ["right"] },
  { value: "placed", label: "Placed, not shown right", outcomes: ["placed"] },
  { value: "untested", label: "Untested", outcomes: ["untested"] },
  {
    value: "all",
    label: "Every operator and type",
    outcomes: [...OUTCOME_LOOKS.keys()],
    suspects: true,
  },
];
const FIRST_TYPES = ["float", "float16", "bfloat16", "double", "int32", "int64", "int8", "uint8"];
const OPERATOR_ROWS = 40;
const FAILED = "fail,known";

const cellState = (name, word = name) =>
  set(stateName(CELL_LOOKS.get(name) ?? CELL_LOOKS.get("untested"), word), { title: name });
const opType = (name) => name.split(".").at(-1);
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
        cases
          .slice(0, 3)
          .map((name, index) => [
            index > 0 && ", ",
            link("results", { q: printable(name), target: target.key, status: FAILED }, name),
          ]),
        cases.length > 3 && ` and ${integer(cases.length - 3)} more`,
      ),
  ];
}

/** The table of one operator's element types, by opset. */
function operatorDetail({ name, opsets }, target) {
  const rows = opsets.map(([opset, types]) =>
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
  const op = printable(opType(name));
  return [
    table([">Opset", "Element types"], rows),
    el("p", link("results", { op, target: target.key }, `The results with ${name}`)),
  ];
}

/** A target's operators, the wrong ones first. Each has a cell for each of its types. */
function operatorsOf(covered) {
  const [opsetsOf, suspected] = [new Map(covered.operators), new Map(covered.suspects)];
  const outcomesOf = new Map(covered.by_type);
  const operators = distinct([...outcomesOf.keys(), ...suspected.keys()]).map((name) => {
    const opsets = opsetsOf.get(name) ?? [];
    const has = (type, state) =>
      opsets.some(([, types]) => types[state]?.split(" ").includes(type));
    const cells = (outcomesOf.get(name) ?? []).map(([type, outcome]) => ({
      type,
      outcome: outcome === "untested" && has(type, "placed") ? "placed" : outcome,
      has: (state) => has(type, state),
    }));
    const isWrong = cells.some((cell) => cell.outcome === "wrong");
    return { name, opsets, cells, isWrong, failedCases: listOf(suspected.get(name)).length };
  });
  const severity = ({ isWrong, failedCases, cells }) => {
    if (isWrong) return 0;
    if (!failedCases) return 3;
    // A suspect that is right in another case is the less likely cause.
    return cells.some((cell) => cell.outcome === "right") ? 2 : 1;
  };
  return operators.sort((a, b) => severity(a) - severity(b) || byText(a.name, b.name));
}

/** The outcome or state by which a filter selects a cell, or undefined if it doesn't. */
const selectedBy = (filter, cell) =>
  filter.states?.find(cell.has) ?? filter.outcomes?.find((outcome) => outcome === cell.outcome);

/** One operator's outcome for one type, which links to its results. Blank if it has no such type. */
function outcomeCell(name, cell, filter, target) {
  if (!cell) return el("td.outcome");
  const word = (cell.outcome !== "wrong" && selectedBy(filter, cell)) || cell.outcome;
  const shown = OUTCOME_LOOKS.get(word) ?? CELL_LOOKS.get(word);
  if (!shown) return el("td.outcome");
  const isDry = target.tags.includes("dry") && word !== "untested";
  const content = [stateName(shown, el("span.word", word)), isDry && tag("dry")];
  const values = { op: printable(name), type: printable(cell.type), target: target.key };
  const anchor = link("results", values, content);
  return set(el(`td.outcome.cell.${shown.key}.${isDry ? "dry" : ""}`, anchor), {
    title: `${name}, ${cell.type}: ${word}`,
  });
}

/** A link to the failed cases that have the operator, and that no one operator accounts for. */
function suspectLink({ name, failedCases }, target) {
  const values = { op: printable(opType(name)), target: target.key, status: FAILED };
  const text = stateName(SUSPECT, `suspect in ${count(failedCases, "failed case")}`);
  return el("span.suspect", link("results", values, text));
}

/** An operator's row, whose name opens and closes its details. */
function operatorRow(operator, types, filter, target) {
  const { name, cells } = operator;
  let detail;
  const toggle = () => {
    detail?.remove();
    const content = () =>
      set(el("td", operatorDetail(operator, target)), { colspan: types.length + 1 });
    detail = detail ? null : el("tr.opened", content());
    if (detail) row.after(detail);
    set(opener, { "aria-expanded": String(Boolean(detail)) });
  };
  const opener = Object.assign(button(opType(name), toggle), { drawContent: toggle });
  const domain = name.split(".").slice(0, -1).join(".");
  const cellOf = new Map(cells.map((cell) => [cell.type, cell]));
  const row = el(
    "tr",
    rowHead(
      set(opener, { "aria-expanded": "false", class: "opener", title: name }),
      domain && el("span.domain", domain),
      operator.failedCases > 0 && [" ", suspectLink(operator, target)],
    ),
    types.map((type) => outcomeCell(name, cellOf.get(type), filter, target)),
  );
  return row;
}

/** A table of operator by type. The types with a wrong cell come first, to be on a narrow screen. */
function operatorTable(operators, filter, target) {
  const cells = operators.flatMap((operator) => operator.cells);
  const typesWhere = (test) => distinct(cells.filter(test).map((cell) => cell.type));
  const wrong = typesWhere((cell) => cell.outcome === "wrong" && selectedBy(filter, cell));
  const selected = typesWhere((cell) => selectedBy(filter, cell));
  const tested = typesWhere((cell) => cell.outcome !== "untested");
  const common = tested.filter((type) => FIRST_TYPES.includes(type));
  const group = (type) => (wrong.includes(type) ? 0 : selected.includes(type) ? 1 : 2);
  const rank = (type) => FIRST_TYPES.indexOf(type) + 1 || FIRST_TYPES.length + 1;
  const types = distinct(selected.length ? [...selected, ...common] : tested).sort(
    (a, b) => group(a) - group(b) || rank(a) - rank(b) || byText(a, b),
  );
  return paged(operators, OPERATOR_ROWS, "operators", (page) =>
    withArrowKeys(
      table(
        ["Operator", ...types.map((type) => el("th.outcome", el("span", type)))],
        page.map((operator) => operatorRow(operator, types, filter, target)),
      ),
    ),
  );
}

/** Counts a target's operators in a sentence, and returns those that nothing is known of. */
function operatorSummary({ target, rows, untested_operators: unused }) {
  const having = (...outcomes) =>
    rows.filter(({ cells }) => cells.some((cell) => outcomes.includes(cell.outcome)));
  const taken = having("wrong", "right", "placed");
  const tested = new Set(having("wrong", "right", "placed", "declined"));
  const suspects = rows.filter((each) => each.failedCases && !each.isWrong);
  const others = rows.filter((each) => !tested.has(each) && !each.failedCases);
  const sentence = el(
    "p",
    targetName(target),
    ` takes ${count(taken.length, "operator")}`,
    target.tags.includes("dry")
      ? "; a dry driver can't show that they are right."
      : `, and gets ${integer(having("wrong").length)} wrong.`,
    ` Of the others, it declines ${integer(tested.size - taken.length)}.`,
    suspects.length > 0 && ` Failed cases leave ${count(suspects.length, "operator")} suspect.`,
  );
  return [sentence, [...others.map((each) => each.name), ...listOf(unused)].sort(byText)];
}

/** The chosen target's table, narrowed by the filters, and a line on the operators left out. */
function chosenOperators(covered, filter) {
  const query = view.get("operator").trim();
  const matches = searchFor(query);
  const isSelected = ({ cells, failedCases }) =>
    (query && !filter.value) ||
    (filter.suspects && failedCases) ||
    cells.some((cell) => selectedBy(filter, cell));
  const found = covered.rows.filter((each) => matches(each.name.toLowerCase()));
  const shown = found.filter(isSelected);
  const [sentence, untested] = operatorSummary(covered);
  const nothing = found.length ? "No operator is in this state." : "No such operator was tested.";
  return [
    sentence,
    shown.length ? operatorTable(shown, filter, covered.target) : el("p.empty", nothing),
    untested.length > 0 &&
      fold(count(untested.length, "untested operator"), () => el("p.quiet", untested.join(", "))),
  ];
}

function coverageLegend() {
  const meanings = (looks) => looks.map(([word, each]) => [stateName(each, word), each.meaning]);
  const ofOpsets = [...CELL_LOOKS].filter(([word]) => !OUTCOME_LOOKS.has(word));
  return legend([
    ...meanings([...OUTCOME_LOOKS, ["suspect", SUSPECT]]),
    ["blank", "The operator doesn't have that type"],
    ...meanings(ofOpsets).map(([word, meaning]) => [word, `${meaning} (at one opset)`]),
  ]);
}

function coverageSection() {
  if (!data.coverage.length) return null;
  const faults = ({ rows }) => rows.filter((each) => each.isWrong || each.failedCases).length;
  const covered = data.coverage
    .map((each) => ({ ...each, target: targetNamed(each.target), rows: operatorsOf(each) }))
    .sort((a, b) => faults(b) - faults(a) || a.target.rank - b.target.rank);
  const targetMenu = chooser(
    "coverage",
    "coverage",
    "Target",
    covered.map(({ target }) => [target.key, target.label]),
  );
  const stateMenu = chooser(
    "coverage",
    "operators",
    "State",
    STATE_FILTERS.map(({ value, label }) => [value, label]),
  );
  const body = el("div.operators");
  view.watch(["coverage", "operator", "operators"], () => {
    const [chosen, filter] = [
      covered[targetMenu.selectedIndex],
      STATE_FILTERS[stateMenu.selectedIndex],
    ];
    fill(
      body,
      chosen && filter ? chosenOperators(chosen, filter) : el("p.empty", "No operator matches."),
    );
  });
  return [
    heading("Operator by type", "wrong ones first, known or not; a cell opens its results"),
    el(
      "div.controls",
      searchBox("coverage", "operator", "Find an operator"),
      el("label", "Target ", targetMenu),
      el("label", "State ", stateMenu),
    ),
    el(
      "p.outcomes",
      [...OUTCOME_LOOKS].map(([word, look]) => set(stateName(look, word), { title: look.meaning })),
    ),
    body,
    fold("Totals, counting each opset", () => coverageTotals(covered)),
    el("ul.notes", covered.map(coverageNotes)),
    coverageLegend(),
  ];
}
