// The panel beside the page that shows all that is known of one result.

const SHOWN_ELSEWHERE = new Set(["reduce", "log_tail", "layers"]);
const LONGEST_VALUE = 200;

/** Formats a metric by its name and type. A long value is folded. */
function metricValue(name, value) {
  if (value === null) return "";
  const ofRecords = Array.isArray(value) && value.every(isRecord);
  const text = (ofRecords ? value : [value]).map((each) => inlineValue(each, name)).join("\n");
  if (text.length <= LONGEST_VALUE) return text;
  return fold(short(text.split("\n")[0], 70), () => el("pre", valueInLines(value, name)));
}

/** A result's message, blame and commands, which a failure's reader wants first. */
function messageAndCommands(result) {
  const [reduce, log] = [result.metric("reduce"), result.metric("log_tail")];
  return [
    result.message && el("pre.message", result.message),
    commandsIn(result.message.match(/^cure: .*/m)?.[0] ?? ""),
    facts([
      ["Blame", result.blame],
      [result.fixed ? "Fixed" : "Baseline", result.baseline ?? result.fixed],
      ["Repeat", result.repeat && command(result.repeat)],
      ["Reduce", reduce != null && command(asText(reduce))],
      ["Log", log != null && fold("Its last lines", () => el("pre.log", asText(log)))],
    ]),
  ];
}

function resultPanel(result) {
  const siblings = results.filter((r) => r.case === result.case && r.check === result.check);
  const metrics = result.metrics.filter(([name]) => !SHOWN_ELSEWHERE.has(name));
  const elsewhere = siblings
    .filter((each) => each !== result)
    .map((each) =>
      el("li", resultLink(each, stateName(each.state), " on ", targetName(each.target))),
    );
  return [
    el(
      "p",
      stateName(result.state),
      result.kind && ` (${result.kind})`,
      " · ",
      result.check,
      " on ",
      targetName(result.target),
    ),
    result.state.key === "uncounted" && el("p.quiet", `${result.state.meaning}.`),
    result.dry && el("p.quiet", `Dry: ${data.dryMeaning}.`),
    messageAndCommands(result),
    explanationOf(result),
    errorByLayer(result),
    result.latency &&
      el("p", link("latency", { latency: printable(result.case) }, "Its latency by batch size")),
    timelinesOf(result).some((timeline) => sum(timeline.builds)) &&
      el("p", link("rebuilds", { rebuilds: printable(result.case) }, "Its builds, run by run")),
    el("h3", "Numbers"),
    facts([
      ["ops", result.ops.replaceAll(" ", ", ")],
      ...metrics.map(([name, value]) => [name, metricValue(name, value)]),
    ]),
    elsewhere.length > 0 && [el("h3", "On the other targets"), el("ul.plain", elsewhere)],
  ];
}

/** Updates the URL and the focus once the reader has closed the panel. */
function leaveResult() {
  if (history.state?.openedResult) return history.back();
  // The page was opened with this result showing, so there is no step to go back to.
  const address = Object.fromEntries(Object.keys(OPEN_RESULT).map((key) => [key, view.get(key)]));
  view.change(OPEN_RESULT);
  const anchor = linkIn(view.section, hashOf("results", address));
  if (anchor) anchor.focus();
  else view.reveal();
}

/** Keeps the panel showing the result that the view names, or closed if it names none. */
function watchOpenResult() {
  const dialog = document.querySelector("dialog");
  dialog.onclose = () => !dialog.open && view.get("case") && leaveResult();
  // An `onclick` that returned false would cancel the click, and so keep every fold closed.
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  view.watch(Object.keys(OPEN_RESULT), () => {
    if (!view.get("case")) return dialog.close();
    const result = results.find(
      (each) =>
        each.target.key === view.get("on") &&
        printable(each.check) === view.get("under") &&
        printable(each.case) === view.get("case"),
    );
    const close = button("Close", () => dialog.close());
    const top = el("div.top", el("h2", view.get("case")), close);
    fill(
      dialog,
      el("div.panel", top, result ? resultPanel(result) : el("p", "This run has no such result.")),
    );
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
    close.focus();
  });
}
