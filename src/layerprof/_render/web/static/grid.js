// A table. It draws what the view says, and its controls only change the view.

const ALL_ROWS_UP_TO = 1000;
const PAGE_ROWS = 100;
const LONG_TEXT = 28;
const NARROW_PX = 620;

class Grid {
  constructor(holder, place) {
    this.holder = holder;
    this.table = tables.get(holder.dataset.table);
    this.key = (name) => (place ? `${name}${place + 1}` : name);
    this.pageRows = this.table.rows > ALL_ROWS_UP_TO ? PAGE_ROWS : ALL_ROWS_UP_TO;
    this.cards = [...holder.querySelectorAll("article")];
    this.filters = this.table.known.filter((column) => column.filter);
    this.built = load(this.filters).then(() => this.build());
  }

  build() {
    this.input = element("input", { type: "search", oninput: () => this.change({ search: this.input.value }) });
    this.choices = this.filters.map((column) => this.choice(column));
    this.boxes = this.table.known.map((column) => this.box(column));
    const chooser = element("details", {}, element("summary", {}, "Columns"), element("div", { className: "chooser" }, ...this.boxes));
    const tools = [element("label", {}, "Search: ", this.input), ...this.choices, element("span", { className: "gap" })];
    tools.push(...(this.cards.length ? [] : [chooser]), button("Download as CSV", () => this.download()));
    this.head = element("tr");
    this.body = element("tbody", { onclick: (event) => this.onClick(event), onkeydown: (event) => this.onKey(event) });
    // Tab passes through the headers on its way to the rows, which scrolls their names out of sight.
    this.body.addEventListener("focusin", (event) => this.head.contains(event.relatedTarget) && (this.scroller.scrollLeft = 0));
    const table = element("table", {}, element("thead", {}, this.head), this.body);
    this.scroller = element("div", { className: "scroller", hidden: this.cards.length > 0 }, table);
    this.info = element("span", { className: "count", role: "status" });
    const turns = { First: () => 0, Previous: () => this.start - PAGE_ROWS, Next: () => this.start + PAGE_ROWS, Last: () => Infinity };
    this.turns = Object.entries(turns).map(([text, start]) => button(text, () => this.turn(start())));
    const pager = this.table.rows > ALL_ROWS_UP_TO ? this.turns : [];
    this.holder.prepend(element("div", { className: "tools" }, ...tools));
    this.holder.append(this.scroller, element("div", { className: "tools" }, this.info, element("span", { className: "gap" }), ...pager));
  }

  change(changes) {
    const own = Object.entries({ start: "", ...changes }).map(([name, value]) => [name === "rank" ? name : this.key(name), value]);
    return view.set(Object.fromEntries(own), "search" in changes ? { move: this.key("search") } : {});
  }

  async turn(start) {
    await this.change({ start: this.pageAt(start) || "" });
    if (this.holder.getBoundingClientRect().top < 0) this.holder.scrollIntoView();
  }

  pageAt(place) {
    return Math.floor(Math.max(0, Math.min(place, this.matching.length - 1)) / this.pageRows) * this.pageRows;
  }

  isSharedRank(column) {
    return column.name === "rank" && this.table.follows_rank;
  }

  choice(column) {
    const values = [...new Set(column.values)].filter((value) => value !== null).sort((a, b) => (a < b ? -1 : 1));
    const text = (value) => (column.kind === "number" ? `${column.label} ${value}` : value);
    const options = [new Option(`${column.label}: all`, ""), ...values.map((value) => new Option(text(value), value))];
    const onchange = () => {
      if (this.isSharedRank(column)) return this.change({ rank: select.value });
      const others = view.keys.getAll(this.key("filter")).filter((each) => !each.startsWith(`${column.name}:`));
      return this.change({ filter: select.value ? [...others, `${column.name}:${select.value}`] : others });
    };
    const select = element("select", { ariaLabel: column.label, onchange }, ...options);
    return select;
  }

  box(column) {
    const onchange = () => {
      const changed = this.table.known.filter((each, place) => each.shown !== this.boxes[place].control.checked);
      view.set({ [this.key("columns")]: changed.map((each) => each.name).join(",") });
    };
    const unit = unitOf(column) && ` (${column.unit})`;
    return element("label", { title: column.meaning }, element("input", { type: "checkbox", onchange }), ` ${column.label}${unit}`);
  }

