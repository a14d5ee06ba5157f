// A table. DataTables draws the header, the page and the paging; rows are found here, straight from the columns,
// which is several times faster at 100,000 rows than handing them over.

const ALL_ROWS_UP_TO = 1000;
const PAGE_ROWS = 100;
const LONG_TEXT = 28;

const dataTables = once(async () => {
  document.head.prepend(element("style", { textContent: await unpack(LIBRARIES.tableStyle) }));
  return (await import(await unpackedScript(LIBRARIES.tables))).default;
});

class Grid {
  static async create(holder, search, onSearch) {
    const [DataTable, text] = await Promise.all([dataTables(), unpack(holder.dataset.packed)]);
    return new Grid(DataTable, holder, JSON.parse(text), search, onSearch);
  }

  constructor(DataTable, holder, data, search, onSearch) {
    this.data = data;
    this.columns = data.columns.filter((column) => column.known || !data.rows);
    this.words = this.columns.filter((column) => column.kind !== "number" && column.kind !== "flag");
    this.named = this.words.find((column) => column.shown) ?? this.columns[0];
    this.orders = new Map();
    this.filters = new Map();
    this.chosen = null;
    for (const column of this.columns) this.measure(column);
    this.input = element("input", { type: "search", value: search });
    this.input.addEventListener("input", () => {
      this.table.draw();
      onSearch(this.input.value);
    });
    const header = element("tr", {}, ...this.columns.map((column) => this.header(column)));
    const table = element("table", {}, element("thead", {}, header));
    holder.append(this.tools(), table);
    const paging = data.rows > ALL_ROWS_UP_TO;
    this.table = new DataTable(table, {
      serverSide: true,
      ajax: (request, respond) => respond(this.page(request)),
      columns: this.columns.map((column) => this.definition(column)),
      createdRow: (node, [row]) => this.prepareRow(node, row),
      order: [],
      orderMulti: false,
      autoWidth: false,
      paging,
      pageLength: PAGE_ROWS,
      layout: { topStart: null, topEnd: null, bottomStart: "info", bottomEnd: paging ? "paging" : null },
      language: { entries: { _: "entries", 1: "entries" }, zeroRecords: "No row matches." },
    });
    // Built while the user reads, so that the first search is as quick as the rest.
    setTimeout(() => this.haystacks(), 50);
  }

  measure(column) {
    if (column.bar) column.most = column.values.reduce((most, value) => Math.max(most, value), 0);
    const sample = column.values.slice(0, ALL_ROWS_UP_TO);
    column.long = column.kind !== "number" && sample.some((value) => cellText(value, column).length > LONG_TEXT);
  }

  header(column) {
    const unit = column.unit && column.unit !== "id" ? [element("small", { textContent: column.unit })] : [];
    const cell = element("th", { title: `${column.name}: ${column.meaning}` }, column.label, ...unit);
    cell.dataset.column = column.name;
    return cell;
  }

  definition(column) {
    const isShape = column.kind === "shapes" || column.name === "layer_shape";
    return {
      data: null,
      render: () => "",
      type: column.kind === "number" ? "num" : "string",
      visible: column.shown,
      className: column.bar ? "bar" : isShape ? "shapes" : column.long ? "long" : "",
      orderSequence: column.kind === "number" && column.unit !== "id" ? ["desc", "asc", ""] : ["asc", "desc", ""],
      createdCell: (cell, _, [row]) => this.fill(cell, column, row),
    };
  }

  fill(cell, column, row) {
    const value = column.values[row];
    const text = cellText(value, column);
    if (value === null) cell.classList.add("unknown");
    if (column.bar && value > 0) cell.style.setProperty("--part", `${(100 * value) / column.most}%`);
    if (/^(layer_)?type$/.test(column.name) && Object.hasOwn(this.data.colours, text)) {
      cell.append(element("span", { className: "swatch", style: `background: ${this.data.colours[text]}` }));
    }
    // A long path may break after each of its levels.
    const parts = column.long ? text.split(/(?<=[./])(?=\D)/).flatMap((part) => [part, element("wbr")]) : [text];
    const link = column === this.named && this.data.links?.[row];
    cell.append(...(link ? [element("a", { href: link }, ...parts)] : parts));
  }

  tools() {
    const boxes = this.columns.map((column, place) => {
      const box = element("input", { type: "checkbox", checked: column.shown });
      box.addEventListener("change", () => this.table.column(place).visible(box.checked));
      const unit = column.unit && column.unit !== "id" ? ` (${column.unit})` : "";
      return element("label", { title: column.meaning }, box, ` ${column.label}${unit}`);
    });
    return element(
      "div",
      { className: "tools" },
      element("label", {}, "Search: ", this.input),
      ...this.columns.filter((column) => column.filter).map((column) => this.filter(column)),
      element("details", {}, element("summary", {}, "Columns"), element("div", { className: "chooser" }, ...boxes)),
      element("button", { type: "button", onclick: () => this.download() }, "Download as CSV"),
    );
  }

