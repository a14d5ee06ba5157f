// Draws the view whenever it changes, and takes the links, the keys and the theme.

const SCROLL_SETTLES_MS = 200;
const widgets = new Map();
let shownPage = null;
let drawing = Promise.resolve();
let waiting = 0;

function widgetsOf(section) {
  if (!widgets.has(section)) {
    const all = (selector, Kind) => [...section.querySelectorAll(selector)].map((holder, place) => new Kind(holder, place));
    widgets.set(section, { charts: all(".chart", Chart), spans: all(".spans", Spans), grids: all(".grid", Grid) });
  }
  return widgets.get(section);
}

// A cause says why the view changed:
//   opener: the user selected something there, so the focus enters the panel;
//   reveals: nothing may hide the selection;  showsRow: the window scrolls to it;
//   isArrival: the page has just been opened;  scroll: where the reader was, on coming back to it;
//   move: a name for changes that are one entry in the history if they come in a row.
view.onChange = (cause) => {
  delete document.body.dataset.ready;
  waiting += 1;
  drawing = drawing.then(() => draw(cause)).catch(reportError);
  // Charts come last, and hold nothing up: a table is usable while their library is still unpacking.
  drawing
    .then(() => Promise.all(widgetsOf(sections.get(view.page)).charts.map((chart) => chart.update())))
    .finally(() => --waiting || (document.body.dataset.ready = view.page));
  return drawing;
};

async function draw(cause) {
  const section = sections.get(view.page);
  if (view.page !== shownPage) {
    cause = { ...cause, isArrival: true };
    showPage(section);
  }
  const isFirst = !widgets.has(section);
  const { spans, grids } = widgetsOf(section);
  await panel.update();
  await Promise.all([...spans, ...grids].map((widget) => widget.update(cause)));
  showLinks(section);
  if (cause.opener) {
    if (!panel.node.contains(cause.opener) && cause.opener.isConnected) panel.opener = cause.opener;
    panel.node.focus({ preventScroll: true });
  }
  if (cause.scroll) restoreScroll(section, cause.scroll);
  else showSelection(section, cause);
  if (isFirst) setTimeout(() => prepareSearches(grids), 100);
}

// On a narrow screen the panel lies over the lower half, and must not cover what was selected.
function showSelection(section, cause) {
  const { spans, grids } = widgetsOf(section);
  const bar = spans.find((each) => each.chosen?.length && (cause.showsRow || cause.opener === each.stage))?.marker;
  const row = cause.showsRow && grids.find((grid) => grid.chosen)?.chosen;
  const chart = cause.showsRow && cause.isArrival && section.querySelector(".chart.leads");
  const seen = chart || row || bar || (cause.showsRow ? spans[0]?.stage : cause.opener);
  if (seen?.isConnected) seen.scrollIntoView({ block: seen === row && seen !== cause.opener ? "center" : "nearest" });
}

function restoreScroll(section, { top, tables }) {
  section.querySelectorAll(".scroller").forEach((each, place) => each.scrollTo(...(tables[place] ?? [0, 0])));
  scrollTo(0, top);
}

async function prepareSearches(grids) {
  while (waiting) await new Promise((next) => setTimeout(next, 50));
  for (const grid of grids) await grid.prepareSearch();
}

function showPage(section) {
  shownPage = view.page;
  for (const each of sections.values()) each.hidden = each !== section;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.page === view.page ? "page" : null;
    if (link.ariaCurrent) link.parentElement.scrollLeft = link.offsetLeft - 60;
  }
  scrollTo(0, 0);
}

function showLinks(section) {
  for (const link of section.querySelectorAll(".bars a")) {
    link.closest("li").classList.toggle("chosen", link.hash.endsWith(`select=${view.get("select")}`));
  }
  for (const link of document.querySelectorAll("a.profile")) {
    link.hash = new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(link.hash.slice(1))), from: view.fragment });
  }
  const back = document.querySelector(".back");
  if (back) back.href = `index.html#${view.get("from")}`;
}

// A link to a row stays on this page if that has the row's table. One that names its page goes there.
function follow(link) {
  const { page, ...changes } = Object.fromEntries(new URLSearchParams(link.getAttribute("href").slice(1)));
  const selection = parseSelection(changes.select ?? "");
  if (!selection) return view.go(page, changes).then(() => link.offsetParent || sections.get(page).querySelector("h2").focus());
  const isHere = places.some((place) => place.page === view.page && place.table === selection.table && !place.values);
  const stays = isHere && !link.dataset.page;
  return view.go(stays ? view.page : page, changes, { opener: link, reveals: true, showsRow: !stays || !link.closest(".bars") });
}

function onClick(event) {
  for (const open of document.querySelectorAll("details[open]")) open.open = open.contains(event.target);
  const link = event.target.closest("a[href^='#']");
  if (!link || event.defaultPrevented || opensElsewhere(event)) return;
  event.preventDefault();
  // The first click of two may have moved another link under the pointer.
  if (event.detail < 2) follow(link);
}

function onKey(event) {
  const open = document.querySelector("details[open]");
  if (event.key === "Escape" && (open || view.selection)) {
    // Or the browser would clear the search as well.
    event.preventDefault();
    if (!open) return panel.close();
    open.open = false;
    open.querySelector("summary").focus();
  } else if (event.key === "/" && event.target.type !== "search" && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    sections.get(view.page).querySelector("input[type=search]")?.focus();
  }
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const themeButton = document.getElementById("theme");

function isDark() {
  const { theme } = document.documentElement.dataset;
  return theme ? theme === "dark" : prefersDark.matches;
}

function showTheme() {
  document.documentElement.classList.toggle("dark", isDark());
  themeButton.textContent = isDark() ? "Light theme" : "Dark theme";
}

themeButton.onclick = () => {
  document.documentElement.dataset.theme = isDark() ? "light" : "dark";
  try {
    localStorage.setItem("layerprof-theme", document.documentElement.dataset.theme);
  } catch {}
  showTheme();
  view.onChange({});
};

function fromUrl() {
  view.read();
  view.onChange({ isArrival: true, showsRow: view.selection !== null, scroll: history.state });
}

showTheme();
drawing = readContents();
drawing.then(() => {
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKey);
  history.scrollRestoration = "manual";
  addEventListener("popstate", fromUrl);
  // For a reload, for Forward, and for a link to another file.
  let settling;
  const onScroll = () => {
    clearTimeout(settling);
    settling = setTimeout(() => waiting || view.keepScroll(), SCROLL_SETTLES_MS);
  };
  document.addEventListener("scroll", onScroll, true);
  addEventListener("beforeunload", () => view.keepScroll());
  prefersDark.onchange = () => {
    showTheme();
    view.onChange({});
  };
  let width = document.documentElement.clientWidth;
  addEventListener("resize", () => width !== (width = document.documentElement.clientWidth) && view.onChange({}));
  fromUrl();
});
