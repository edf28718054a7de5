// The chart of median latency by batch size. It has a line for each target with tensors on the
// host, and one with tensors on the device.

const LATENCY_HEIGHT = 300;

/** The x axis: the batch size if that tells the shapes apart, or else the shapes side by side. */
function shapeAxis(lines) {
  const sizeOf = ({ batch, dims }) =>
    batch ?? (entriesOf(dims).length === 1 ? entriesOf(dims)[0][1] : null);
  const timings = lines.flatMap((each) => each.timings);
  const shapes = distinct(timings.map((timing) => asText(timing.shape)));
  const sizes = distinct(timings.map(sizeOf));
  if (sizes.length === shapes.length && sizes.every((size) => isNumber(size) && size > 0)) {
    const name = timings[0].batch ? "Batch size" : entriesOf(timings[0].dims)[0][0];
    return {
      name,
      of: sizeOf,
      ticks: sizes.sort((a, b) => a - b).map((size) => [size, integer(size)]),
    };
  }
  const of = (timing) => 2 ** shapes.indexOf(asText(timing.shape));
  return { name: "Shape", of, ticks: shapes.map((shape, index) => [2 ** index, short(shape, 24)]) };
}

const intervalOf = (timing) =>
  listOf(timing.interval_seconds).filter((end) => isNumber(end) && end > 0);

/** One line with its intervals. `shift` moves it sideways, so that intervals don't overlap. */
function latencyLine({ timed, timings, onDevice }, axis, x, y, shift) {
  const look = timed.look;
  const ordered = [...timings].sort((a, b) => axis.of(a) - axis.of(b));
  const points = ordered.map((timing) => [x(axis.of(timing)) + shift, y(timing.median_seconds)]);
  return series(
    look,
    line(look, points),
    ordered.map((timing, index) => {
      const [across, ends] = [points[index][0], intervalOf(timing).map(y)];
      const tooltip = `${timed.result.target.label}, ${asText(timing.shape)}${onDevice ? ", on device" : ""}: ${duration(timing.median_seconds)}`;
      return [
        ends.length === 2 && [
          rule(across, ends[0], across, ends[1], "whisker"),
          ends.map((end) => rule(across - 4, end, across + 4, end, "whisker")),
        ],
        marker(look, ...points[index], onDevice, tip(tooltip)),
      ];
    }),
  );
}

function latencyChart(lines) {
  const axis = shapeAxis(lines);
  const times = lines.flatMap(({ timings }) =>
    timings.flatMap((each) => [each.median_seconds, ...intervalOf(each)]),
  );
  const floor = LATENCY_HEIGHT - MARGIN.bottom;
  const apart = Math.min(8, 32 / lines.length);
  const spread = most(times) > 8 * least(times);
  return chart(
    `Median latency by ${axis.name}. The table has the numbers.`,
    LATENCY_HEIGHT,
    (width) => {
      const x = logScale(
        axis.ticks.map(([size]) => size),
        MARGIN.left + 24,
        width - MARGIN.right - 24,
      );
      const y = spread
        ? logScale([least(times) / 1.3, most(times) * 1.3], floor, MARGIN.top)
        : linearScale(most(times), floor, MARGIN.top);
      return [
        timeAxis(y, width),
        rule(MARGIN.left, floor, width - MARGIN.right, floor, "axis"),
        spacedLabels(
          axis.ticks.map(([size, text]) => [x(size), text]),
          floor + 18,
        ),
        label(
          (MARGIN.left + width - MARGIN.right) / 2,
          floor + 36,
          short(axis.name, 30) + (spread ? " (times on a log scale)" : ""),
        ),
        lines.map((each, index) =>
          latencyLine(each, axis, x, y, apart * (index - (lines.length - 1) / 2)),
        ),
      ];
    },
  );
}
