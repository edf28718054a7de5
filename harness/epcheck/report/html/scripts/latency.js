// Latency by batch size, and the time that engine builds took.

const TIMING_ROWS = 16;
const PERCENTILES = ["p90", "p95", "p99", "p99.9"];

/** Labelled as it was timed, which may be coarser than the target's precision for parity. */
function timedTarget({ result, conditions, noise }) {
  const tags = conditions
    ? [conditions.precision, conditions.software && "software"]
    : result.target.tags;
  return targetName(result.target, [...tags, noise && "noisy"].filter(Boolean).map(asText));
}

function timingTable(lines) {
  const rows = lines.flatMap((each) => each.timings.map((timing) => ({ ...each, timing })));
  const columns = [
    ["Median", (t) => t.median_seconds, (seconds) => el("b", duration(seconds))],
    [
      "95% interval",
      (t) => (intervalOf(t).length === 2 ? intervalOf(t) : null),
      (ends) => ends.map(duration).join(" to "),
    ],
    ...PERCENTILES.map((name) => [name, (t) => t.percentile_seconds?.[name], duration]),
    ["Runs/s", (t) => t.runs_per_second, rounded],
    ["Samples", (t) => t.samples || null, whole],
    ["Creation", (t) => t.create_seconds, duration],
    ["First run", (t) => t.first_run_seconds, duration],
    ["Host peak", (t) => t.peak_host_bytes, byteSize],
    ["Device peak", (t) => t.peak_device_bytes, byteSize],
  ].filter(([, read]) => rows.some(({ timing }) => read(timing) != null));
  return paged(rows, TIMING_ROWS, "timings", (page) =>
    table(
      ["Target", "Tensors", "Shape", ...columns.map(([title]) => `>${title}`)],
      page.map(({ timed, timing, timings, onDevice }, at) =>
        el(
          page[at - 1]?.timings === timings ? "tr.same" : "tr",
          rowHead(resultLink(timed.result, timedTarget(timed))),
          el("td.quiet", onDevice ? "device" : "host"),
          el("td", el("span.name", asText(timing.shape))),
          columns.map(([, read, show]) =>
            numberCell(read(timing) == null ? NOTHING : show(read(timing))),
          ),
        ),
      ),
    ),
  );
}

function latencyOfCase({ name, timed }) {
  const duels = data.duels.filter(([of]) => of === name);
  const lines = timed.flatMap((each) =>
    [...groupBy(each.timings, (timing) => timing.tensors === "device")].map(
      ([onDevice, timings]) => ({ timed: each, timings, onDevice }),
    ),
  );
  const said = timed.flatMap((each) =>
    [
      each.noise && `the machine was noisy: ${each.noise}`,
      each.conditions?.software && "a software adapter, whose times say nothing about a GPU",
      ...each.remarks,
      each.hardware && `timed on ${each.hardware}`,
    ]
      .filter(Boolean)
      .map((text) => [text, each.result.target.label]),
  );
  return [
    el(
      "div.figure-with-legend",
      latencyChart(lines),
      el(
        "ul.plain.legend",
        lines.map((each) =>
          el(
            "li",
            seriesKey(each.timed.look, each.onDevice),
            el(
              "span",
              timedTarget(each.timed),
              el("span.sub", each.onDevice ? "tensors bound on the device" : "tensors on the host"),
            ),
          ),
        ),
      ),
    ),
    el(
      "ul.duels",
      duels.map(([, sentence]) => el("li", sentence)),
    ),
    el(
      "ul.notes",
      [...groupBy(said, ([text]) => text)].map(([text, on]) =>
        el("li", `${on.map(([, name]) => name).join(", ")}: ${text}`),
      ),
    ),
    timingTable(lines),
  ];
}

function buildTimes(lanes) {
  const longest = buildTime(lanes[0]);
  return paged(lanes, 8, "results", (page) =>
    table(
      ["Case", "Target", "", ">Building", ">Builds", ">Longest"],
      page.map((lane) =>
        el(
          "tr",
          el("td", el("span.name", resultLink(lane.result, lane.result.case))),
          el("td", targetName(lane.result.target)),
          el("td.wide", bar([["to", buildTime(lane)]], longest)),
          numberCell(duration(buildTime(lane))),
          numberCell(whole(sum(lane.builds))),
          numberCell(duration(most(lane.seconds.filter(isNumber)))),
        ),
      ),
    ),
  );
}

function latencySection() {
  const timed = data.latency
    .map((each) => ({ ...each, result: results[each.result] }))
    .sort((a, b) => a.result.target.rank - b.result.target.rank);
  const timedTargets = distinct(timed.map((each) => each.result.target));
  for (const each of timed) each.look = timedTargets.indexOf(each.result.target);
  const shapes = (group) => sum(group.map((each) => each.timings.length));
  const cases = [...groupBy(timed, (each) => each.result.case)]
    .map(([name, group]) => ({ name, timed: group }))
    .sort((a, b) => shapes(b.timed) - shapes(a.timed) || byText(a.name, b.name));
  const built = buildLanes()
    .filter(buildTime)
    .sort((a, b) => buildTime(b) - buildTime(a));
  if (!cases.length && !built.length) return null;
  const once = "one measurement each, the longest first";
  if (!cases.length) return [heading("Engine build times", once), buildTimes(built)];
  return [
    heading("Latency", "the median of a run, with its 95% confidence interval"),
    oneCase("latency", cases, (each) => each.name, latencyOfCase),
    built.length > 0 && [el("h3", "Engine build times ", el("span.lead", once)), buildTimes(built)],
  ];
}
