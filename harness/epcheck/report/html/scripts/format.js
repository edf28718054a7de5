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

/** Formats a metric's value on one line. */
function inlineValue(value) {
  if (isNumber(value)) return String(Number.isInteger(value) ? value : +value.toPrecision(6));
  if (Array.isArray(value)) return value.map(nested).join(", ");
  if (!isRecord(value)) return String(value);
  return entriesOf(value)
    .map(([name, each]) => `${name}: ${nested(each)}`)
    .join(", ");
}

function nested(value) {
  if (Array.isArray(value)) return `[${inlineValue(value)}]`;
  return isRecord(value) ? `{${inlineValue(value)}}` : inlineValue(value);
}
