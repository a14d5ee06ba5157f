// Draws spans. The bars go on a canvas, which is quick however many there are; the words are elements over it.

const [AXIS_PX, TITLE_PX, BAR_PX, CALLOUT_PX] = [36, 22, 22, 19];
const LEAST_LABELLED_PX = 44;
const LONGEST_CALLOUT = 30;
const NEAR_PX = 4;

class Painter {
  constructor(axis) {
    this.axis = axis;
    this.canvas = element("canvas");
    this.words = element("div", { className: "words" });
    this.nodes = [this.canvas, this.words];
  }

  end(span) {
    return this.spans.start_us[span] + this.spans.duration_us[span];
  }

  // A line is one level of a track. Its spans are those from `first` up to `stop`.
  lay(spans) {
    if (spans === this.spans) return;
    this.spans = spans;
    this.lines = [];
    this.length = Math.max(LEAST_RANGE_US, spans.length_us);
    spans.track.forEach((track, span) => {
      const startsTrack = !span || track !== spans.track[span - 1];
      if (startsTrack || spans.level[span] !== spans.level[span - 1]) this.lines.push({ first: span, track, startsTrack });
      this.lines.at(-1).stop = span + 1;
      this.length = Math.max(this.length, this.end(span));
    });
    let y = AXIS_PX;
    this.lines.forEach((line, place) => {
      line.y = y += line.startsTrack && line.track ? TITLE_PX : 0;
      // Most bars of a track's last line are too narrow for a name, so the longest are named beneath it.
      line.hasCallouts = this.lines[place + 1]?.startsTrack ?? true;
      y += BAR_PX + (line.hasCallouts ? CALLOUT_PX : 0);
    });
    this.height = y + 4;
  }

  paint(width, [from, to], chosen) {
    const ratio = devicePixelRatio;
    Object.assign(this.canvas, { width: width * ratio, height: this.height * ratio });
    this.canvas.style.cssText = `width: ${width}px; height: ${this.height}px`;
    this.context = this.canvas.getContext("2d");
    this.context.scale(ratio, ratio);
    this.context.font = "11px system-ui, sans-serif";
    this.width = width;
    this.x = (time) => ((time - from) / (to - from)) * width;
    this.callouts = [];
    const picked = new Set(chosen);
    const words = [...this.paintAxis(from, to), ...this.lines.flatMap((line) => this.paintLine(line, picked))];
    this.words.replaceChildren(...words);
    this.context.strokeStyle = themeColour("text");
    this.context.lineWidth = 2;
    for (const span of chosen) {
      const [left, right] = this.edges(span);
      if (right >= left) this.context.strokeRect(left, this.lineOf(span).y, Math.max(1, right - left), BAR_PX - 1);
    }
  }

  edges(span) {
    return [Math.max(0, this.x(this.spans.start_us[span])), Math.min(this.width, this.x(this.end(span)))];
  }

  word(className, text, left, top, more = "") {
    return element("span", { className, style: `left: ${left}px; top: ${top}px; ${more}` }, text);
  }

