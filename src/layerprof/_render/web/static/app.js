// Navigation, the theme and the keyboard. The page and its searches are kept in the URL.

const sections = new Map([...document.querySelectorAll("section")].map((section) => [section.dataset.page, section]));
const details = document.getElementById("details");
const grids = new Map();
const charts = new Map();
let state = new URLSearchParams();

function remember(method) {
  // In a notebook's frame there is no URL to keep it in.
  if (location.protocol !== "about:") history[method](null, "", `#${state}`);
}

function searchKey(place) {
  return place ? `search${place + 1}` : "search";
}

async function showGrid(holder, place) {
  const key = searchKey(place);
  const onSearch = (text) => {
    text ? state.set(key, text) : state.delete(key);
    remember("replaceState");
  };
  if (!grids.has(holder)) grids.set(holder, Grid.create(holder, state.get(key) ?? "", onSearch));
  const grid = await grids.get(holder);
  grid.search(state.get(key) ?? "");
  return grid;
}

async function show() {
  const current = sections.get(state.get("page")) ?? sections.values().next().value;
  state.set("page", current.dataset.page);
  delete document.body.dataset.ready;
  details.hidden = true;
  for (const section of sections.values()) section.hidden = section !== current;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.page === current.dataset.page ? "page" : null;
    if (link.ariaCurrent) link.parentElement.scrollLeft = link.offsetLeft - 60;
  }
  // Tables first: they are usable while the larger charting library is still unpacking.
  const shown = await Promise.all([...current.querySelectorAll(".grid")].map(showGrid));
  for (const holder of current.querySelectorAll(".chart")) {
    if (!charts.has(holder)) charts.set(holder, Chart.create(holder, pick));
    await charts.get(holder);
  }
  if (!current.hidden) document.body.dataset.ready = current.dataset.page;
  return shown;
}

function go(page) {
  const samePage = page === state.get("page");
  state = new URLSearchParams({ page });
  remember(samePage ? "replaceState" : "pushState");
  return show();
}

async function pick(page, row, stay) {
  if (!sections.has(page)) return;
  if (stay) return (await grids.get(sections.get(page).querySelector(".grid"))).choose(row);
  (await go(page))[0].find(row);
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  document.getElementById("theme").textContent = dark ? "Light theme" : "Dark theme";
  for (const chart of charts.values()) chart.then((each) => each.draw());
}

function fromUrl() {
  state = new URLSearchParams(location.hash.slice(1));
  show();
}

for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(link.dataset.page);
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    details.hidden = true;
    for (const open of document.querySelectorAll("details[open]")) open.open = false;
  } else if (event.key === "/" && event.target.type !== "search") {
    event.preventDefault();
    sections.get(state.get("page")).querySelector("input[type=search]")?.focus();
  }
});
document.addEventListener("click", (event) => {
  for (const open of document.querySelectorAll("details[open]")) open.open = open.contains(event.target);
});
details.querySelector("button").onclick = () => (details.hidden = true);
document.getElementById("theme").onclick = () => setTheme(!document.documentElement.classList.contains("dark"));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
window.addEventListener("hashchange", fromUrl);
setTheme(prefersDark.matches);
fromUrl();
