// The page's section on the history: results night by night, and each time with its change points.

const TREND_HEIGHT = 150;
const TREND_CARDS = 6;
const NIGHT_ROWS = 10;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const TREND_VERDICTS = {
  slower: { key: "fail", symbol: "▲", word: "Slower" },
  faster: { key: "pass", symbol: "▼", word: "Faster" },
  too_noisy: { key: "inconclusive", symbol: "?", word: "Too noisy" },
  too_few: { key: "not_run", symbol: "·", word: "Too few nights" },
  steady: { key: "pass", symbol: "✓", word: "Steady" },
};

/** Names each night by its date, and adds the time of day if any day has two runs. */
function nightNames(nights) {
  const days = nights.map(({ started }) => {
    const [, month, day] = /^\d+-(\d\d)-(\d\d)/.exec(started) ?? [];
    return month ? `${Number(day)} ${MONTHS[month - 1]}` : short(started, 12);
  });
  const repeats = days.some((day, index) => day === days[index - 1]);
  return days.map((day, index) =>
    repeats ? `${day} ${nights[index].started.slice(11, 16)}` : day,
  );
}

/** Words version changes, each once, with the targets that share it. */
function versionChanges(versions) {
  const changes = groupBy(
    versions,
    (each) => `${each.name} ${each.before ?? "none"} → ${each.after ?? "none"}`,
  );
  return [...changes]
    .map(([text, alike]) => {
      const on = alike.map((each) => each.target).filter(Boolean);
      return text + (on.length ? ` on ${on.join(", ")}` : "");
    })
    .join("; ");
}

/** The chart of one time over the nights, with its levels and steps. */
function trendChart({ seconds, steps, unusual_gpu }, names) {
  const unusual = new Map(unusual_gpu);
  const floor = TREND_HEIGHT - 24;
  const measured = seconds.filter((each) => each > 0);
  const description = `From ${duration(measured[0])} to ${duration(measured.at(-1))}, with ${count(steps.length, "change point")}`;
  return chart(description, TREND_HEIGHT, (width) => {
    const room = (width - MARGIN.left - MARGIN.right) / names.length;
    const x = (night) => MARGIN.left + (night + 0.5) * room;
    const y = linearScale(most(measured), floor, MARGIN.top);
    const edges = [0, ...steps.map((step) => step.night), names.length].map((night) =>
      x(night - 0.5),
    );
    const levels = steps.length ? [steps[0].before, ...steps.map((step) => step.after)] : [];
    const points = seconds.map((each, night) => (each > 0 ? [x(night), y(each)] : null));
    const radius = (night) =>
      points[night - 1] || points[night + 1] ? Math.min(3.5, room / 4) : 3;
    return [
      timeAxis(y, width),
      spacedLabels(
        names
          .map((name, night) => [x(night), name])
          .filter(([centre, name]) => centre + 3.4 * name.length < width),
        floor + 18,
      ),
      levels.map((level, index) =>
        rule(edges[index], y(level), edges[index + 1], y(level), "level"),
      ),
      steps.map((step, index) => [
        rule(edges[index + 1], MARGIN.top - 2, edges[index + 1], floor, "step"),
        label(
          edges[index + 1],
          MARGIN.top - 5,
          step.after > step.before ? "▲" : "▼",
          "middle",
          step.after > step.before ? "worse" : "better",
        ),
      ]),
      series(
        0,
        line(0, points),
        points.map(
          (point, night) =>
            point &&
            svg(
              "circle",
              {
                cx: point[0],
                cy: point[1],
                r: unusual.has(night) ? 3.5 : radius(night),
                class: unusual.has(night) ? "marker hollow" : "marker",
              },
              tip(
                `${names[night]}: ${duration(seconds[night])}` +
                  (unusual.has(night) ? ` (GPU: ${unusual.get(night)})` : ""),
              ),
            ),
        ),
      ),
    ];
  });
}

