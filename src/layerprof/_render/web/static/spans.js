// A timeline or a flame graph: its controls, its zoom and its selection. painter.js draws it.

const LEAST_DRAG_PX = 5;
const LEAST_RANGE_US = 0.01;

class Spans {
  constructor(holder) {
    this.holder = holder;
    this.built = piece(holder.dataset.piece).then((data) => this.build(data));
  }

  build(data) {
    this.data = data;
    this.choices = ["rank", "phase"].map((key) => this.choice(key));
    const moves = [
      ["+", "Zoom in", () => this.scale(0.5)],
      ["−", "Zoom out", () => this.scale(2)],
      ["←", "Move left", () => this.pan(-0.5)],
      ["→", "Move right", () => this.pan(0.5)],
      ["Reset", "Reset the zoom", () => this.zoom(null)],
    ];
    const buttons = moves.map(([text, title, move]) => button(text, move, { title, ariaLabel: title }));
    this.caption = element("span", { className: "gap" });
    this.readout = element("p", { className: "readout", ariaLive: "polite" });
    this.tip = element("div", { className: "tip", hidden: true });
    this.band = element("div", { className: "band", hidden: true });
    // It lies on the selected bar, so that this can be scrolled into view.
    this.marker = element("div", { className: "marker" });
    this.painter = new Painter(data.axis);
    this.stage = element("div", { className: "stage", tabIndex: 0, role: "application" }, ...this.painter.nodes, this.band, this.marker, this.tip);
    this.stage.ariaLabel = this.holder.parentElement.ariaLabel;
    this.stage.ariaDescription = "The arrow keys move between bars, Enter selects one, and plus and minus zoom.";
    const tools = element("div", { className: "tools" }, ...this.choices, this.caption, element("span", { className: "moves" }, ...buttons));
    this.holder.append(tools, this.stage, this.readout);
    this.listen();
  }

  choice(key) {
    const values = [...new Set(this.data.views.map((each) => each[key]))].sort((a, b) => (key === "rank" ? a - b : 0));
    const options = values.map((value) => new Option(key === "rank" ? `Rank ${value}` : `${value ?? "other"} step`, value));
    const onchange = () => view.set({ [key]: select.value, ...(key === "phase" ? { zoom: "" } : {}) });
    const select = element("select", { ariaLabel: key === "rank" ? "Rank" : "Phase", hidden: values.length < 2, onchange }, ...options);
    return select;
  }

  // The views, those that are most like what the URL asks for first.
  candidates() {
    const fit = (each) => 2 * (String(each.rank) === view.get("rank")) + (String(each.phase) === view.get("phase"));
    return this.data.views.toSorted((a, b) => fit(b) - fit(a));
  }

  async update(cause) {
    await this.built;
    const { selection } = view;
    let [shown] = this.candidates();
    if (selection && cause.reveals && this.data.zooms) {
      const own = places.filter((place) => place.page === view.page && place.table === selection.table);
      await load(own);
      const has = (each) => own.some((place) => place.rank === each.rank && place.phase === each.phase && place.values.includes(selection.row));
      const other = this.candidates().find(has) ?? shown;
      if (other !== shown) view.amend({ rank: other.rank, phase: other.phase });
      shown = other;
    }
    const spans = await piece(shown.piece);
    if (spans !== this.spans) this.cursor = -1;
    this.spans = spans;
    this.painter.lay(spans);
    this.choices[0].value = shown.rank;
    this.choices[1].value = shown.phase;
    this.caption.textContent = spans.caption;
    const rows = selection ? (spans.rows[selection.table] ?? []) : [];
    this.chosen = rows.flatMap((row, span) => (row === selection.row ? [span] : []));
    // A device's work may run long after its launch, and it is what took the time.
    const onDevice = this.chosen.filter((span) => spans.is_on_device[span]);
    const main = onDevice.length ? onDevice : this.chosen;
    if (main.length && cause.reveals && this.data.zooms) this.frame(main);
    if (main.length && (cause.reveals || !this.chosen.includes(this.cursor))) this.cursor = main.includes(this.cursor) ? this.cursor : main[0];
    if (main.length) this.marker.style.top = `${this.painter.lineOf(this.cursor).y}px`;
    const [from, to] = view.get("zoom").split(",").map(Number);
    this.range = this.within(to > from ? [from, to] : null);
    this.paint();
  }

  paint() {
    const cursor = this.stage.matches(":focus-visible") && this.cursor >= 0 ? [this.cursor] : [];
    this.painter.paint(this.stage.clientWidth, this.range, [...this.chosen, ...cursor]);
  }

  within(range) {
    const whole = this.painter.length;
    if (!range) return [0, whole];
    const length = Math.min(whole, Math.max(LEAST_RANGE_US, range[1] - range[0]));
    const from = Math.max(0, Math.min(range[0], whole - length));
    return [from, from + length];
  }

  // `move` is as in the view. With none, the zoom follows from a move that is in the history already.
  zoom(range, move = true) {
    this.range = this.within(range);
    const isWhole = this.range[1] - this.range[0] >= this.painter.length;
    view.amend({ zoom: isWhole ? "" : this.range.map((each) => +each.toFixed(3)).join(",") }, move);
    this.paint();
  }

