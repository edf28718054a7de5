// The page's section on engine builds. It draws timelines, whose stages are session creation and
// then each run, with and without profiles.

const TRACK_HEIGHT = 26;
const ROOM_FOR_TEXT = 22;
const MOST_DIMS = 4;
const countsIn = (value) => (listOf(value).length && value.every(isCount) ? value : null);

/** The timeline of a result's builds, and that of its rerun with the advised profile. */
function timelinesOf(result) {
  const builds = countsIn(result.metric("builds"));
  if (!builds) return [];
  const [advice, profile, rebuilds] = ["advice", "profile", "rebuilds"].map((name) =>
    result.metric(name),
  );
  const causes = listOf(result.metric("causes")).filter(isRecord);
  const first = builds.findIndex(Boolean);
  const why = new Map(causes.map((cause) => [cause.step + 1, asText(cause.why)]));
  // Another engine's first build is no rebuild, and only the causes tell them apart.
  const again = builds.map(
    (each, index) => each > 0 && (why.size || rebuilds === 0 ? why.has(index) : index > first),
  );
  const measured = {
    result,
    builds,
    again,
    why,
    how: profile ? "with a profile" : advice ? "without a profile" : "",
    rebuilds: isCount(rebuilds) ? rebuilds : sum(builds.filter((_, index) => again[index])),
    seconds: result.dry ? [] : listOf(result.metric("build_seconds")),
    timing: result.dry ? null : result.metric("timing"),
  };
  const advised = advice?.verified && countsIn(advice.builds);
  if (!advised) return [measured];
  return [
    measured,
    {
      result,
      builds: advised,
      again: [],
      why: new Map(),
      how: "with the advised profile",
      guessed: listOf(advice.guessed_dims).map(asText),
      rebuilds: 0,
      seconds: [],
      timing: result.dry ? null : advice.timing,
    },
  ];
}

const stageName = (index) => (index ? `run ${index - 1}` : "session creation");

/** A table cell with a chart. `draw` gets a function from stage to x, and a stage's width. */
const track = (description, stages, draw) =>
  el(
    "td.track",
    chart(description, TRACK_HEIGHT, (width) => {
      const room = (width - 56) / Math.max(stages - 1, 1);
      return draw((index) => (index ? 56 + (index - 0.5) * room : 26), room);
    }),
  );

/** Draws one timeline: a box for each stage with builds, and a dot for each without. */
function timelineTrack({ builds, again, why, seconds }, stages) {
  const middle = TRACK_HEIGHT / 2;
  return track(
    `Builds at creation and in each run: ${short(builds.join(", "), 200)}`,
    stages,
    (x, room) => [
      rule(x(0), middle, x(builds.length - 1), middle, "grid"),
      builds.map((number, index) => {
        if (!number)
          return room > 8 && svg("circle", { cx: x(index), cy: middle, r: 2, class: "idle" });
        const width = Math.max(1.5, Math.min(22, (index ? room : 26) - 2));
        const tooltip = [
          `${stageName(index)}: ${count(number, "build")}`,
          seconds[index] > 0 && duration(seconds[index]),
          why.get(index),
        ];
        return svg(
          "g",
          { class: again[index] ? "build again" : "build" },
          tip(tooltip.filter(Boolean).join("; ")),
          svg("rect", {
            x: x(index) - width / 2,
            y: middle - 9,
            width,
            height: 18,
            rx: Math.min(4, width / 4),
          }),
          width > 7 * String(number).length + 4 && label(x(index), middle + 4, number),
        );
      }),
    ],
  );
}

const axisRow = (name, cell, columns) =>
  el("tr.axis", rowHead(el("span.name", name)), cell, set(el("td"), { colspan: columns }));

/** The axis that numbers the runs. */
function runTrack(stages) {
  return track(`Session creation, then ${count(stages - 1, "run")}`, stages, (x, room) => {
    const every = room >= ROOM_FOR_TEXT ? 1 : roundStep((2 * ROOM_FOR_TEXT) / room);
    const runs = Array.from(
      { length: Math.ceil((stages - 1) / every) },
      (_, index) => index * every,
    );
    return spacedLabels([[x(0), "create"], ...runs.map((run) => [x(run + 1), String(run)])], 17);
  });
}

/** A dimension's size in each run: as numbers, or as a line where they don't fit. */
function sizeTrack(sizes, stages) {
  return track(`Sizes: ${short(sizes.join(", "), 200)}`, stages, (x, room) => {
    if (room >= ROOM_FOR_TEXT) {
      return spacedLabels(
        sizes.map((size, index) => [x(index + 1), String(size)]),
        17,
      );
    }
    const top = Math.max(1, most(sizes));
    const points = sizes.map((size, index) => [
      x(index + 1),
      (TRACK_HEIGHT - 2) * (1 - size / top) + 1,
    ]);
    return [label(x(0), 17, `≤ ${top}`), svg("g", { class: "sizes" }, line(0, points))];
  });
}

