// The report's data, as payload.py writes it. A piece is unpacked when it is first needed.

function unzipped(packed) {
  let bytes = Uint8Array.fromBase64?.(packed);
  if (!bytes) {
    const binary = atob(packed);
    bytes = new Uint8Array(binary.length);
    for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  }
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream, { headers: { "Content-Type": "text/javascript" } });
}

const pieces = new Map();

function piece(number) {
  if (!pieces.has(+number)) pieces.set(+number, unzipped(document.getElementById(`piece${number}`).textContent).json());
  return pieces.get(+number);
}

// Each holder has `values`: a list, or the number of the piece that has it. Afterwards it is the list.
async function load(holders) {
  const packed = holders.filter((holder) => typeof holder?.values === "number");
  const lists = await Promise.all(packed.map((holder) => piece(holder.values)));
  packed.forEach((holder, place) => (holder.values = lists[place]));
}

// By name, and where their rows can be seen. They are filled before anything is drawn.
const tables = new Map();
const places = [];

async function readContents() {
  const contents = await piece(document.body.dataset.contents);
  places.push(...contents.places);
  for (const [name, table] of Object.entries(contents.tables)) {
    const column = (wanted) => table.columns.find((each) => each.name === wanted);
    const known = table.columns.filter((each) => each.values !== null);
    tables.set(name, { ...table, name, known, column, label: column(table.label), figure: column(table.figure) });
  }
}

// A column with no known value has no list.
function valueAt(column, row) {
  return column?.values?.[row] ?? null;
}

function rowName(table, row) {
  const value = valueAt(table.label, row);
  if (value === null) return "(no name)";
  return table.label.kind === "number" ? `${table.label.label} ${value}` : String(value);
}