  paintAxis(from, to) {
    const [size, unit] = timeUnit(to);
    const rough = (to - from) / Math.max(2, this.width / 100);
    const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
    const digits = Math.max(0, -Math.floor(Math.log10(step / size) + 1e-9));
    const words = [this.word("axis", `${this.axis}, ${unit}`, 0, 0)];
    this.context.fillStyle = themeColour("line");
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const [x, text] = [this.x(tick * step), ((tick * step) / size).toFixed(digits)];
      this.context.fillRect(x, AXIS_PX / 2, 1, this.height);
      if (x + 7 * text.length + 4 < this.width) words.push(this.word("axis", text, x + 4, AXIS_PX / 2 - 1));
    }
    return words;
  }

  paintLine(line, picked) {
    const { colour, label } = this.spans;
    const words = line.startsTrack && line.track ? [this.word("track", line.track, 0, line.y - TITLE_PX + 4)] : [];
    const unnamed = [];
    for (let span = line.first; span < line.stop; span++) {
      const [left, right] = this.edges(span);
      if (right < left) continue;
      const width = right - left;
      this.context.fillStyle = colour[span];
      // Many kernels that are drawn wider than they are would make an idle device look busy.
      this.context.globalAlpha = this.spans.is_on_device[span] ? Math.min(1, Math.max(0.12, width / 0.6)) : 1;
      this.context.fillRect(left, line.y, Math.max(0.6, width > 4 ? width - 1 : width), BAR_PX - 1);
      this.context.globalAlpha = 1;
      const needed = width < LEAST_LABELLED_PX / 3 ? Infinity : this.context.measureText(label[span]).width + 8;
      if (width >= Math.min(needed, line.hasCallouts ? 3 * LEAST_LABELLED_PX : LEAST_LABELLED_PX)) {
        words.push(this.word("inside", label[span], left, line.y, `width: ${width}px; color: ${inkOn(colour[span])}`));
      } else if (line.hasCallouts && label[span]) unnamed.push({ span, left, width });
    }
    unnamed.sort((a, b) => picked.has(b.span) - picked.has(a.span) || b.width - a.width);
    return [...words, ...this.paintCallouts(line, unnamed.slice(0, 400))];
  }

  paintCallouts(line, bars) {
    const placed = [];
    this.context.fillStyle = themeColour("faint");
    for (const { span, left, width } of bars) {
      const text = shortened(this.spans.label[span]);
      const [x, room] = [left + Math.min(width / 2, 3), this.context.measureText(text).width + 6];
      const from = x + room > this.width ? x - room : x;
      if (from < 0 || placed.some((other) => from < other.to + 10 && other.from < from + room + 10)) continue;
      placed.push({ span, text, line, from, to: from + room });
      this.context.fillRect(x, line.y + BAR_PX - 1, 1, CALLOUT_PX - 4);
    }
    this.callouts.push(...placed);
    return placed.map(({ text, from }) => this.word("callout", text, from + 3, line.y + BAR_PX));
  }

  lineOf(span) {
    return this.lines.find((line) => span < line.stop);
  }

  // The span of a line that is nearest to a time, and how far it is from that.
  nearest(line, time) {
    let best = { span: -1, gap: Infinity };
    for (let span = line.first; span < line.stop; span++) {
      const gap = Math.max(0, this.spans.start_us[span] - time, time - this.end(span));
      if (gap <= best.gap) best = { span, gap };
    }
    return best;
  }

  // The span at a point, or -1.
  at({ x, y, time }) {
    const line = this.lines.findLast((each) => each.y <= y);
    if (!line) return -1;
    if (y > line.y + BAR_PX) {
      const isOn = (each) => each.line === line && y < line.y + BAR_PX + CALLOUT_PX && each.from <= x && x <= each.to;
      return this.callouts.find(isOn)?.span ?? -1;
    }
    const { span, gap } = this.nearest(line, time);
    return this.x(time + gap) - x <= NEAR_PX ? span : -1;
  }

  // Up and down stay within the range, and pass over lines that have nothing in it.
  neighbour(span, across, down, [from, to]) {
    const line = this.lineOf(span);
    if (across) return Math.max(line.first, Math.min(line.stop - 1, span + across));
    const time = Math.max(from, Math.min(to, this.spans.start_us[span]));
    for (let place = this.lines.indexOf(line) + down; this.lines[place]; place += down) {
      const other = this.nearest(this.lines[place], time).span;
      if (this.spans.start_us[other] <= to && this.end(other) >= from) return other;
    }
    return span;
  }
}

// A path loses its start, since its end tells layers apart. Anything else loses its end.
function shortened(name) {
  if (name.length <= LONGEST_CALLOUT) return name;
  return /^[^ (<]*[./][^ (<]*$/.test(name) ? `…${name.slice(1 - LONGEST_CALLOUT)}` : `${name.slice(0, LONGEST_CALLOUT - 1)}…`;
}

// A colour with an alpha is dim, and shows the page through it.
function inkOn(colour) {
  if (colour.length > 7) return "var(--faint)";
  const [red, green, blue] = [1, 3, 5].map((place) => parseInt(colour.slice(place, place + 2), 16));
  return 0.3 * red + 0.59 * green + 0.11 * blue > 130 ? "#11151a" : "#fff";
}
