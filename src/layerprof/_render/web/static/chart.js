// A chart. Its traces and layout come from Python; only the theme and the fit to the screen are added here.

const plotly = once(async () => {
  const script = element("script", { src: await unpackedScript(LIBRARIES.plotly) });
  await new Promise((loaded) => {
    script.onload = loaded;
    document.head.append(script);
  });
  return window.Plotly;
});

class Chart {
  static async create(holder, onPick) {
    const chart = new Chart();
    chart.holder = holder;
    chart.data = JSON.parse(await unpack(holder.dataset.packed));
    await chart.draw();
    holder.on("plotly_click", ({ points: [point] }) => {
      const row = point?.customdata;
      // In a tree a click on a branch zooms, so only a leaf leaves the chart for its row.
      const isBranch = point?.data.type === "icicle" && point.data.parents.includes(point.id);
      if (chart.data.finds && Number.isInteger(row)) onPick(chart.data.finds, row, isBranch);
    });
    new ResizeObserver(() => holder.offsetWidth && holder.offsetWidth !== chart.width && chart.draw()).observe(holder);
    return chart;
  }

  async draw() {
    const Plotly = await plotly();
    const style = getComputedStyle(document.documentElement);
    const [text, faint, line, card] = ["text", "faint", "line", "card"].map((name) => style.getPropertyValue(`--${name}`).trim());
    const axis = { gridcolor: line, zerolinecolor: line, linecolor: line, automargin: true, title: { standoff: 8 } };
    const template = {
      data: { bar: [{ error_x: { color: faint }, error_y: { color: faint } }], icicle: [{ marker: { line: { color: card } } }] },
      layout: {
        font: { family: "system-ui, sans-serif", size: 12, color: text },
        paper_bgcolor: "rgba(0,0,0,0)",
        plot_bgcolor: "rgba(0,0,0,0)",
        margin: { l: 10, r: 10, t: 10, b: 10 },
        legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
        hoverlabel: { align: "left", bgcolor: card, bordercolor: faint, font: { color: text } },
        modebar: { bgcolor: card, color: faint, activecolor: text },
        shapedefaults: { line: { color: faint } },
        xaxis: axis,
        yaxis: axis,
      },
    };
    this.width = this.holder.offsetWidth || this.width;
    const layout = { ...structuredClone(this.data.layout), template, width: this.width };
    // On a phone, long labels and a legend of many lines would leave no room for the marks.
    if (this.width < 500 && layout.meta?.shortLabels) layout.yaxis.ticktext = layout.meta.shortLabels;
    if (this.width < 500 && this.data.traces.length > 1) layout.height += 20 * this.data.traces.length;
    const config = { displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]] };
    if (layout.xaxis?.fixedrange || !layout.xaxis) config.displayModeBar = false;
    await Plotly.react(this.holder, this.data.traces, layout, config);
  }
}
