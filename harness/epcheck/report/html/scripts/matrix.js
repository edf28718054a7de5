// The page's matrix of results by case and target, with its filters.

const MATRIX_ROWS = 25;
const FEW_TARGETS = 3;

const checkRank = (check) => data.checks.indexOf(check) + 1 || data.checks.length + 1;

/** A row for each case and check. New failures come first, then the other failures. */
function matrixRows() {
  const rows = [];
  for (const ofCase of grouped(results, (result) => result.case)) {
    for (const cells of grouped(ofCase, (result) => result.check)) {
      const severity = Math.min(
        least(cells.map((each) => each.state.rank)),
        stateNamed("ort_fault").rank + 1,
      );
      rows.push({ case: cells[0].case, check: cells[0].check, cells, severity });
    }
  }
  return rows.sort(
    (a, b) =>
      a.severity - b.severity || byText(a.case, b.case) || checkRank(a.check) - checkRank(b.check),
  );
}

/** True if a result's case has the operator. With a type, `op` has its domain, as in the coverage. */
function usesOperator(result, op, type) {
  if (!type) return ` ${printable(result.ops)} `.includes(` ${op} `);
  const traced = listOf(result.metric("wrong_ops"));
  if (op && traced.length && !traced.includes(op)) return false;
  const places = result.metric("operators") ?? (result.kind && operatorsOfCase.get(result.case));
  return entriesOf(places).some(
    ([cell]) => (!op || cell.startsWith(`${op} `)) && cell.endsWith(` ${type}`),
  );
}

/** Returns the rows with a matching result, each status's matches, and the chosen statuses. */
function filterRows(rows) {
  const [target, check, op, type] = ["target", "check", "op", "type"].map((name) => view.get(name));
  const chosen = view.get("status").split(",").filter(Boolean);
  const [query, matches] = [view.get("q").trim(), searchFor(view.get("q"))];
  const counts = states.map(() => 0);
  const shown = rows.filter((row) => {
    if (check && printable(row.check) !== check) return false;
    let any = false;
    for (const result of row.cells) {
      if (target && result.target.key !== target) continue;
      if ((op || type) && !usesOperator(result, op, type)) continue;
      if (query && !matches(result.words)) continue;
      counts[result.state.rank] += 1;
      any ||= !chosen.length || chosen.includes(result.state.key);
    }
    return any;
  });
  return { shown, counts, chosen };
}

/** The one number or word of a result that fits in its cell. */
function figure(result) {
  if (result.state.key === "fail") return result.kind;
  if (result.fixed) return "fixed";
  if (result.state.key !== "pass") return null;
  if (result.latency) return duration(result.latency.timings[0].median_seconds);
  const copies = copyCount(result);
  if (result.check === "memcpy" && copies) return count(copies, "copy", "copies");
  const rebuilds = result.metric("rebuilds");
  if (isCount(rebuilds) && rebuilds) return count(rebuilds, "rebuild");
  return listOf(result.metric("warnings")).length > 0 && "proves little";
}

function matrixCell(result) {
  if (!result) return el("td.cell");
  const extra = figure(result);
  const anchor = resultLink(result, resultState(result), extra && [" ", el("span.figure", extra)]);
  return el(
    `td.cell.${result.state.key}.${result.dry ? "dry" : ""}`,
    set(anchor, { title: short(result.message, 300) }),
  );
}

/** A case's name. It wraps and is not cut, since one file's cases differ only at their ends. */
function caseName(name) {
  const parts = short(printable(name), 300).split(/(?<=[/_])/);
  const node = el(
    "span.case",
    parts.map((part) => [part, el("wbr")]),
  );
  node.style.setProperty("--letters", name.length);
  return node;
}

function worstMessage(cells) {
  const [worst] = [...cells].sort((a, b) => a.state.rank - b.state.rank);
  const whose = cells.length > 1 && worst.message && `${worst.target.label}: `;
  return el("td.wide.quiet", el("div.clamp", whose, short(worst.message.split("\n")[0], 300)));
}

