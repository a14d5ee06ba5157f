// The panel: all that is known about the selection, and the ways from it to what it is related to.

const FIRST_RELATED = 6;
const MORE_RELATED = 200;

const panel = {
  node: document.getElementById("panel"),
  shown: "",
  opener: null,

  async update() {
    const { selection } = view;
    const name = selection ? `${selection.table}:${selection.row}` : "";
    if (name !== this.shown) {
      const parts = selection ? await describe(tables.get(selection.table), selection.row) : [];
      this.node.replaceChildren(...parts);
      this.node.hidden = !selection;
      this.node.scrollTop = 0;
      this.shown = name;
    }
    for (const link of this.node.querySelectorAll(".places a")) link.ariaCurrent = link.dataset.page === view.page ? "page" : null;
  },

  async close() {
    const section = sections.get(view.page);
    const chosen = section.querySelector("tr.chosen, article.chosen a");
    const hadFocus = this.node.contains(document.activeElement) || document.activeElement === document.body;
    await view.set({ select: "" });
    const back = [this.opener, chosen, section.querySelector("h2")].find((node) => node?.isConnected && node.offsetParent);
    if (hadFocus) back?.focus({ preventScroll: back.tagName === "H2" });
  },
};

async function describe(table, row) {
  const sentences = { values: table.sentences };
  await load([...table.known, ...table.known.map((column) => column.link), ...table.related, ...table.related.map((related) => related.times), sentences]);
  const [index, xspType, type, phase] = ["layer_index", "layer_type", "type", "phase"].map((name) => valueAt(table.column(name), row));
  const kind = [`${table.noun} ${index ?? ""}`.trim(), xspType ?? type, table.column("phase")?.filter && phase];
  const title = rowName(table, row);
  const close = button("✕", () => panel.close(), { ariaLabel: "Close", className: "close" });
  const words = kind.filter((each) => each && each !== title).join(" · ");
  const keys = table.key_figures.map(table.column).filter((column) => valueAt(column, row) !== null);
  const figure = (column) => element("div", { title: column.meaning }, element("dt", {}, column.label), element("dd", {}, briefText(column.values[row], column)));
  const sentence = valueAt(sentences, row);
  const lists = await Promise.all(table.related.map((related) => relatedList(related, valueAt(related, row) ?? [], valueAt(related.times, row))));
  // A list of links says what a column of the same name would.
  const listed = table.related.filter((related) => valueAt(related, row)).map((related) => related.table);
  const rest = table.known.filter((column) => {
    const isListed = (column.kind === "list" && listed.includes(column.name)) || column.values[row] === sentence || column.name === "code";
    return column.values[row] !== null && column !== table.label && !isListed;
  });
  return [
    close,
    element("p", { className: "faint" }, words),
    element("h3", {}, ...breakable(title)),
    element("dl", { className: "keys" }, ...keys.map(figure)),
    ...(table.basis ? [element("p", { className: "faint basis" }, table.basis)] : []),
    ...(sentence ? [element("p", { className: "why" }, sentence)] : []),
    ...sourceLine(table, row),
    element("p", { className: "places" }, ...(await placeLinks(table, row))),
    ...lists.flat(),
    element("h4", {}, "All about it"),
    element("dl", { className: "facts" }, ...rest.flatMap((column) => fact(column, row))),
  ];
}

function sourceLine(table, row) {
  const [code, hottest, location] = ["code", "hottest_line", "location"].map((name) => valueAt(table.column(name), row));
  return code ? [element("p", { className: "source" }, element("small", {}, hottest ?? location), element("code", {}, code))] : [];
}

function fact(column, row) {
  const text = detailText(column.values[row], column);
  const target = valueAt(column.link, row);
  const value = target === null ? text : selectionLink(column.link.table, target, text);
  return [element("dt", { title: `${column.name}: ${column.meaning}` }, column.label), element("dd", {}, value)];
}

async function placeLinks(table, row) {
  const own = places.filter((place) => place.table === table.name);
  await load(own);
  const found = new Map(own.filter((place) => !place.values || place.values.includes(row)).map((place) => [place.page, place]));
  const links = [...found.values()].map(({ page, title }) => {
    const link = element("a", { href: `#page=${page}&select=${table.name}:${row}` }, sections.size > 1 ? title : "its table");
    link.dataset.page = page;
    return link;
  });
  const address = table.addresses?.[row];
  return address ? [siteLink(address, "Open its report")] : ["Show in ", ...links];
}

// Beside each row is the time that the list is about, if it has one, or else a figure of the row's own.
async function relatedList(related, rows, times) {
  if (!rows.length) return [];
  const target = tables.get(related.table);
  const [phase, evidence, index] = ["phase", "evidence", "layer_index"].map(target.column);
  const own = target.column(related.figure);
  await load([target.label, own, phase, evidence, index]);
  const item = (row, place) => {
    const name = element("span", {}, selectionLink(target.name, row, ...breakable(rowName(target, row))));
    if (phase?.filter && valueAt(phase, row)) name.append(" ", element("small", {}, phase.values[row]));
    if (valueAt(index, row) !== null) name.append(" ", element("small", {}, `#${index.values[row]}`));
    if (evidence) name.append(`: ${evidence.values[row]}`);
    const figure = times ? durationText(times[place]) : own ? briefText(valueAt(own, row), own) : "";
    return element("li", {}, name, element("span", { className: "value" }, figure));
  };
  const list = element("ul", { ariaLabel: related.title }, ...rows.slice(0, FIRST_RELATED).map(item));
  const more = button("Show more", () => {
    const count = list.children.length;
    list.append(...rows.slice(count, count + MORE_RELATED).map((row, place) => item(row, count + place)));
    list.children[count].querySelector("a").focus();
    more.hidden = list.children.length === rows.length;
  });
  more.hidden = rows.length <= FIRST_RELATED;
  const count = rows.length > 1 ? ` (${DECIMALS[0].format(rows.length)})` : "";
  return [element("h4", {}, related.title + count, element("small", {}, related.measure)), list, more];
}
