// The view is the URL's fragment, and all else is drawn from it. Its keys:
//   page, select (TABLE:ROW), rank, and from (the view of a site's index that led here), which hold on every page;
//   search, filter, sort, columns and start, for a page's first table, and search2 and so on for the others;
//   phase and zoom, for spans.

const SHARED_KEYS = ["select", "rank", "from"];
const sections = new Map([...document.querySelectorAll("section")].map((section) => [section.dataset.page, section]));

const view = {
  keys: new URLSearchParams(),
  // How each page was left, for when its tab is chosen again.
  left: new Map(),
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
  },

  // Changes the URL without drawing. An empty value takes its key away, and a list repeats it.
  amend(changes, method = "replaceState") {
    for (const [key, value] of Object.entries(changes)) {
      this.keys.delete(key);
      for (const each of [value].flat()) if (each !== "" && each !== null) this.keys.append(key, each);
    }
    this.left.set(this.page, String(this.keys));
    // A notebook's frame has no URL to keep it in, and a browser may refuse many changes in a row.
    try {
      if (location.protocol !== "about:") history[method](null, "", `#${this.fragment}`);
    } catch {}
  },

  set(changes, cause = {}) {
    this.amend(changes, cause.isStep ? "pushState" : "replaceState");
    return this.onChange(cause);
  },

  go(page, changes = {}, cause = {}) {
    const before = this.fragment;
    if (page !== this.page) {
      this.left.set(this.page, String(this.keys));
      const shared = Object.fromEntries(SHARED_KEYS.map((key) => [key, this.get(key)]));
      this.keys = new URLSearchParams(this.left.get(page) ?? { page });
      changes = { ...shared, ...changes };
    }
    const isSame = before === this.fragment && Object.entries(changes).every(([key, value]) => this.get(key) === value);
    return this.set(changes, { ...cause, isStep: !isSame });
  },

  // `opener` gets the focus back when the panel closes.
  select(table, row, opener, cause = {}) {
    return this.set({ select: `${table}:${row}` }, { opener, ...cause });
  },
};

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
