// Helpers that draw SVG charts. Each series has its own colour, line style and marker, chosen by
// the number `look`, so that any one of the three identifies it.

const DASHES = ["", "7 4", "2 4", "10 4 2 4"];
const MARKERS = [
  "M-3.8 0a3.8 3.8 0 1 0 7.6 0a3.8 3.8 0 1 0-7.6 0",
  "M-3.4-3.4h6.8v6.8h-6.8z",
  "M0-4.6l4.4 8h-8.8z",
  "M0-4.8l4.8 4.8-4.8 4.8-4.8-4.8z",
  "M0 4.6l4.4-8h-8.8z",
];
const COLOURS = 6;
const MARGIN = { left: 62, right: 24, top: 14, bottom: 42 };

/** A chart's frame. It calls `draw` with its width once it has one, and when that changes. */
function chart(description, height, draw) {
  const frame = set(el("div.chart"), { role: "img", "aria-label": description });
  frame.style.height = `${height}px`;
  let drawnAt = 0;
  const redraw = () => {
    const width = frame.clientWidth;
    if (!width || width === drawnAt) return;
    drawnAt = width;
    fill(frame, svg("svg", { viewBox: `0 0 ${width} ${height}` }, draw(width)));
  };
  new ResizeObserver(redraw).observe(frame);
  return frame;
}

const tip = (text) => svg("title", {}, text);
const label = (x, y, text, anchor = "middle", name = null) =>
  svg("text", { x, y, "text-anchor": anchor, class: name }, text);
const rule = (x1, y1, x2, y2, name) => svg("line", { x1, y1, x2, y2, class: name });

function marker(look, x, y, hollow, ...content) {
  const attributes = { d: MARKERS[look % MARKERS.length], transform: `translate(${x} ${y})` };
  return svg("path", { ...attributes, class: hollow ? "marker hollow" : "marker" }, content);
}

/** A line through pairs of x and y. A null leaves a gap. */
function line(look, points) {
  const d = points
    .map((point, index) => (point ? `${points[index - 1] ? "L" : "M"}${point}` : ""))
    .join("");
  return svg("path", {
    d,
    class: "line",
    "stroke-dasharray": DASHES[look % DASHES.length] || null,
  });
}

const series = (look, ...content) => svg("g", { class: `series c${look % COLOURS}` }, content);
/** A series' line and marker, for a legend. */
const seriesKey = (look, hollow) =>
  svg(
    "svg",
    { class: "key", viewBox: "0 0 36 12", "aria-hidden": "true" },
    series(
      look,
      line(look, [
        [0, 6],
        [36, 6],
      ]),
      marker(look, 18, 6, hollow),
    ),
  );

/** The least of 1, 2, 5, 10, 20 and so on that is `size` or more. */
function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return ([1, 2, 5].find((each) => each * power >= size) ?? 10) * power;
}

/** Maps values from 0 to a round number above `top` to pixels. The function has `ticks`. */
function linearScale(top, from, to) {
  const step = roundStep(top / 5);
  const ticks = Array.from({ length: Math.ceil(top / step) + 1 }, (_, index) => index * step);
  return Object.assign((value) => from + ((to - from) * value) / ticks.at(-1), { ticks });
}

/** Maps the range of `values` to pixels logarithmically. The function has `ticks`. */
function logScale(values, from, to) {
  const [low, high] = [least(values), most(values)].map(Math.log10);
  const ticks = [];
  for (let power = Math.floor(low); power <= Math.ceil(high); power += 1) {
    for (const each of high - low > 2.5 ? [1] : [1, 2, 5]) ticks.push(each * 10 ** power);
  }
  const place = (value) => (high === low ? 0.5 : (Math.log10(value) - low) / (high - low));
  const inside = ticks.filter((tick) => place(tick) >= 0 && place(tick) <= 1);
  return Object.assign((value) => from + (to - from) * place(value), { ticks: inside });
}

/** The horizontal grid lines of the scale `y`, labelled as durations. */
const timeAxis = (y, width) =>
  y.ticks.map((tick) => [
    rule(MARGIN.left, y(tick), width - MARGIN.right, y(tick), tick ? "grid" : "axis"),
    label(MARGIN.left - 8, y(tick) + 4, duration(tick), "end"),
  ]);

/** Draws labels from pairs of an x and a text, and skips any that would overlap the last. */
function spacedLabels(pairs, y) {
  let free = -Infinity;
  return pairs.map(([x, text]) => {
    const half = 3.4 * text.length + 4;
    if (x - half < free) return null;
    free = x + half;
    return label(x, y, text);
  });
}
