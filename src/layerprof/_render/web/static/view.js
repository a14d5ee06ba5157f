// The view is the URL's fragment, and all else is drawn from it. Its keys:
//   page, select (TABLE:ROW), rank, and from (the view of a site's index that led here), which hold on every page;
//   search, filter, sort, columns and start, for a page's first table, and search2 and so on for the others;
//   phase and zoom, for spans;
//   hide and range, for a page's first chart, and hide2 and so on for the others.
// Each move of the reader's is an entry in the history, which also keeps how far they had scrolled.

const SHARED_KEYS = ["select", "rank", "from"];
const sections = new Map([...document.querySelectorAll("section")].map((section) => [section.dataset.page, section]));

const view = {
  keys: new URLSearchParams(),
  // How each page was left, for when its tab is chosen again.
  left: new Map(),
  lastMove: null,
  onChange: () => {},

  get(key) {
    return this.keys.get(key) ?? "";
  },

  get page() {
    return sections.has(this.get("page")) ? this.get("page") : sections.keys().next().value;
  },

  get selection() {
    return parseSelection(this.get("select"));
  },

  get fragment() {
    return String(this.keys).replaceAll("%3A", ":").replaceAll("%2C", ",");
  },

  read() {
    this.keys = new URLSearchParams(location.hash.slice(1));
    this.keys.set("page", this.page);
    this.lastMove = null;
  },

  // Changes the URL without drawing. An empty value takes its key away, and a list repeats it.
  // A `move` is the reader's. Moves of one name in a row, such as the letters of a search, are one entry.
  amend(changes, move = null) {
    const before = location.hash;
    for (const [key, value] of Object.entries(changes)) {
      this.keys.delete(key);
      for (const each of [value].flat()) if (each !== "" && each !== null) this.keys.append(key, each);
    }
    this.left.set(this.page, String(this.keys));
    const isNew = move && before !== `#${this.fragment}` && (move === true || move !== this.lastMove);
    if (isNew) this.keepScroll();
    if (move) this.lastMove = move;
    writeHistory(isNew ? "pushState" : "replaceState", isNew ? null : history.state, `#${this.fragment}`);
  },

  keepScroll() {
    const scrollers = [...document.querySelectorAll("section:not([hidden]) .scroller")];
    writeHistory("replaceState", { top: scrollY, tables: scrollers.map((each) => [each.scrollLeft, each.scrollTop]) }, location.href);
  },

  set(changes, cause = {}) {
    this.amend(changes, cause.move ?? true);
    return this.onChange(cause);
  },

  go(page, changes = {}, cause = {}) {
    if (page !== this.page) {
      this.left.set(this.page, String(this.keys));
      const shared = Object.fromEntries(SHARED_KEYS.map((key) => [key, this.get(key)]));
      this.keys = new URLSearchParams(this.left.get(page) ?? { page });
      changes = { ...shared, ...changes };
    }
    return this.set(changes, cause);
  },

  // `opener` gets the focus back when the panel closes.
  select(table, row, opener, cause = {}) {
    return this.set({ select: `${table}:${row}` }, { opener, ...cause });
  },
};

// A notebook's frame has no URL to keep a view in, and a browser may refuse many changes in a row.
function writeHistory(method, state, address) {
  try {
    if (location.protocol !== "about:") history[method](state, "", address);
  } catch {}
}

function parseSelection(text) {
  const [, table, row] = /^(.+):(\d+)$/.exec(text) ?? [];
  return tables.has(table) && +row < tables.get(table).rows ? { table: tables.get(table).selects, row: +row } : null;
}

function selectionLink(table, row, ...children) {
  return element("a", { href: `#page=${tables.get(table).page}&select=${table}:${row}` }, ...children);
}

// app.js keeps the index's view in it, so that "All profiles" can return to that.
function siteLink(address, ...children) {
  return element("a", { href: address, className: "profile" }, ...children);
}
