// The page's section on copies between host and device, grouped by cause.

const CAUSE_ROWS = 10;
const FAILING_ROWS = 4;
const countOr0 = (value) => (isCount(value) ? value : 0);
const copyCount = (result) =>
  countOr0(result.metric("to_host")) + countOr0(result.metric("from_host"));

/** The causes of a result's copies, with one more for any copies that they leave unexplained. */
function causesOf(result) {
  const causes = listOf(result.metric("causes"))
    .filter(isRecord)
    .map((cause) => ({
      result,
      op: cause.op ? asText(cause.op) : "",
      why: asText(cause.why),
      toHost: countOr0(cause.to_host),
      fromHost: countOr0(cause.from_host),
      bytes: countOr0(cause.bytes),
      unsized: Boolean(cause.unsized),
    }));
  const rest = (metric, field) =>
    Math.max(0, countOr0(result.metric(metric)) - sum(causes.map((c) => c[field])));
  const [toHost, fromHost] = [rest("to_host", "toHost"), rest("from_host", "fromHost")];
  causes.push({
    result,
    op: "",
    why: "no cause was recorded",
    toHost,
    fromHost,
    bytes: 0,
    unsized: true,
  });
  return causes.filter((cause) => cause.toHost + cause.fromHost);
}

/** Adds up one cause over several results. */
function joinCauses(causes) {
  const [toHost, fromHost, bytes] = ["toHost", "fromHost", "bytes"].map((f) =>
    sum(causes.map((c) => c[f])),
  );
  const unsized = causes.some((cause) => cause.unsized);
  const members = distinct(causes.map((cause) => cause.result));
  return { ...causes[0], toHost, fromHost, bytes, unsized, members };
}

/** A cause's table row. `widest` is the count that fills its bar. */
function causeRow({ op, why, toHost, fromHost, bytes, unsized, members }, widest) {
  const links = (some) => some.map((result) => el("div.clamp", resultLink(result, result.case)));
  const several = () =>
    fold(count(members.length, "case"), () => paged(members, 20, "cases", links));
  return el(
    "tr",
    el("td.cause", op && [el("b", op), ": "], why),
    el("td", targetName(members[0].target)),
    el(
      "td.gauge",
      bar(
        [
          ["to", toHost],
          ["from", fromHost],
        ],
        widest,
      ),
    ),
    numberCell(integer(toHost)),
    numberCell(integer(fromHost)),
    numberCell(bytes ? byteSize(bytes) + (unsized ? "+" : "") : unsized ? "?" : "0"),
    el("td.cases", members.length > 1 ? several() : links(members)),
  );
}

/** The results that fail for their copies. A baseline's note says which replaced which. */
function failingCopies(copying) {
  const failing = copying.filter(
    (result) => result.state.key === "fail" && result.kind === "budget",
  );
  const item = (result) =>
    el(
      "li",
      stateName(result.state),
      " ",
      resultLink(result, result.case),
      " on ",
      targetName(result.target),
      el("span.sub", result.baseline ?? result.message.split("\n")[0]),
    );
  return (
    failing.length > 0 &&
    paged(failing, FAILING_ROWS, "failures", (page) => el("ul.plain.failing", page.map(item)))
  );
}

function copiesSection() {
  const copying = results.filter(copyCount);
  if (!copying.length) return null;
  const causes = grouped(copying.flatMap(causesOf), (c) =>
    JSON.stringify([c.result.target.rank, c.op, c.why]),
  )
    .map(joinCauses)
    .sort((a, b) => b.toHost + b.fromHost - a.toHost - a.fromHost || b.bytes - a.bytes);
  const widest = causes[0].toHost + causes[0].fromHost;
  const way = (name, title) => el("th.number", el(`span.swatch.${name}`), title);
  const head = [
    "Cause",
    "Target",
    "Copies",
    way("to", "To host"),
    way("from", "From host"),
    ">Bytes",
    "Cases",
  ];
  return [
    heading(
      "Copies by cause",
      `${count(sum(copying.map(copyCount)), "Memcpy node")} in ${count(copying.length, "result")}; a case opens its tensors and what was tried`,
    ),
    failingCopies(copying),
    paged(causes, CAUSE_ROWS, "causes", (page) =>
      table(
        head,
        page.map((cause) => causeRow(cause, widest)),
      ),
    ),
  ];
}
