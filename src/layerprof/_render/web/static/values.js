// Making elements, and writing values as text. Users' text only ever reaches the page as text nodes.
"use strict";

function once(make) {
  let made;
  return () => (made ??= make());
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(text, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, text);
}

// A long path may break after each of its levels.
function breakable(text) {
  return text.split(/(?<=[./])(?=\D)|(?<=[a-z\d]_)(?=[a-z])/i).flatMap((level, place) => (place ? [element("wbr"), level] : [level]));
}

function themeColour(name) {
  return getComputedStyle(document.querySelector("main")).getPropertyValue(`--${name}`).trim();
}

const UNKNOWN = "–";
const numberFormat = (options) => new Intl.NumberFormat("en-US", options);
const DECIMALS = [0, 1, 2].map((digits) => numberFormat({ minimumFractionDigits: digits, maximumFractionDigits: digits }));
const EXACT = numberFormat({ maximumFractionDigits: 3 });
const THREE_DIGITS = numberFormat({ maximumSignificantDigits: 3 });
const COMPACT = numberFormat({ notation: "engineering", maximumSignificantDigits: 3 });
const BARE_UNITS = ["", "id", "cos", "abs"];

function unitOf(column) {
  return BARE_UNITS.includes(column.unit) ? "" : column.unit;
}

function cellText(value, column) {
  if (value === null) return UNKNOWN;
  if (column.kind === "shapes") return value.map((shape) => shape.join("×") || "scalar").join(", ");
  if (column.kind === "list") return value.join(", ");
  if (column.kind === "flag") return value ? "yes" : "no";
  if (column.kind === "text" || column.unit === "id") return String(value);
  if (column.unit === "cos") return value.toFixed(6);
  if (column.unit === "abs") return value.toPrecision(3);
  if (column.unit === "FLOP" && value && Math.abs(value) < 1000) return THREE_DIGITS.format(value);
  if (column.unit === "FLOP") return COMPACT.format(value).replace(/E(\d+)/, (_, power) => ` ${" kMGTPE"[power / 3]}`.trimEnd());
  if (column.unit === "bytes" || (column.unit === "" && Number.isInteger(value))) return DECIMALS[0].format(value);
  return DECIMALS[column.unit === "µs" || column.unit === "dB" ? 1 : 2].format(value);
}

function timeUnit(microseconds) {
  return microseconds >= 1e6 ? [1e6, "s"] : microseconds >= 1e3 ? [1e3, "ms"] : [1, "µs"];
}

function durationText(microseconds) {
  const [size, unit] = timeUnit(Math.abs(microseconds));
  return `${THREE_DIGITS.format(microseconds / size)} ${unit}`;
}

// For reading at a glance, with its unit.
function briefText(value, column) {
  if (value === null || column.kind !== "number") return cellText(value, column);
  if (column.unit === "µs") return durationText(value);
  if (column.unit === "%") return `${Math.abs(value) < 1 ? THREE_DIGITS.format(+value.toFixed(2)) : DECIMALS[1].format(value)}%`;
  return `${cellText(value, column)} ${unitOf(column)}`.trim();
}

function detailText(value, column) {
  if (column.kind === "list") return value.join("\n") || "none";
  if (column.kind !== "number" || (column.unit && !unitOf(column))) return cellText(value, column);
  return `${EXACT.format(value)} ${column.unit}`.trim();
}

function csvCell(value) {
  if (value === null) return "";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  // A quote in front keeps a spreadsheet from running the cell as a formula.
  const text = typeof value === "string" ? value.replace(/^'*[=+\-@\t\r]/, "'$&") : JSON.stringify(value);
  return /[",;\t\n\r]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