/** A step and its versions. Its levels are left out if the verdict above has them. */
function stepLine({ night, before, after, versions }, verdict, names) {
  const look = after > before ? { key: "fail", symbol: "▲" } : { key: "pass", symbol: "▼" };
  return el(
    "li",
    stateName(look, `${percentChange(before, after)} on ${names[night]}`),
    verdict?.since !== night && `, from ${duration(before)} to ${duration(after)}`,
    el("span.sub", versionChanges(versions) || "No recorded version changed"),
  );
}

function verdictLine(verdict, names) {
  if (!verdict) return el("p.moved.quiet", "No verdict: an earlier epcheck wrote these trends.");
  const look = TREND_VERDICTS[verdict.kind];
  const since = verdict.since === null ? "" : ` since ${names[verdict.since]}`;
  return el("p.moved", el("b", stateName(look, look.word + since)), el("span.sub", verdict.why));
}

function trendCard(each, names) {
  const what = each.measure === "build" ? "engine builds" : each.label;
  return el(
    "figure",
    el(
      "figcaption",
      el("span.clamp", el("b", each.case), " ", what),
      each.seconds.at(-1)
        ? el("b", duration(each.seconds.at(-1)))
        : el("span.quiet", "not timed in this run"),
      el("span.sub", targetName(targetNamed(each.target)), " · ", each.hardware),
    ),
    verdictLine(each.verdict, names),
    trendChart(each, names),
    el(
      "ul.plain",
      each.steps.map((step) => stepLine(step, each.verdict, names)),
    ),
  );
}

function nightTable(nights, names) {
  const total = (night, state) =>
    sum(Object.values(night.counts).map((counts) => counts[state.key] ?? 0));
  const shown = states.filter((state) => nights.some((night) => total(night, state)));
  const newestFirst = nights
    .map((night, index) => ({ ...night, name: names[index], latest: index === nights.length - 1 }))
    .reverse();
  return paged(newestFirst, NIGHT_ROWS, "runs", (page) =>
    table(
      ["Run", ...shown.map((state) => el("th.number", stateName(state))), "Versions that changed"],
      page.map((night) =>
        el(
          "tr",
          set(
            rowHead(
              night.name,
              night.latest && tag("this run"),
              !night.complete && tag("incomplete"),
            ),
            { title: night.started },
          ),
          shown.map((state) =>
            el(
              total(night, state) ? `td.number.${state.key}` : "td.number.none",
              integer(total(night, state)),
            ),
          ),
          el("td.wide.quiet", versionChanges(night.versions)),
        ),
      ),
    ),
  );
}

function trendsSection() {
  if (!data.trends?.nights.length) return null;
  const { nights, notes } = data.trends;
  const all = data.trends.series.filter((each) => each.seconds.some((seconds) => seconds > 0));
  const [names, cards] = [nightNames(nights), el("div")];
  view.watch(["trend"], () => {
    const matches = searchFor(view.get("trend"));
    const shown = all.filter((each) =>
      matches(
        [each.case, each.target, each.label, each.measure, TREND_VERDICTS[each.verdict?.kind]?.word]
          .join(" ")
          .toLowerCase(),
      ),
    );
    fill(
      cards,
      shown.length
        ? paged(shown, TREND_CARDS, "timings", (page) =>
            el(
              "div.cards",
              page.map((each) => trendCard(each, names)),
            ),
          )
        : all.length > 0 && el("p.empty", "No timing matches."),
    );
  });
  const lead = all.length > 1 ? `; ${count(all.length, "timing")}, any slower ones first` : "";
  return [
    heading("Trends", `${count(nights.length, "run")}, dated in UTC${lead}`),
    all.length > TREND_CARDS &&
      el("div.controls", searchBox("trends", "trend", "Find a case, target or verdict")),
    cards,
    el(
      "ul.notes",
      notes.map((note) => el("li", note)),
    ),
    all.length > 0 && el("h3", "Results by run"),
    nightTable(nights, names),
  ];
}
