// The page's section on latency by batch size, and on the time that engine builds took.

const TIMING_ROWS = 16;
const PERCENTILES = ["p90", "p95", "p99", "p99.9"];

/** A target's name, tagged with the precision as timed, which may be coarser than parity's. */
function timedTarget({ result, conditions, noise, unverified }) {
  const tags = conditions
    ? [conditions.precision, conditions.software && "software"]
    : result.target.tags;
  const doubts = [noise && "noisy", unverified && "unverified"];
  return targetName(result.target, [...tags, ...doubts].filter(Boolean).map(asText));
}

/** The table of every timing, without the columns that none of them has. */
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
    ["First token", (t) => t.first_token_seconds, duration],
    ["Tokens/s", (t) => t.tokens_per_second, rounded],
    ["Samples", (t) => t.samples || null, integer],
    ["Creation", (t) => t.create_seconds, duration],
    ["First run", (t) => t.first_run_seconds, duration],
    ["Host peak", (t) => t.peak_host_bytes, byteSize],
    ["Device peak", (t) => t.peak_device_bytes, byteSize],
    ["Meter", (t) => t.device_meter, asText],
    ["GPU clock", (t) => t.gpu?.core_mhz, (mhz) => `${integer(mhz)} MHz`],
    ["Memory clock", (t) => t.gpu?.memory_mhz, (mhz) => `${integer(mhz)} MHz`],
    ["Temperature", (t) => t.gpu?.celsius, (celsius) => `${integer(celsius)} °C`],
    ["Power state", (t) => t.gpu?.power_state, asText],
    ["Throttled by", (t) => t.gpu?.throttled_by?.join(", ") || null, asText],
  ].filter(([, read]) => rows.some(({ timing }) => read(timing) != null));
  return paged(rows, TIMING_ROWS, "timings", (page) =>
    table(
      ["Target", "Tensors", "Shape", ...columns.map(([title]) => `>${title}`)],
      page.map(({ timed, timing, timings, onDevice }, index) =>
        el(
          page[index - 1]?.timings === timings ? "tr.same" : "tr",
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

/** One case's chart, legend, comparisons of targets, notes and table. */
function latencyOfCase({ name, timed }) {
  const comparisons = data.comparisons.filter(([of]) => of === name);
  const lines = timed.flatMap((each) =>
    [...groupBy(each.timings, (timing) => timing.tensors === "device")].map(
      ([onDevice, timings]) => ({ timed: each, timings, onDevice }),
    ),
  );
  const notes = timed.flatMap((each) =>
    [
      each.unverified && `the answers are unverified: ${each.unverified}`,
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
      "ul.comparisons",
      comparisons.map(([, sentence]) => el("li", sentence)),
    ),
    el(
      "ul.notes",
      [...groupBy(notes, ([text]) => text)].map(([text, on]) =>
        el("li", `${on.map(([, name]) => name).join(", ")}: ${text}`),
      ),
    ),
    timingTable(lines),
  ];
}

/** The table of the time spent building. `timelines` are sorted with the longest first. */
function buildTimes(timelines) {
  const longest = buildTime(timelines[0]);
  return paged(timelines, 8, "results", (page) =>
    table(
      ["Case", "Target", "", ">Building", ">Builds", ">Longest"],
      page.map((timeline) =>
        el(
          "tr",
          el("td", el("span.name", resultLink(timeline.result, timeline.result.case))),
          el("td", targetName(timeline.result.target)),
          el("td.wide", bar([["to", buildTime(timeline)]], longest)),
          numberCell(duration(buildTime(timeline))),
          numberCell(integer(sum(timeline.builds))),
          numberCell(duration(most(timeline.seconds.filter(isNumber)))),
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
  const built = allTimelines()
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
