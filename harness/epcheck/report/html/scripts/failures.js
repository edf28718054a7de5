// The page's section on failures, grouped into findings.

const FINDING_ROWS = 12;
const MEMBER_ROWS = 8;

const COMMANDS = [
  /(?<=`)epcheck \w+ [^`]+(?=`)/g,
  /(?:\S+ -m )?pip install (?:'[^']+'|[\w.-]*\w)(?: onnx[\w-]*)*/g,
  /python -m onnxruntime\S+(?: --\w+| [A-Z]+\b)*/g,
];

/** The commands that a cure names, each with its Copy button. */
const commandsIn = (cure) =>
  distinct(COMMANDS.flatMap((pattern) => cure.match(pattern) ?? [])).map(command);

/** The table of a finding's results. */
function findingMembers(members) {
  return paged(members, MEMBER_ROWS, "results", (page) =>
    table(
      ["Case", "Check", "Target", "Message"],
      page.map((result) =>
        el(
          "tr",
          el("td", el("span.name", resultLink(result, result.case))),
          el("td", result.check),
          el("td", targetName(result.target)),
          el("td.wide.quiet", el("div.clamp", result.message.split("\n")[0])),
        ),
      ),
    ),
  );
}

/** Links to the results of the other checks that the same defect fails. */
const otherChecks = (others) =>
  others.length > 0 &&
  el(
    "p",
    "It also fails ",
    others.map((each, index) => [index > 0 && ", ", resultLink(each, each.check)]),
    ".",
  );

/** A finding's row, which opens to show its example and its results. */
function findingFold({ kind, subject, title, members }) {
  const [example] = members;
  const onTargets = distinct(members.map((result) => result.target));
  const isOneCase = onTargets.length === 1 && members.every((each) => each.case === example.case);
  const summary = el(
    "span.finding",
    stateName(example.state, example.state.key === "known" ? `known ${kind}` : kind),
    el("span.clamp", el("b", subject), " ", el("span.quiet", title)),
    el(
      "span.targets",
      onTargets.map((target) => [targetName(target), " "]),
    ),
    el("span.quiet", example.blame),
    el("span.number", integer(members.length)),
  );
  return fold(summary, () => [
    el(
      "p",
      !isOneCase && (example.metric("node_count") ? "The smallest is " : "Such as "),
      `${example.check} of `,
      resultLink(example, example.case),
      " on ",
      targetName(example.target),
    ),
    messageAndCommands(example),
    explanationOf(example),
    isOneCase ? otherChecks(members.slice(1)) : findingMembers(members),
  ]);
}

function findingList(findings) {
  const titles = ["Kind", "What", "Target", "Blame"].map((title) => el("span", title));
  return [
    el("div.finding.head", titles, el("span.number", "Results")),
    paged(findings, FINDING_ROWS, "findings", (page) => page.map(findingFold)),
  ];
}

function failuresSection() {
  if (!data.findings.length) return null;
  const findings = data.findings.map((each) => ({
    ...each,
    members: each.results.map((index) => results[index]),
  }));
  const failed = (key) => integer(results.filter((result) => result.state.key === key).length);
  const body = el("div.findings");
  view.watch(["finding"], () => {
    const matches = searchFor(view.get("finding"));
    const shown = findings.filter(
      ({ title, members }) =>
        matches(title.toLowerCase()) || members.some((result) => matches(result.words)),
    );
    const isOrts = ({ members }) => members[0].state.key === "ort_fault";
    const [orts, others] = [shown.filter(isOrts), shown.filter((each) => !isOrts(each))];
    fill(
      body,
      !shown.length && el("p.empty", "No failure matches."),
      others.length > 0 && findingList(others),
      orts.length > 0 && [
        el("h3", `ONNX Runtime's own faults (${failed("ort_fault")})`),
        el("p.quiet", "They are not held against the provider, and prove nothing about it."),
        findingList(orts),
      ],
    );
    if (shown.length === 1) body.querySelector("details").open = true;
  });
  return [
    heading(
      "Failures",
      `${count(findings.length, "finding")}, one for each likely cause, from ${failed("fail")} unexpected and ${failed("known")} known results`,
    ),
    findings.length > FINDING_ROWS &&
      el("div.controls", searchBox("failures", "finding", "Search failures")),
    body,
  ];
}