/** The table of timelines that ran the same steps. */
function timelineTable(timelines) {
  const stages = most(timelines.map((timeline) => timeline.builds.length));
  const timed = timelines.some((timeline) => timeline.seconds.length || timeline.timing);
  const titles = [">Rebuilds", ...(timed ? [">Building", ">Stalled", ">First answer"] : [])];
  const dims = entriesOf(timelines[0].result.metric("dims")).filter(([, sizes]) => countsIn(sizes));
  return el(
    "div.timeline",
    table(
      ["Target", "Builds", ...titles],
      [
        axisRow("Run", runTrack(stages), titles.length),
        dims
          .slice(0, MOST_DIMS)
          .map(([name, sizes]) => axisRow(name, sizeTrack(sizes, stages), titles.length)),
        timelines.map((timeline) =>
          el(
            "tr",
            rowHead(
              resultLink(timeline.result, targetName(timeline.result.target)),
              " ",
              el("span.quiet", timeline.how),
              timeline.guessed?.length > 0 &&
                el("span.sub", `the range of ${short(timeline.guessed.join(", "), 40)} is a guess`),
              timeline.result.state.key !== "pass" && [" ", stateName(timeline.result.state)],
            ),
            timelineTrack(timeline, stages),
            el(timeline.rebuilds ? "td.number" : "td.number.none", integer(timeline.rebuilds)),
            timed &&
              [
                buildTime(timeline),
                timeline.timing?.stalled_seconds,
                timeline.timing?.first_answer_seconds,
              ].map((seconds) => numberCell(duration(seconds))),
          ),
        ),
      ],
    ),
  );
}

const buildTime = ({ seconds }) => (seconds.some(isNumber) ? sum(seconds.filter(isNumber)) : null);

/** Provider options with Copy buttons, as a Python dict and as a line for epcheck.toml. */
function pastableOptions(options) {
  const quoted = (value) => JSON.stringify(asText(value));
  const entries = options.map(([key, value]) => `    ${quoted(key)}: ${quoted(value)}`);
  const inline = options.map(([key, value]) => `${quoted(key)} = ${quoted(value)}`);
  return el(
    "div.options",
    command(`{\n${entries.join(",\n")}\n}`),
    fold("For a target in epcheck.toml", () => command(`options = { ${inline.join(", ")} }`)),
  );
}

/** What a result's check says of it. Provider options in that text can be copied. */
function explanationOf(result) {
  if (!result.explanation) return null;
  const options = entriesOf(result.metric("advice")?.options ?? result.metric("profile"));
  const isOption = (text) => options.some(([key]) => text.trimStart().startsWith(`"${key}": `));
  const lines = result.explanation.split("\n");
  if (!lines.some(isOption)) return el("pre.log", result.explanation);
  const block = (some) => some.length > 0 && el("pre", some.join("\n"));
  return [
    block(lines.slice(0, lines.findIndex(isOption))),
    pastableOptions(options),
    block(lines.slice(lines.findLastIndex(isOption) + 1)),
  ];
}

function rebuildsOfCase({ timelines }) {
  const explained = distinct(timelines.map((timeline) => timeline.result)).filter(
    (result) => result.explanation,
  );
  return [
    grouped(timelines, (timeline) =>
      JSON.stringify([timeline.builds.length, timeline.result.metric("dims")]),
    ).map(timelineTable),
    el(
      "p.legend",
      el("span.swatch.first"),
      "an engine's first build",
      el("span.swatch.again"),
      "a rebuild",
    ),
    explained.map((result) =>
      fold(["Causes and cure on ", targetName(result.target)], () => explanationOf(result)),
    ),
  ];
}

const allTimelines = () =>
  results.flatMap(timelinesOf).sort((a, b) => a.result.target.rank - b.result.target.rank);

function rebuildsSection() {
  const cases = [...groupBy(allTimelines(), (timeline) => timeline.result.case)]
    .filter(([, timelines]) => timelines.some((timeline) => sum(timeline.builds)))
    .map(([name, timelines]) => ({
      name,
      timelines,
      rebuilds: sum(timelines.map((timeline) => timeline.rebuilds)),
      failed: timelines.some((timeline) => timeline.result.state.key === "fail"),
    }))
    .sort((a, b) => b.failed - a.failed || b.rebuilds - a.rebuilds || byText(a.name, b.name));
  if (!cases.length) return null;
  const rebuilding = cases.filter((each) => each.rebuilds).length;
  return [
    heading(
      "Rebuilds",
      `${integer(rebuilding)} of ${count(cases.length, "case")} built an engine again`,
    ),
    oneCase(
      "rebuilds",
      cases,
      (each) => `${short(each.name, 70)} (${count(each.rebuilds, "rebuild")})`,
      rebuildsOfCase,
    ),
  ];
}
