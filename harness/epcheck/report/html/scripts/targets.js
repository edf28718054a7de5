// The page's section on the targets and the machine.

function targetRow(target) {
  const { info } = target;
  const about = info.available
    ? [
        el("td", info.device),
        el(
          "td.loose",
          entriesOf(info.versions)
            .map((pair) => pair.join(" "))
            .join(", "),
        ),
      ]
    : set(
        el(
          "td",
          el("b", "Not opened: "),
          info.cause,
          info.cure && [el("span.sub", `Cure: ${info.cure}`), commandsIn(info.cure)],
        ),
        { colspan: 2 },
      );
  return el(
    "tr",
    rowHead(targetName(target)),
    el("td.quiet", el("span.name", info.provider)),
    about,
    el(
      "td.loose",
      entriesOf(info.options).map(([name, value]) => el("div", setting(name, value))),
      entriesOf(info.session_options).map(([name, value]) =>
        el("div", `session: ${setting(name, value)}`),
      ),
      entriesOf(info.variables).map(([name, value]) =>
        el("div", `inherited: ${setting(name, value)}`),
      ),
      entriesOf(info.stack).length > 0 &&
        el("div", `a stack of ${Object.keys(info.stack).join(", ")}`),
      info.wraps.length > 0 && el("div", `wraps ${info.wraps.join(", ")}`),
      info.warnings.map((warning) => el("div", el("b", "Warning: "), warning, commandsIn(warning))),
    ),
  );
}

function targetsSection() {
  const probed = targets.filter((target) => target.info);
  const isExpected = ({ info }) => info.available || info.required || info.configured;
  const [shown, absent] = [
    probed.filter(isExpected),
    probed.filter((target) => !isExpected(target)),
  ];
  const machine = [
    ...entriesOf(data.environment),
    [
      "asked for",
      Object.fromEntries(entriesOf(data.asked).filter(([, value]) => inlineValue(value) !== "")),
    ],
  ];
  if (!probed.length && machine.length === 1) return null;
  const listed = (some) =>
    table(["Target", "Provider", "Device", "Versions", "Options"], some.map(targetRow));
  return [
    heading("Targets and environment"),
    shown.length > 0 && listed(shown),
    absent.length > 0 &&
      fold(`Not available here: ${absent.map((target) => target.label).join(", ")}`, () =>
        listed(absent),
      ),
    facts(machine.map(([name, value]) => [name, metricValue(name, value)])),
  ];
}
