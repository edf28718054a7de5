// Formats numbers and other values as text. A metric may hold anything, so these accept anything.

const NOTHING = "–";
const isNumber = Number.isFinite;
const isCount = (value) => Number.isInteger(value) && value >= 0;
const isRecord = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const listOf = (value) => (Array.isArray(value) ? value : []);
const entriesOf = (value) => (isRecord(value) ? Object.entries(value) : []);
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
const short = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

const INTEGER = new Intl.NumberFormat("en-US");
const THREE_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const integer = (value) => (isNumber(value) ? INTEGER.format(value) : NOTHING);
const rounded = (value) => (isNumber(value) ? THREE_DIGITS.format(value) : NOTHING);
const count = (number, noun, plural = `${noun}s`) =>
  `${integer(number)} ${number === 1 ? noun : plural}`;

/** Formats a number in the largest of `units`, pairs of a size and a name, that it reaches. */
function inUnits(value, units) {
  if (!isNumber(value)) return NOTHING;
  const [size, name] = units.find(([size]) => Math.abs(value) >= size * 0.9995) ?? units.at(-1);
  return `${rounded(value / size)}\u00a0${name}`;
}

const duration = (seconds) =>
  seconds === 0
    ? "0"
    : inUnits(seconds, [
        [1, "s"],
        [1e-3, "ms"],
        [1e-6, "µs"],
      ]);
const byteSize = (bytes) =>
  inUnits(bytes, [
    [2 ** 30, "GiB"],
    [2 ** 20, "MiB"],
    [2 ** 10, "KiB"],
    [1, "B"],
  ]);
const percentChange = (before, after) =>
  `${after < before ? "−" : "+"}${integer(Math.round(Math.abs(after / before - 1) * 100))}%`;

/** Rounds to four digits, or to more where a number would else become 1, which may be a limit. */
function decimal(value) {
  let digits = 4;
  while (value !== 1 && +value.toPrecision(digits) === 1) digits++;
  const shown = +value.toPrecision(digits);
  if (shown && (Math.abs(shown) < 1e-4 || Math.abs(shown) >= 1e15)) return shown.toExponential();
  return shown.toLocaleString("en-US", { maximumSignificantDigits: digits });
}

/** A share as a percentage, or as a multiple where that is easier to read. */
function share(value) {
  if (value >= 10) return `${rounded(value)}×`;
  return Math.abs(value - 1) < 0.005 || value < 1e-5
    ? `${decimal(value)}×`
    : `${rounded(value * 100)}%`;
}

/** How to write a number, by a pattern for its name. The first that matches applies. */
const UNITS = [
  [/^(got|wanted|expected)$/, String],
  [/_over_/, (ratio) => `${rounded(ratio)}×`],
  [/_per_second$/, (rate) => `${rounded(rate)}/s`],
  [/(^|_)seconds$|^(medians|floors|references)$/, duration],
  [/(^|_)bytes$/, byteSize],
  [
    /(^|_)(tolerance_used|distance)$|^(contention|delays)$/,
    (value) => (value ? share(value) : "0%"),
  ],
  [/(^|_)sqnr$/, (ratio) => `${rounded(ratio)}\u00a0dB`],
  [/_mhz$/, (mhz) => `${integer(mhz)}\u00a0MHz`],
  [/^celsius$/, (celsius) => `${integer(celsius)}\u00a0°C`],
];
const unitOf = (name) => UNITS.find(([pattern]) => pattern.test(name))?.[1];

/** The name that gives a record's entry its unit: its own, or else the record's. */
const nameWithin = (name, key) => (unitOf(key) ? key : name);

/** Formats a value on one line. Its name gives the unit. An integer without one stays exact. */
function inlineValue(value, name = "") {
  if (isNumber(value))
    return (unitOf(name) ?? (Number.isSafeInteger(value) ? String : decimal))(value);
  if (Array.isArray(value)) return value.map((each) => nested(each, name)).join(", ");
  if (!isRecord(value)) return value === null ? NOTHING : String(value);
  return entriesOf(value)
    .map(([key, each]) => `${key}: ${nested(each, nameWithin(name, key))}`)
    .join(", ");
}

function nested(value, name) {
  if (Array.isArray(value)) return `[${inlineValue(value, name)}]`;
  return isRecord(value) ? `{${inlineValue(value, name)}}` : inlineValue(value, name);
}

/** Formats a long value, with a line for each entry of a record and a paragraph for each record. */
function valueInLines(value, name) {
  if (Array.isArray(value) && value.every(isRecord)) {
    return value.map((each) => valueInLines(each, name)).join("\n\n");
  }
  if (!isRecord(value)) return inlineValue(value, name);
  return entriesOf(value)
    .map(([key, each]) => `${key}: ${inlineValue(each, nameWithin(name, key))}`)
    .join("\n");
}

/** Formats an option just as it was given, and adds the size that a count of bytes stands for. */
function setting(name, value) {
  const isSize = /(workspace_size|mem_limit|_bytes)$/.test(name) && Number(value) >= 2 ** 10;
  return `${name} = ${asText(value)}${isSize ? ` (${byteSize(Number(value))})` : ""}`;
}
