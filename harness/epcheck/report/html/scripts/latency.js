// Latency by batch size, and the time that engine builds took.

const LATENCY_HEIGHT = 300;
const TIMING_ROWS = 16;
const PERCENTILES = ["p90", "p95", "p99", "p99.9"];

/** Labelled as it was timed, which may be coarser than the target's precision for parity. */
function timedTarget({ result, conditions, noise }) {
  const tags = conditions ? [conditions.precision, conditions.software && "software"] : result.target.tags;
  return targetName(result.target, [...tags, noise && "noisy"].filter(Boolean).map(asText));
}

/** The batch is the axis if it tells a line's shapes apart; else the shapes stand side by side. */
function shapeAxis(lines) {
  const sizeOf = ({ batch, dims }) => batch ?? (entriesOf(dims).length === 1 ? entriesOf(dims)[0][1] : null);
  const timings = lines.flatMap((each) => each.timings);
  const shapes = distinct(timings.map((timing) => asText(timing.shape)));
  const sizes = distinct(timings.map(sizeOf));
  if (sizes.length === shapes.length && sizes.every((size) => isNumber(size) && size > 0)) {
    const name = timings[0].batch ? "Batch size" : entriesOf(timings[0].dims)[0][0];
    return { name, of: sizeOf, ticks: sizes.sort((a, b) => a - b).map((size) => [size, whole(size)]) };
  }
  const of = (timing) => 2 ** shapes.indexOf(asText(timing.shape));
  return { name: "Shape", of, ticks: shapes.map((shape, at) => [2 ** at, short(shape, 24)]) };
}

const intervalOf = (timing) => listOf(timing.interval_seconds).filter((end) => isNumber(end) && end > 0);

function latencyLine({ timed, timings, onDevice }, axis, x, y) {
  const look = timed.look;
  const ordered = [...timings].sort((a, b) => axis.of(a) - axis.of(b));
  const points = ordered.map((timing) => [x(axis.of(timing)), y(timing.median_seconds)]);
  return series(look, line(look, points), ordered.map((timing, at) => {
    const [across, ends] = [points[at][0], intervalOf(timing).map(y)];
    const said = `${timed.result.target.label}, ${asText(timing.shape)}${onDevice ? ", on device" : ""}: ${duration(timing.median_seconds)}`;
    return [
      ends.length === 2 && [rule(across, ends[0], across, ends[1], "whisker"), ends.map((end) => rule(across - 4, end, across + 4, end, "whisker"))],
      marker(look, ...points[at], onDevice, tip(said)),
    ];
  }));
}

function latencyChart(lines) {
  const axis = shapeAxis(lines);
  const times = lines.flatMap(({ timings }) => timings.flatMap((each) => [each.median_seconds, ...intervalOf(each)]));
  const floor = LATENCY_HEIGHT - MARGIN.bottom;
  const spread = most(times) > 8 * least(times);
  return chart(`Median latency by ${axis.name}. The table has the numbers.`, LATENCY_HEIGHT, (width) => {
    const x = logScale(axis.ticks.map(([size]) => size), MARGIN.left + 24, width - MARGIN.right - 24);
    const y = spread
      ? logScale([least(times) / 1.3, most(times) * 1.3], floor, MARGIN.top)
      : linearScale(most(times), floor, MARGIN.top);
    return [
      timeAxis(y, width),
      rule(MARGIN.left, floor, width - MARGIN.right, floor, "axis"),
      spacedLabels(axis.ticks.map(([size, text]) => [x(size), text]), floor + 18),
      label((MARGIN.left + width - MARGIN.right) / 2, floor + 36, short(axis.name, 30) + (spread ? " (times on a log scale)" : "")),
      lines.map((each) => latencyLine(each, axis, x, y)),
    ];
  });
}