function matrixTable(rows, targets) {
  const filled = new Set(rows.flatMap((row) => row.cells.map((result) => result.target)));
  const columns = targets.filter((target) => filled.has(target));
  const cellsOf = (row) =>
    columns.map((target) => row.cells.find((result) => result.target === target));
  const roomy = columns.length <= FEW_TARGETS;
  const drawn = table(
    [
      "Case",
      "Check",
      ...columns.map((target) => el("th.column", targetName(target))),
      ...(roomy ? ["Message"] : []),
    ],
    rows.map((row, index) =>
      el(
        rows[index - 1]?.case === row.case ? "tr.same" : "tr",
        rowHead(caseName(row.case)),
        el("td.quiet", row.check),
        cellsOf(row).map(matrixCell),
        roomy && worstMessage(cellsOf(row).filter(Boolean)),
      ),
    ),
  );
  drawn.classList.toggle("roomy", roomy);
  return withArrowKeys(drawn);
}

/** Puts the targets with a new failure first, if there are so many that some may be off screen. */
function failingFirst(targets, rows) {
  if (targets.length <= FEW_TARGETS) return targets;
  const failures = rows.flatMap((row) => row.cells.filter((each) => each.state.key === "fail"));
  const failing = new Set(failures.map((result) => result.target));
  return [...targets].sort((a, b) => failing.has(b) - failing.has(a));
}

/** A button that adds a status to the filter, or removes it. */
function statusToggle(state) {
  const toggle = button([stateName(state), " ", el("span.count")], () => {
    const chosen = new Set(view.get("status").split(",").filter(Boolean));
    chosen.delete(state.key) || chosen.add(state.key);
    view.change({ status: [...chosen].join(",") }, "results");
  });
  return set(toggle, { title: state.meaning, name: state.key });
}

function matrixSection() {
  if (!results.length) return null;
  const rows = matrixRows();
  const used = distinct(results.map((result) => result.target)).sort((a, b) => a.rank - b.rank);
  const checks = distinct(rows.map((row) => row.check)).sort((a, b) => checkRank(a) - checkRank(b));
  const present = new Set(results.map((result) => result.state));
  const toggles = states
    .filter((each) => present.has(each))
    .map((each) => [each, statusToggle(each)]);
  const [body, active] = [el("div.matrix"), set(el("span.quiet"), { role: "status" })];
  const search = searchBox("results", "q", "Search cases, operators, messages");

  view.watch(Object.keys(NO_FILTER), () => {
    const { shown, counts, chosen } = filterRows(rows);
    for (const [state, toggle] of toggles) {
      set(toggle, { "aria-pressed": String(chosen.includes(state.key)) });
      fill(toggle.lastChild, integer(counts[state.rank]));
    }
    const isFiltered = Object.keys(NO_FILTER).some((name) => view.get(name));
    fill(active, isFiltered && `${integer(shown.length)} of ${count(rows.length, "row")}`);
    const wanted = used.filter((target) => [target.key, ""].includes(view.get("target")));
    const columns = failingFirst(wanted, shown);
    fill(
      body,
      shown.length
        ? paged(shown, MATRIX_ROWS, "rows", (page) => matrixTable(page, columns))
        : el("p.empty", "No result matches."),
    );
  });

  return [
    heading("Results", "by case and target, failures first; a cell opens its result"),
    el(
      "div.controls",
      search,
      chooser("results", "target", "Target", [
        ["", "All targets"],
        ...used.map((t) => [t.key, t.label]),
      ]),
      chooser("results", "check", "Check", [
        ["", "All checks"],
        ...checks.map((c) => [printable(c), c]),
      ]),
      active,
    ),
    set(
      el(
        "div.controls.toggles",
        toggles.map(([, toggle]) => toggle),
      ),
      { role: "group", "aria-label": "Status" },
    ),
    body,
    fold("What the words mean", () =>
      legend([
        ...toggles.map(([state]) => [stateName(state), state.meaning]),
        [tag("dry"), results.some((result) => result.dry) && `It came from ${data.dryMeaning}`],
      ]),
    ),
  ];
}
