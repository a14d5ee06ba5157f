// Unpacking data, and writing values as text. Users' text only ever reaches the page through textContent.
"use strict";

async function unpack(packed) {
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function unpackedScript(packed) {
  return URL.createObjectURL(new Blob([await unpack(packed)], { type: "text/javascript" }));
}

function once(make) {
  let made;
  return () => (made ??= make());
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const UNKNOWN = "–";
const DECIMALS = [0, 1, 2].map((digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }));
const EXACT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 3 });
const COMPACT = new Intl.NumberFormat("en-US", { notation: "engineering", maximumSignificantDigits: 3 });

function cellText(value, column) {
  if (value === null) return UNKNOWN;
  if (column.kind === "shapes") return value.map((shape) => shape.join("×") || "scalar").join(", ");
  if (column.kind === "list") return value.join(", ");
  if (column.kind === "flag") return value ? "yes" : "no";
  if (column.kind === "text" || column.unit === "id") return String(value);
  if (column.unit === "FLOP") return COMPACT.format(value).replace(/E(\d+)/, (_, power) => ` ${" kMGTPE"[power / 3]}`.trimEnd());
  if (column.unit === "bytes" || (column.unit === "" && Number.isInteger(value))) return DECIMALS[0].format(value);
  return DECIMALS[column.unit === "µs" ? 1 : 2].format(value);
}

function detailText(value, column) {
  if (column.kind === "list") return value.join("\n") || "none";
  if (column.kind !== "number" || column.unit === "id") return cellText(value, column);
  return `${EXACT.format(value)} ${column.unit}`;
}

function csvCell(value) {
  if (value === null) return "";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  // A quote in front keeps a spreadsheet from running the cell as a formula.
  const text = typeof value === "string" ? value.replace(/^'*[=+\-@\t\r]/, "'$&") : JSON.stringify(value);
  return /[",;\t\n\r]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
