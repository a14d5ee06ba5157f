// A chart with two axes. Its traces and layout come from Python; the theme, the selection and the keys are added here.

// A click waits this long, since it may be the first half of the double click that resets the zoom.
const DOUBLE_CLICK_MS = 300;
const isTouched = matchMedia("(pointer: coarse)");

const plotly = once(async () => {
  const script = element("script", { src: URL.createObjectURL(await unzipped(PLOTLY).blob()) });
  await new Promise((loaded) => {
    script.onload = loaded;
    document.head.append(script);
  });
  return window.Plotly;
});

class Chart {
  constructor(holder, place) {
    this.holder = holder;
    this.key = (name) => (place ? `${name}${place + 1}` : name);
    this.readout = holder.parentElement.querySelector(".readout");
    this.switches = [...holder.parentElement.querySelectorAll(".legend button")];
    this.switches.forEach((each, place) => {
      each.onclick = () => {
        const hidden = this.hidden().flatMap((isHidden, other) => (isHidden !== (other === place) ? [other] : []));
        view.set({ [this.key("hide")]: hidden.join(",") });
      };
    });
    this.built = Promise.all([piece(holder.dataset.piece), plotly()]).then(([data]) => this.build(data));
  }

  hidden() {
    const listed = view.get(this.key("hide")).split(",");
    return this.switches.map((_, place) => listed.includes(String(place)));
  }

  // Each axis that is zoomed has its two ends in the view, as in `x,0,10`.
  ranges() {
    const stated = view.keys.getAll(this.key("range")).map((each) => each.split(","));
    return stated.filter(([axis, from, to]) => /^[xy]$/.test(axis) && Number.isFinite(from - to)).map(([axis, ...ends]) => [`${axis}axis`, ends.map(Number)]);
  }

  onZoom(changes) {
    if (!Object.keys(changes).some((key) => /^[xy]axis/.test(key))) return;
    const isMoved = (axis) => `${axis}axis.range[0]` in changes || `${axis}axis.range[1]` in changes || this.ranges().some(([name]) => name[0] === axis);
    const ends = (axis) => this.holder.layout[`${axis}axis`].range.map((end) => +end.toPrecision(7));
    view.set({ [this.key("range")]: ["x", "y"].filter(isMoved).map((axis) => [axis, ...ends(axis)].join(",")) });
  }

  build(data) {
    this.data = data;
    const marks = data.traces.flatMap((trace, curveNumber) => {
      return (trace.customdata ?? []).map((row, pointNumber) => {
        return { row, curveNumber, pointNumber, x: trace.x[pointNumber], y: trace.y[pointNumber] };
      });
    });
    this.marks = tables.has(data.selects) ? marks.sort((a, b) => a.x - b.x || a.y - b.y) : [];
    this.cursor = -1;
    this.holder.role = "img";
    this.holder.ariaLabel = this.holder.parentElement.ariaLabel;
    if (!this.marks.length) return;
    this.holder.role = "application";
    this.holder.tabIndex = 0;
    this.holder.ariaDescription = "The arrow keys move between marks, and Enter selects one.";
    this.holder.onkeydown = (event) => this.onKey(event);
    this.holder.onblur = () => {
      this.readout.textContent = "";
      Plotly.Fx.unhover(this.holder);
    };
  }