function timingTable(lines) {
  const rows = lines.flatMap((each) => each.timings.map((timing) => ({ ...each, timing })));
  const columns = [
    ["Median", (t) => t.median_seconds, (seconds) => el("b", duration(seconds))],
    ["95% interval", (t) => (intervalOf(t).length === 2 ? intervalOf(t) : null), (ends) => ends.map(duration).join(" – ")],
    ...PERCENTILES.map((name) => [name, (t) => t.percentile_seconds?.[name], duration]),
    ["Runs/s", (t) => t.runs_per_second, rounded],
    ["Samples", (t) => t.samples || null, whole],
    ["Creation", (t) => t.create_seconds, duration],
    ["First run", (t) => t.first_run_seconds, duration],
    ["Host peak", (t) => t.peak_host_bytes, byteSize],
    ["Device peak", (t) => t.peak_device_bytes, byteSize],
  ].filter(([, read]) => rows.some(({ timing }) => read(timing) != null));
  return paged(rows, TIMING_ROWS, "timings", (page) => table(
    ["Target", "Tensors", "Shape", ...columns.map(([title]) => `>${title}`)],
    page.map(({ timed, timing, timings, onDevice }, at) => el(page[at - 1]?.timings === timings ? "tr.same" : "tr",
      rowHead(resultLink(timed.result, timedTarget(timed))),
      el("td.quiet", onDevice ? "device" : "host"),
      el("td", el("span.name", asText(timing.shape))),
      columns.map(([, read, show]) => numberCell(read(timing) == null ? NOTHING : show(read(timing)))),
    )),
  ));
}

function latencyOfCase({ timed }) {
  const lines = timed.flatMap((each) =>
    [...groupBy(each.timings, (timing) => timing.tensors === "device")]
      .map(([onDevice, timings]) => ({ timed: each, timings, onDevice })));
  const said = timed.flatMap((each) => [
    each.noise && `Noisy machine: ${each.noise}`,
    each.conditions?.software && "A software adapter: its times say nothing about a GPU",
    ...each.remarks,
  ].filter(Boolean).map((text) => [text, each.result.target.label]));
  return [
    el("div.figure-with-legend", latencyChart(lines), el("ul.plain.legend", lines.map((each) =>
      el("li", seriesKey(each.timed.look, each.onDevice), el("span", timedTarget(each.timed),
        el("span.sub", each.onDevice ? "tensors bound on the device" : "tensors on the host")))))),
    el("ul.notes", [...groupBy(said, ([text]) => text)].map(([text, on]) =>
      el("li", `${on.map(([, name]) => name).join(", ")}: ${text}`))),
    timingTable(lines),
  ];
}

function buildTimes(lanes) {
  const longest = buildTime(lanes[0]);
  return paged(lanes, 8, "results", (page) => table(
    ["Case", "Target", "", ">Building", ">Builds", ">Longest"],
    page.map((lane) => el("tr",
      el("td", el("span.name", resultLink(lane.result, lane.result.case))),
      el("td", targetName(lane.result.target)),
      el("td.gauge", bar([["to", buildTime(lane)]], longest)),
      numberCell(duration(buildTime(lane))),
      numberCell(whole(sum(lane.builds))),
      numberCell(duration(most(lane.seconds.filter(isNumber)))),
    )),
  ));
}

function latencySection() {
  const timed = data.latency.map((each) => ({ ...each, result: results[each.result] }))
    .sort((a, b) => a.result.target.rank - b.result.target.rank);
  const timedTargets = distinct(timed.map((each) => each.result.target));
  for (const each of timed) each.look = timedTargets.indexOf(each.result.target);
  const shapes = (group) => sum(group.map((each) => each.timings.length));
  const cases = [...groupBy(timed, (each) => each.result.case)]
    .map(([name, group]) => ({ name, timed: group }))
    .sort((a, b) => shapes(b.timed) - shapes(a.timed) || byText(a.name, b.name));
  const built = buildLanes().filter(buildTime).sort((a, b) => buildTime(b) - buildTime(a));
  if (!cases.length && !built.length) return null;
  const once = "one measurement each, the longest first";
  if (!cases.length) return [heading("Engine build times", once), buildTimes(built)];
  return [
    heading("Latency", "the median of a run, with its 95% confidence interval"),
    oneCase("latency", cases, (each) => each.name, latencyOfCase),
    built.length > 0 && [el("h3", "Engine build times ", el("span.lead", once)), buildTimes(built)],
  ];
}
