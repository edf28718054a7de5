// Helpers that build elements and handle lists. A string is always inserted as text, so nothing
// on the page is parsed from data.

const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
const ESCAPES = { "\t": "\\t", "\n": "\\n", "\r": "\\r" };

/** Spells out what could hide or reorder text, just as the terminal's `printable` does. */
function printable(text, keep = "") {
  return String(text).replace(UNPRINTABLE, (char) => {
    if (char === keep) return char;
    const code = char.codePointAt(0);
    const [letter, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return ESCAPES[char] ?? `\\${letter}${code.toString(16).padStart(digits, "0")}`;
  });
}

/** Replaces a node's content. Lists are flattened; null, undefined and false are left out. */
function fill(node, ...content) {
  const fragment = new DocumentFragment();
  for (const part of content.flat(Infinity)) {
    if (part == null || part === false || part === "") continue;
    fragment.append(part instanceof Node ? part : printable(part, "\n"));
  }
  node.replaceChildren(fragment);
  return node;
}

/** Sets attributes, and handlers such as `onclick`. */
function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value != null) node.setAttribute(name, printable(value, "\n"));
  }
  return node;
}

/** Makes an element, as in `el("p.note", "text")`. Only `set` makes attributes, so data can't. */
function el(selector, ...content) {
  const [name, ...classes] = selector.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, content);
}

function svg(name, attributes, ...content) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  return fill(set(node, attributes), content);
}

/** Groups items by key. It returns a Map, since a key may be `__proto__`. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

const grouped = (items, keyOf) => [...groupBy(items, keyOf).values()];
const distinct = (items) => [...new Set(items)];
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const byText = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