  filter(column) {
    const values = [...new Set(column.values)].filter((value) => value !== null).sort((a, b) => (a < b ? -1 : 1));
    const options = [`${column.label}: all`, ...values].map((value) => element("option", { textContent: value }));
    const select = element("select", { ariaLabel: column.label }, ...options);
    this.filters.set(select, (row) => !select.selectedIndex || column.values[row] === values[select.selectedIndex - 1]);
    select.addEventListener("change", () => this.table.draw());
    return select;
  }

  haystacks() {
    const text = (row) => this.words.map((column) => (column.values[row] === null ? "" : cellText(column.values[row], column)));
    return (this.searched ??= Array.from({ length: this.data.rows }, (_, row) => text(row).join("\n").toLowerCase()));
  }

  // Row numbers in a column's order, with unknown values last in both directions.
  ordered(order) {
    const name = order ? `${order.column} ${order.dir}` : "";
    if (!this.orders.has(name)) {
      let rows = Array.from({ length: this.data.rows }, (_, row) => row);
      if (order?.dir) {
        const column = this.columns[order.column];
        const keys = column.values.map((value) => (value === null ? null : sortKey(value, column)));
        const sign = order.dir === "asc" ? 1 : -1;
        const known = rows.filter((row) => keys[row] !== null);
        known.sort((a, b) => (keys[a] < keys[b] ? -sign : keys[a] > keys[b] ? sign : 0));
        rows = known.concat(rows.filter((row) => keys[row] === null));
      }
      this.orders.set(name, rows);
    }
    return this.orders.get(name);
  }

  page(request) {
    const terms = this.input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const haystacks = terms.length ? this.haystacks() : [];
    const tests = [...this.filters.values(), ...terms.map((term) => (row) => haystacks[row].includes(term))];
    this.matching = this.ordered(request.order[0]).filter((row) => tests.every((test) => test(row)));
    const shown = request.length < 0 ? this.matching : this.matching.slice(request.start, request.start + request.length);
    const data = shown.map((row) => [row]);
    return { draw: request.draw, recordsTotal: this.data.rows, recordsFiltered: this.matching.length, data };
  }

  prepareRow(node, row) {
    node.dataset.row = row;
    // The table is one stop for Tab, and the arrow keys move within it.
    node.tabIndex = this.matching.indexOf(row) % PAGE_ROWS ? -1 : 0;
    node.classList.toggle("chosen", row === this.chosen);
    node.addEventListener("click", (event) => event.target.closest("a") || this.choose(row));
    node.addEventListener("keydown", (event) => {
      const next = { ArrowDown: node.nextElementSibling, ArrowUp: node.previousElementSibling }[event.key];
      if (event.target !== node || !(next || event.key === "Enter")) return;
      event.preventDefault();
      next ? next.focus() : this.choose(row);
    });
  }

  search(text) {
    if (this.input.value === text) return;
    this.input.value = text;
    this.table.draw();
  }

  // Bring a row into view, whatever hides it, and select it.
  find(row) {
    this.input.value = "";
    for (const select of this.filters.keys()) select.selectedIndex = 0;
    this.table.draw();
    if (this.data.rows > ALL_ROWS_UP_TO) this.table.page(Math.floor(this.matching.indexOf(row) / PAGE_ROWS)).draw("page");
    const node = this.choose(row);
    node.scrollIntoView({ block: "center" });
    node.focus({ preventScroll: true });
  }

  choose(row) {
    this.chosen = row;
    const body = this.table.table().body();
    for (const node of body.children) node.classList.toggle("chosen", node.dataset.row === String(row));
    const details = document.getElementById("details");
    const known = this.columns.filter((column) => column.values[row] !== null && column !== this.named);
    details.querySelector("h3").textContent = cellText(this.named.values[row], this.named);
    details.querySelector("dl").replaceChildren(
      ...known.flatMap((column) => [
        element("dt", { textContent: column.label, title: column.meaning }),
        element("dd", { textContent: detailText(column.values[row], column) }),
      ]),
    );
    details.hidden = false;
    return body.querySelector(".chosen");
  }

  download() {
    const { columns, name } = this.data;
    const lines = this.matching.map((row) => columns.map((column) => csvCell(column.values[row])).join(","));
    const text = [columns.map((column) => csvCell(column.name)).join(","), ...lines, ""].join("\n");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    element("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }
}

function sortKey(value, column) {
  const elements = (shape) => shape.reduce((product, size) => product * size, 1);
  if (column.name === "layer_shape") return elements(value.match(/\d+/g) ?? []);
  if (column.kind === "shapes") return value.reduce((sum, shape) => sum + elements(shape), 0);
  return column.kind === "number" || column.kind === "flag" ? value : String(value).toLowerCase();
}
