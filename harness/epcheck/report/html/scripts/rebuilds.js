// The timeline of engine builds: session creation, then each run, with and without profiles.

const LANE_HEIGHT = 26;
const ROOM_FOR_TEXT = 22;
const MOST_DIMS = 4;
const countsIn = (value) => (listOf(value).length && value.every(isCount) ? value : null);

/** A lane for the result, and one for its rerun with the advised profile. */
function lanesOf(result) {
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
    (each, at) => each > 0 && (why.size || rebuilds === 0 ? why.has(at) : at > first),
  );
  const own = {
    result,
    builds,
    again,
    why,
    how: profile ? "with a profile" : advice ? "without a profile" : "",
    rebuilds: isCount(rebuilds) ? rebuilds : sum(builds.filter((_, at) => again[at])),
    seconds: result.dry ? [] : listOf(result.metric("build_seconds")),
    timing: result.dry ? null : result.metric("timing"),
  };
  const advised = advice?.verified && countsIn(advice.builds);
  if (!advised) return [own];
  return [
    own,
    {
      result,
      builds: advised,
      again: [],
      why: new Map(),
      how: "with the advised profile",
      rebuilds: 0,
      seconds: [],
      timing: result.dry ? null : advice.timing,
    },
  ];
}

const stageName = (at) => (at ? `run ${at - 1}` : "session creation");

/** `draw` gets the x of a stage, and the room that each has. */
const track = (description, stages, draw) =>
  el(
    "td.track",
    chart(description, LANE_HEIGHT, (width) => {
      const room = (width - 56) / Math.max(stages - 1, 1);
      return draw((at) => (at ? 56 + (at - 0.5) * room : 26), room);
    }),
  );

function laneTrack({ builds, again, why, seconds }, stages) {
  const middle = LANE_HEIGHT / 2;
  return track(
    `Builds at creation and in each run: ${short(builds.join(", "), 200)}`,
    stages,
    (x, room) => [
      rule(x(0), middle, x(builds.length - 1), middle, "grid"),
      builds.map((number, at) => {
        if (!number)
          return room > 8 && svg("circle", { cx: x(at), cy: middle, r: 2, class: "idle" });
        const width = Math.max(1.5, Math.min(22, (at ? room : 26) - 2));
        const said = [
          `${stageName(at)}: ${count(number, "build")}`,
          seconds[at] > 0 && duration(seconds[at]),
          why.get(at),
        ];
        return svg(
          "g",
          { class: again[at] ? "build again" : "build" },
          tip(said.filter(Boolean).join("; ")),
          svg("rect", {
            x: x(at) - width / 2,
            y: middle - 9,
            width,
            height: 18,
            rx: Math.min(4, width / 4),
          }),
          width > 7 * String(number).length + 4 && label(x(at), middle + 4, number),
        );
      }),
    ],
  );
}

const axisRow = (name, cell, columns) =>
  el("tr.axis", rowHead(el("span.name", name)), cell, set(el("td"), { colspan: columns }));

function runTrack(stages) {
  return track(`Session creation, then ${count(stages - 1, "run")}`, stages, (x, room) => {
    const every = room >= ROOM_FOR_TEXT ? 1 : roundStep((2 * ROOM_FOR_TEXT) / room);
    const runs = Array.from({ length: Math.ceil((stages - 1) / every) }, (_, at) => at * every);
    return spacedLabels([[x(0), "create"], ...runs.map((run) => [x(run + 1), String(run)])], 17);
  });
}

/** A dimension's size in each run: as numbers, or as a line where they don't fit. */
function sizeTrack(sizes, stages) {
  return track(`Sizes: ${short(sizes.join(", "), 200)}`, stages, (x, room) => {
    if (room >= ROOM_FOR_TEXT) {
      return spacedLabels(
        sizes.map((size, at) => [x(at + 1), String(size)]),
        17,
      );
    }
    const top = Math.max(1, most(sizes));
    const points = sizes.map((size, at) => [x(at + 1), (LANE_HEIGHT - 2) * (1 - size / top) + 1]);
    return [label(x(0), 17, `≤ ${top}`), svg("g", { class: "sizes" }, line(0, points))];
  });
}

/** Of lanes that ran the same steps. */
function timeline(lanes) {
  const stages = most(lanes.map((lane) => lane.builds.length));
  const timed = lanes.some((lane) => lane.seconds.length || lane.timing);
  const titles = [">Rebuilds", ...(timed ? [">Building", ">Stalled", ">First answer"] : [])];
  const dims = entriesOf(lanes[0].result.metric("dims")).filter(([, sizes]) => countsIn(sizes));
  return el(
    "div.timeline",
    table(
      ["Target", "Builds", ...titles],
      [
        axisRow("Run", runTrack(stages), titles.length),
        dims
          .slice(0, MOST_DIMS)
          .map(([name, sizes]) => axisRow(name, sizeTrack(sizes, stages), titles.length)),
        lanes.map((lane) =>
          el(
            "tr",
            rowHead(
              resultLink(lane.result, targetName(lane.result.target)),
              " ",
              el("span.quiet", lane.how),
              lane.result.state.key !== "pass" && [" ", stateName(lane.result.state)],
            ),
            laneTrack(lane, stages),
            el(lane.rebuilds ? "td.number" : "td.number.none", whole(lane.rebuilds)),
            timed &&
              [
                buildTime(lane),
                lane.timing?.stalled_seconds,
                lane.timing?.first_answer_seconds,
              ].map((seconds) => numberCell(duration(seconds))),
          ),
        ),
      ],
    ),
  );
}

const buildTime = ({ seconds }) => (seconds.some(isNumber) ? sum(seconds.filter(isNumber)) : null);

function rebuildsOfCase({ lanes }) {
  const explained = distinct(lanes.map((lane) => lane.result)).filter(
    (result) => result.explanation,
  );
  return [
    grouped(lanes, (lane) => JSON.stringify([lane.builds.length, lane.result.metric("dims")])).map(
      timeline,
    ),
    el(
      "p.legend",
      el("span.swatch.first"),
      "an engine's first build",
      el("span.swatch.again"),
      "a rebuild",
    ),
    explained.map((result) =>
      fold(["Causes and cure on ", targetName(result.target)], () =>
        el("pre.log", result.explanation),
      ),
    ),
  ];
}

const buildLanes = () =>
  results.flatMap(lanesOf).sort((a, b) => a.result.target.rank - b.result.target.rank);

function rebuildsSection() {
  const cases = [...groupBy(buildLanes(), (lane) => lane.result.case)]
    .filter(([, lanes]) => lanes.some((lane) => sum(lane.builds)))
    .map(([name, lanes]) => ({
      name,
      lanes,
      rebuilds: sum(lanes.map((lane) => lane.rebuilds)),
      failed: lanes.some((lane) => lane.result.state.key === "fail"),
    }))
    .sort((a, b) => b.failed - a.failed || b.rebuilds - a.rebuilds || byText(a.name, b.name));
  if (!cases.length) return null;
  const rebuilding = cases.filter((each) => each.rebuilds).length;
  return [
    heading(
      "Rebuilds",
      `${whole(rebuilding)} of ${count(cases.length, "case")} built an engine again`,
    ),
    oneCase(
      "rebuilds",
      cases,
      (each) => `${short(each.name, 70)} (${count(each.rebuilds, "rebuild")})`,
      rebuildsOfCase,
    ),
  ];
}
