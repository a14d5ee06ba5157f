// Which rows of a table match, and in what order. Only the columns that are shown are searched.

// `1×64×56×56`, `[1 64 56 56]` and `(1, 64, 56, 56)` are all the shape `1x64x56x56`.
function plainShapes(text) {
  return text
    .replace(/[[(]+\s*(\d+(?:[\s,]+\d+)*)\s*(?:[\])]+|$)/g, (_, sizes) => ` ${sizes.split(/[\s,]+/).join("x")} `)
    .replace(/(?<=\d)[×,](?=\d)/g, "x");
}

function isShape(column) {
  return column.kind === "shapes" || column.name === "layer_shape";
}

// Equal neighbours are common, and need no second look.
function searchable(column) {
  if (column.searchable) return column.searchable;
  let last, text;
  const written = (value) => {
    if (value === null) return "";
    if (column.kind === "shapes") return value.map((shape) => shape.join("x") || "scalar").join(" ");
    return isShape(column) ? value.replace(/(?<=\d)[\s,]+(?=\d)/g, "x") : cellText(value, column).toLowerCase();
  };
  return (column.searchable = column.values.map((value) => (value === last ? text : (text = written((last = value))))));
}

// A figure matches as it is shown, with or without its commas, and its last decimals may be left off.
function numberTest(term, column) {
  const bare = term.replaceAll(",", "");
  if (!/^-?\d+(\.\d*)?$/.test(bare)) return [];
  const isLike = (value) => `${cellText(value, column).replaceAll(",", "").split(" ")[0]}.`.startsWith(bare.includes(".") ? bare : `${bare}.`);
  const isNear = (value) => column.unit === "FLOP" || Math.abs(value - bare) < 1;
  return [(row) => column.values[row] !== null && isNear(column.values[row]) && isLike(column.values[row])];
}

// An index must be the whole term, and a shape must have it as whole sizes. Other text may have it anywhere.
function termTest(term, columns) {
  const sizes = /^x?\d+(x\d+)*x?$|^scalar$/.test(term) && new RegExp(`${term[0] === "x" ? "" : "(?<!\\d)"}${term}${term.endsWith("x") ? "" : "(?!\\d)"}`);
  const tests = columns.flatMap((column) => {
    if (column.unit === "id") return /^\d+$/.test(term) ? [(row) => column.values[row] === +term] : [];
    if (column.kind === "number") return numberTest(term, column);
    if (isShape(column) && !sizes) return [];
    const texts = searchable(column);
    return [isShape(column) ? (row) => sizes.test(texts[row]) : (row) => texts[row].includes(term)];
  });
  return (row) => tests.some((test) => test(row));
}

// A row must have every word: as it was typed, or with its shapes read as shapes.
function searchTest(text, columns) {
  const readings = [...new Set([text.toLowerCase(), plainShapes(text.toLowerCase())])];
  const ways = readings.map((each) => each.split(/\s+/).filter(Boolean).map((term) => termTest(term, columns)));
  return (row) => ways.some((tests) => tests.every((test) => test(row)));
}

function sortKey(value, column) {
  const elements = (shape) => shape.reduce((product, size) => product * size, 1);
  if (column.name === "layer_shape") return elements(value.match(/\d+/g) ?? []);
  if (column.kind === "shapes") return value.reduce((sum, shape) => sum + elements(shape), 0);
  return column.kind === "number" || column.kind === "flag" ? value : String(value).toLowerCase();
}

// Row numbers in a column's order, with unknown values last in both directions.
function ordered(table, column, direction) {
  const rows = Array.from({ length: table.rows }, (_, row) => row);
  if (!column) return rows;
  column.orders ??= {};
  if (!column.orders[direction]) {
    const keys = column.values.map((value) => (value === null ? null : sortKey(value, column)));
    const sign = direction === "asc" ? 1 : -1;
    const known = rows.filter((row) => keys[row] !== null);
    known.sort((a, b) => (keys[a] < keys[b] ? -sign : keys[a] > keys[b] ? sign : 0));
    column.orders[direction] = known.concat(rows.filter((row) => keys[row] === null));
  }
  return column.orders[direction];
}