  async update() {
    await this.built;
    const { selection } = view;
    const chosen = selection?.table === this.data.selects && this.marks.findLast((mark) => mark.row === selection.row);
    const [hidden, ranges] = [this.hidden(), this.ranges()];
    this.switches.forEach((each, place) => (each.ariaPressed = String(!hidden[place])));
    const asked = JSON.stringify([this.holder.offsetWidth, themeColour("text"), chosen, hidden, ranges]);
    if (asked === this.asked || !this.holder.offsetWidth) return;
    const isFirst = !this.asked;
    this.asked = asked;
    if (chosen) this.cursor = this.marks.indexOf(chosen);
    const ring = { symbol: "circle-open", size: 18, color: themeColour("text"), line: { width: 2 } };
    const traces = [
      ...this.data.traces.map((trace, place) => ({ ...trace, visible: !hidden[place] })),
      { mode: "markers", x: chosen ? [chosen.x] : [], y: chosen ? [chosen.y] : [], marker: ring, hoverinfo: "skip", cliponaxis: false },
    ];
    // On a touch screen a drag must scroll the page.
    const fit = { width: this.holder.offsetWidth, showlegend: false, dragmode: isTouched.matches ? false : "zoom" };
    const layout = { ...structuredClone(this.data.layout), template: chartTheme(), ...fit };
    for (const [axis, range] of ranges) layout[axis] = { ...layout[axis], range, autorange: false };
    const zooms = !layout.xaxis.fixedrange && !isTouched.matches;
    const modeBarButtons = [["zoom2d", "pan2d", { name: "Reset", icon: Plotly.Icons.home, click: () => this.reset() }]];
    const config = { displaylogo: false, showTips: false, modeBarButtons, displayModeBar: zooms && "hover", doubleClickDelay: DOUBLE_CLICK_MS, doubleClick: false };
    await Plotly.react(this.holder, traces, layout, config);
    if (!isFirst) return;
    this.holder.on("plotly_relayout", (changes) => this.onZoom(changes));
    this.holder.on("plotly_doubleclick", () => this.reset());
    if (this.marks.length) this.listen();
  }

  reset() {
    view.set({ [this.key("range")]: "" });
  }

  listen() {
    this.holder.on("plotly_click", ({ points: [point] }) => {
      if (performance.now() - this.doubled < DOUBLE_CLICK_MS || !Number.isInteger(point?.customdata)) return;
      clearTimeout(this.click);
      this.click = setTimeout(() => this.select(point.customdata), DOUBLE_CLICK_MS);
    });
    this.holder.on("plotly_doubleclick", () => {
      clearTimeout(this.click);
      this.doubled = performance.now();
    });
    // Plotly takes a tap as a hover or a click, and the mouse events that follow it as a double click.
    let tapped;
    for (const name of ["plotly_hover", "plotly_click"]) this.holder.on(name, ({ points }) => (tapped = points[0]?.customdata));
    this.holder.addEventListener("pointerdown", () => (tapped = null), true);
    this.holder.addEventListener("pointerup", (event) => {
      if (event.pointerType === "touch") setTimeout(() => Number.isInteger(tapped) && this.select(tapped), DOUBLE_CLICK_MS);
    });
  }

  select(row) {
    if (this.holder.offsetWidth) view.select(this.data.selects, row, this.holder, { reveals: true });
  }

  onKey(event) {
    const last = this.marks.length - 1;
    const steps = { ArrowRight: 1, ArrowLeft: -1, ArrowUp: 1, ArrowDown: -1, PageDown: 20, PageUp: -20, End: last + 1, Home: -last };
    if (event.target !== this.holder || !(event.key in steps || (event.key === "Enter" && this.cursor >= 0))) return;
    event.preventDefault();
    if (event.key === "Enter") return this.select(this.marks[this.cursor].row);
    this.cursor = Math.max(0, Math.min(last, this.cursor + steps[event.key]));
    const { curveNumber, pointNumber } = this.marks[this.cursor];
    Plotly.Fx.hover(this.holder, [{ curveNumber, pointNumber }]);
    const text = this.data.traces[curveNumber].hovertext[pointNumber].replaceAll("<br>", " · ").replace(/<\/?b>/g, "");
    this.readout.textContent = text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
  }
}

function chartTheme() {
  const [text, faint, line, card] = ["text", "faint", "line", "card"].map(themeColour);
  const axis = { gridcolor: line, zerolinecolor: faint, linecolor: line, automargin: true, title: { standoff: 8, font: { size: 12 } } };
  return {
    data: { bar: [{ error_y: { color: faint } }] },
    layout: {
      font: { family: "system-ui, sans-serif", size: 12, color: text },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 10, r: 10, t: 10, b: 10 },
      hoverlabel: { align: "left", bgcolor: card, bordercolor: faint, font: { color: text } },
      modebar: { bgcolor: card, color: faint, activecolor: text },
      xaxis: axis,
      yaxis: axis,
    },
  };
}