  // The spans, with a little on either side.
  frame(spans) {
    const from = spans.reduce((least, span) => Math.min(least, this.spans.start_us[span]), Infinity);
    const to = spans.reduce((most, span) => Math.max(most, this.painter.end(span)), 0);
    this.zoom([from - (to - from) / 4, to + (to - from) / 4], null);
  }

  scale(factor, around) {
    const isWheel = around !== undefined;
    const [from, to] = this.range;
    const middle = this.cursor < 0 ? NaN : (this.spans.start_us[this.cursor] + this.painter.end(this.cursor)) / 2;
    around ??= middle > from && middle < to ? middle : (from + to) / 2;
    this.zoom(this.range.map((each) => around + (each - around) * factor), isWheel ? "wheel" : true);
  }

  pan(share, move) {
    this.zoom(this.range.map((each) => each + share * (this.range[1] - this.range[0])), move);
  }

  point(event) {
    const box = this.stage.getBoundingClientRect();
    const x = Math.max(0, Math.min(box.width, event.clientX - box.left));
    return { x, y: event.clientY - box.top, time: this.range[0] + (x / box.width) * (this.range[1] - this.range[0]) };
  }

  listen() {
    const { stage } = this;
    stage.onpointerdown = (event) => {
      this.dragged = false;
      this.pressed = event.pointerType === "mouse" && event.button === 0 ? this.point(event) : null;
      if (this.pressed) stage.setPointerCapture(event.pointerId);
    };
    stage.onpointermove = (event) => this.onMove(this.point(event));
    stage.onpointerup = (event) => {
      if (this.dragged) this.zoom([this.pressed.time, this.point(event).time].sort((a, b) => a - b));
      this.pressed = null;
      this.band.hidden = true;
    };
    stage.onpointerleave = () => (this.tip.hidden = true);
    stage.onclick = (event) => {
      clearTimeout(this.click);
      const span = this.dragged || event.detail > 1 ? -1 : this.painter.at(this.point(event));
      if (span >= 0) this.click = setTimeout(() => this.select(span), DOUBLE_CLICK_MS);
    };
    stage.ondblclick = () => this.zoom(null);
    stage.onkeydown = (event) => this.onKey(event);
    stage.onblur = () => (this.readout.textContent = "");
    stage.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
  }

  onMove(point) {
    this.dragged ||= this.pressed && Math.abs(point.x - this.pressed.x) > LEAST_DRAG_PX;
    if (this.dragged && this.pressed) {
      this.band.hidden = false;
      this.band.style.cssText = `left: ${Math.min(point.x, this.pressed.x)}px; width: ${Math.abs(point.x - this.pressed.x)}px`;
    }
    const span = this.pressed ? -1 : this.painter.at(point);
    this.tip.hidden = span < 0;
    if (span < 0) return;
    this.tip.textContent = this.words(span).join("\n");
    const left = Math.max(0, Math.min(point.x + 12, this.stage.clientWidth - this.tip.offsetWidth));
    this.tip.style.cssText = `left: ${left}px; top: ${point.y + 16}px`;
  }

  // The plain wheel scrolls the page. A pinch on a touchpad comes as the wheel with Ctrl.
  onWheel(event) {
    if (event.ctrlKey) this.scale(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), this.point(event).time);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.stage.clientWidth, "wheel");
    else return;
    event.preventDefault();
  }

  onKey(event) {
    const steps = { ArrowRight: [1, 0], ArrowLeft: [-1, 0], ArrowDown: [0, 1], ArrowUp: [0, -1] };
    const zooms = { "+": 0.5, "=": 0.5, "-": 2 };
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in zooms) this.scale(zooms[event.key]);
    else if (event.key === "Enter" && this.cursor >= 0) this.select(this.cursor);
    else if (event.key in steps) this.moveTo(this.isSeen(this.cursor) ? this.painter.neighbour(this.cursor, ...steps[event.key], this.range) : this.firstSeen());
    else return;
    event.preventDefault();
  }

  moveTo(span) {
    this.cursor = span;
    this.readout.textContent = this.words(span).join(" · ");
    const [start, half] = [this.spans.start_us[span], (this.range[1] - this.range[0]) / 2];
    this.zoom(this.isSeen(span) ? this.range : [start - half, start + half], "keys");
  }

  isSeen(span) {
    return span >= 0 && this.spans.start_us[span] <= this.range[1] && this.painter.end(span) >= this.range[0];
  }

  firstSeen() {
    return Math.max(0, this.spans.start_us.findIndex((_, span) => this.isSeen(span)));
  }

  words(span) {
    const { name, detail, duration_us, track } = this.spans;
    return [name[span], durationText(duration_us[span]), detail[span], track[span]].filter(Boolean);
  }

  select(span) {
    const table = this.spans.opens[span];
    const row = this.spans.rows[table]?.[span] ?? null;
    this.cursor = span;
    if (!this.stage.offsetWidth) return;
    // A span with no row of its own, such as a phase, is zoomed in on.
    if (row === null) return this.zoom([this.spans.start_us[span], this.painter.end(span)]);
    view.select(table, row, this.stage, { reveals: !this.data.zooms });
  }
}