  // What the view asks of this table. Whatever it does not have is ignored.
  wanted() {
    const { table } = this;
    const [, sorted, direction] = /^(.*):(asc|desc)$/.exec(view.get(this.key("sort"))) ?? [];
    const toggled = view.get(this.key("columns")).split(",");
    const chosen = this.filters.map((column, place) => {
      const stated = view.keys.getAll(this.key("filter")).find((each) => each.startsWith(`${column.name}:`));
      const value = this.isSharedRank(column) ? view.get("rank") : stated?.slice(column.name.length + 1);
      return [...this.choices[place].options].some((option) => option.value === value) ? value : "";
    });
    let shown = table.known.filter((column) => column.shown !== toggled.includes(column.name));
    // A name and its figure come first where there is room for little else.
    const isNarrow = this.holder.offsetWidth < NARROW_PX;
    if (isNarrow) shown = [...new Set([table.label, table.figure, ...shown])].filter((column) => shown.includes(column));
    const sort = table.known.find((column) => column.name === sorted);
    return { search: view.get(this.key("search")), sort, direction, chosen, shown, isNarrow };
  }

  async match() {
    const wanted = this.wanted();
    const searched = wanted.search.trim() ? wanted.shown : [];
    await load([...wanted.shown, ...wanted.shown.map((column) => column.link), wanted.sort, ...searched]);
    const asked = JSON.stringify([wanted.search, wanted.sort?.name, wanted.direction, wanted.chosen, searched.map((each) => each.name)]);
    if (asked !== this.asked) {
      const tests = this.filters.flatMap((column, place) => {
        return wanted.chosen[place] ? [(row) => String(column.values[row]) === wanted.chosen[place]] : [];
      });
      if (searched.length) tests.push(searchTest(wanted.search, searched));
      this.matching = ordered(this.table, wanted.sort, wanted.direction).filter((row) => tests.every((test) => test(row)));
      this.asked = asked;
    }
    return wanted;
  }

  async update(cause) {
    await this.built;
    let wanted = await this.match();
    const row = view.selection?.table === this.table.selects ? view.selection.row : null;
    if (row !== null && cause.reveals && !this.matching.includes(row)) {
      const rank = this.filters.some((column) => this.isSharedRank(column)) ? { rank: "" } : {};
      view.amend({ [this.key("search")]: "", [this.key("filter")]: "", ...rank });
      wanted = await this.match();
    }
    const place = row === null ? -1 : this.matching.indexOf(row);
    const seeks = place >= 0 && (cause.reveals || (cause.isArrival && !view.get(this.key("start"))));
    this.start = this.pageAt(seeks ? place : +view.get(this.key("start")) || 0);
    if (seeks) view.amend({ [this.key("start")]: this.start || "" });
    this.showControls(wanted);
    const rows = `${this.asked} ${this.start}`;
    const columns = wanted.shown.map((column) => column.name).join();
    if (rows !== this.drawn?.rows || columns !== this.drawn.columns) this.draw(wanted, columns !== this.drawn?.columns);
    if (rows !== this.drawn?.rows) this.scroller.scrollTop = 0;
    this.drawn = { rows, columns };
    this.mark(row, seeks);
  }

  showControls({ search, chosen, shown, isNarrow }) {
    // The view may have moved on while columns were unpacked, and typing must not be undone.
    if (this.input.value !== search && search === view.get(this.key("search"))) this.input.value = search;
    this.choices.forEach((select, place) => (select.value = chosen[place]));
    this.boxes.forEach((box, place) => (box.control.checked = shown.includes(this.table.known[place])));
    this.holder.classList.toggle("narrow", isNarrow);
    const [count, all] = [this.matching.length, this.table.rows];
    const [first, last] = [Math.min(count, this.start + 1), Math.min(count, this.start + this.pageRows)];
    const total = count < all ? ` (filtered from ${DECIMALS[0].format(all)} total entries)` : "";
    const [from, to, of] = [first, last, count].map(DECIMALS[0].format);
    this.info.textContent = `Showing ${from} to ${to} of ${of} entries${total}`;
    this.turns.forEach((each, place) => (each.ariaDisabled = String(place < 2 ? first <= 1 : last >= count)));
  }

  draw({ shown, sort, direction }, hasOtherColumns) {
    const rows = this.matching.slice(this.start, this.start + this.pageRows);
    for (const card of this.cards) card.hidden = !rows.includes(+card.dataset.row);
    if (this.cards.length) return;
    if (hasOtherColumns) this.head.replaceChildren(...shown.map((column) => this.header(column)));
    shown.forEach((column, place) => {
      this.head.children[place].ariaSort = column === sort ? `${direction}ending` : null;
    });
    const nodes = rows.map((row) => {
      const node = element("tr", { tabIndex: -1 }, ...shown.map((column) => this.cell(column, row)));
      node.dataset.row = row;
      return node;
    });
    const none = element("tr", {}, element("td", { colSpan: shown.length, className: "unknown" }, "No row matches."));
    this.body.replaceChildren(...(nodes.length ? nodes : [none]));
  }

