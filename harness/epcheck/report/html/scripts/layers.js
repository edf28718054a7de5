// The plot and the table of each layer's error, in the panel of a parity result.

const LAYERS_HEIGHT = 240;
const LAYER_ROWS = 15;
const MAX_LAYER_MARKERS = 40;
const LAYER_RATIOS = [
  ["sqnr", "So far"],
  ["own_sqnr", "Its own"],
  ["original_sqnr", "To the original"],
  ["cpu_original_sqnr", "CPU's to the original"],
];

/** SQNR by layer, with a series for each ratio and a vertical rule at the first wrong layer. */
function layersChart(layers, ratios) {
  const values = layers.flatMap((layer) => ratios.map(([key]) => layer[key])).filter(isNumber);
  const floor = LAYERS_HEIGHT - MARGIN.bottom;
  return chart("SQNR by layer. The table has the numbers.", LAYERS_HEIGHT, (width) => {
    const right = width - MARGIN.right;
    const x = (index) => MARGIN.left + ((right - MARGIN.left) * (index + 0.5)) / layers.length;
    const y = linearScale(Math.max(most(values), 1), floor, MARGIN.top);
    const ratioLine = ([key], look) => {
      const measured = [...layers.entries()].filter(([, layer]) => isNumber(layer[key]));
      const points = measured.map(([index, layer]) => [x(index), y(Math.max(layer[key], 0))]);
      const few = points.length <= MAX_LAYER_MARKERS;
      const markers = few && points.map((point) => marker(look, ...point));
      // A layer's own error has nothing to do with its neighbours', so no line joins them.
      if (key !== "own_sqnr") return series(look, line(look, points), markers);
      const dot = ([cx, cy]) => svg("circle", { cx, cy, r: 1.5, class: "marker" });
      return series(look, markers || points.map(dot));
    };
    const wrong = layers.findIndex((layer) => layer.wrong);
    const anchor = x(wrong) < width / 2 ? "start" : "end";
    return [
      y.ticks.map((tick) => [
        rule(MARGIN.left, y(tick), right, y(tick), tick ? "grid" : "axis"),
        label(MARGIN.left - 8, y(tick) + 4, `${rounded(tick)} dB`, "end"),
      ]),
      spacedLabels(
        evenlySpaced(layers.length).map((number) => [x(number - 1), integer(number)]),
        floor + 18,
      ),
      label((MARGIN.left + right) / 2, floor + 36, "Layer, in the graph's order"),
      ratios.map(ratioLine),
      wrong >= 0 && [
        rule(x(wrong), MARGIN.top, x(wrong), floor, "step"),
        label(x(wrong), MARGIN.top - 3, "first wrong", anchor, "worse"),
      ],
    ];
  });
}

/** A few round numbers from 1 to `last`. */
function evenlySpaced(last) {
  const step = Math.max(1, roundStep(last / 8));
  return Array.from({ length: Math.floor(last / step) }, (_, index) => (index + 1) * step);
}

function layerRow([index, layer], ratios) {
  return el(
    "tr",
    numberCell(integer(index + 1)),
    el("td", el("b", asText(layer.op)), " ", asText(layer.node)),
    ratios.map(([key]) =>
      numberCell(isNumber(layer[key]) ? inlineValue(layer[key], key) : NOTHING),
    ),
    el("td", layer.wrong ? el("span.state.fail", "wrong") : layer.wrong === null && "not judged"),
  );
}

function errorByLayer(result) {
  const layers = listOf(result.metric("layers")).filter(isRecord);
  const ratios = LAYER_RATIOS.filter(([key]) => layers.some((layer) => isNumber(layer[key])));
  if (!ratios.length) return null;
  const head = [">Layer", "Node", ...ratios.map(([, title]) => `>${title}`), " "];
  const tableOf = (entries) =>
    table(
      head,
      entries.map((entry) => layerRow(entry, ratios)),
    );
  const wrong = [...layers.entries()].filter(([, layer]) => layer.wrong);
  const allLayers = () => paged([...layers.entries()], LAYER_ROWS, "layers", tableOf);
  return [
    el("h3", "Error by layer"),
    el(
      "p.quiet",
      "SQNR in dB, so higher is better. “So far” includes the errors of earlier layers; ",
      "“its own” is for the inputs that the layer really got. ",
      `“${NOTHING}” means that there is no error, or nothing to compare.`,
    ),
    layersChart(layers, ratios),
    el(
      "p.legend",
      ratios.map(([, title], look) => [seriesKey(look), ` ${title} `]),
    ),
    wrong.length > 0 && layers.length > LAYER_ROWS
      ? [paged(wrong, LAYER_ROWS, "wrong layers", tableOf), fold("Every layer", allLayers)]
      : allLayers(),
  ];
}