  header(column) {
    if (column.bar) column.most ??= column.values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    const isLong = column.kind !== "number" && column.values.some((value, row) => row < ALL_ROWS_UP_TO && cellText(value, column).length > LONG_TEXT);
    column.style = column.kind === "number" ? "number" : isShape(column) ? "shapes" : isLong ? "long" : "";
    if (column === this.table.label) column.style += " label";
    const turns = column.kind === "number" && column.unit !== "id" ? ["desc", "asc"] : ["asc", "desc"];
    const sorts = turns.map((each) => `${column.name}:${each}`);
    const onclick = () => this.change({ sort: sorts[sorts.indexOf(view.get(this.key("sort"))) + 1] ?? "" });
    const unit = unitOf(column) ? [element("small", {}, column.unit)] : [];
    const label = element("button", { type: "button", onclick }, element("span", {}, column.label), ...unit);
    const cell = element("th", { title: `${column.name}: ${column.meaning}`, className: column.style, scope: "col" }, label);
    cell.dataset.column = column.name;
    return cell;
  }

  cell(column, row) {
    const value = column.values[row];
    const text = cellText(value, column);
    const cell = element("td", { className: value === null ? `${column.style} unknown` : column.style });
    if (column.bar && value) {
      cell.classList.add("bar");
      cell.style.setProperty("--part", `${(100 * Math.abs(value)) / column.most}%`);
    }
    if (column.name === "verdict") cell.dataset.verdict = text;
    if (/^(layer_)?type$/.test(column.name) && Object.hasOwn(this.table.colours, text)) {
      cell.append(element("i", { className: "swatch", style: `color: ${this.table.colours[text]}` }));
    }
    const parts = column.kind === "number" || isShape(column) ? [text] : breakable(text);
    const address = column === this.table.label && this.table.addresses?.[row];
    const target = value === null ? null : valueAt(column.link, row);
    let link = null;
    if (column === this.table.label) link = selectionLink(this.table.selects, row, ...parts);
    else if (target !== null) link = selectionLink(column.link.table, target, ...parts);
    // The table is one stop for Tab. A row's links are in its panel too.
    if (link) link.tabIndex = -1;
    cell.append(...(address ? [siteLink(address, ...parts)] : link ? [link] : parts));
    return cell;
  }

  mark(row, seeks) {
    const nodes = this.cards.length ? this.cards : [...this.body.querySelectorAll("[data-row]")];
    this.chosen = nodes.find((node) => +node.dataset.row === row && !node.hidden);
    for (const node of nodes) node.classList.toggle("chosen", node === this.chosen);
    if (this.cards.length) return;
    this.makeTabStop(this.chosen ?? nodes[0]);
    if (!seeks || !this.chosen) return;
    const top = this.chosen.offsetTop - this.head.offsetHeight - this.scroller.scrollTop;
    const room = this.scroller.clientHeight - this.head.offsetHeight - this.chosen.offsetHeight;
    if (top < 0 || top > room) this.scroller.scrollTop += top - room / 4;
  }

  makeTabStop(node) {
    if (this.stop) this.stop.tabIndex = -1;
    if ((this.stop = node)) node.tabIndex = 0;
  }

  onClick(event) {
    const node = event.target.closest("[data-row]");
    const link = event.target.closest("a");
    if (!node || (link && (link.className || !link.closest(".label") || opensElsewhere(event)))) return;
    event.preventDefault();
    // The panel that the first click of two opens moves the rows.
    if (event.detail < 2) view.select(this.table.selects, node.dataset.row, node, { showsRow: true });
  }

  onKey(event) {
    const node = event.target;
    if (!node.dataset.row) return;
    const { firstElementChild: Home, lastElementChild: End } = this.body;
    const next = { ArrowDown: node.nextElementSibling, ArrowUp: node.previousElementSibling, Home, End }[event.key];
    if (event.key === "Enter") view.select(this.table.selects, node.dataset.row, node, { showsRow: true });
    else if (!next) return;
    event.preventDefault();
    if (next) this.makeTabStop(next);
    next?.focus();
  }

  // While the user reads, so that the first search is as quick as the rest.
  async prepareSearch() {
    for (const column of this.wanted().shown) {
      await load([column]);
      if (column.kind !== "number") searchable(column);
      await new Promise((next) => setTimeout(next));
    }
  }

  async download() {
    const { columns, name } = this.table;
    await load(columns);
    const lines = this.matching.map((row) => columns.map((column) => csvCell(valueAt(column, row))).join(","));
    const text = [columns.map((column) => csvCell(column.name)).join(","), ...lines, ""].join("\n");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    element("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }
}

function opensElsewhere(event) {
  return event.ctrlKey || event.metaKey || event.shiftKey;
}
