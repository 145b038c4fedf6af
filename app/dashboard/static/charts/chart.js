// One chart. plotly.js gets numbers alone, since it would read names as markup: the legend is ours.

import { ApiError } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { linearAxis, logAxis } from "./axes.js";

let loading;

/** Only pages with a chart pay for plotly.js. */
export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = h("script", { src: "static/plotly.min.js" });
    script.onload = resolve;
    script.onerror = () => {
      loading = null;
      reject(new ApiError(0, "The service does not answer."));
    };
    document.head.append(script);
  });
  return loading;
}

const CONFIG = { displayModeBar: false, showTips: false, responsive: true, doubleClick: false };
const cssValue = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/**
 * A series is {label, colour, style, x, y}. `colour` names a CSS variable. `style` is "line",
 * "faint", "dots", "dashed", or "marks": steps without a value, drawn as `symbol` in a `lane`.
 */
export class Chart {
  #plot = h("div.plot", { role: "img", "data-note": "Loading…" });
  #legend = h("ul.legend");
  #remark = h("span.muted");
  #usualRemark = "";
  #series = [];
  #onZoom;

  constructor(title, wide, onZoom) {
    this.#onZoom = onZoom;
    this.#plot.ariaLabel = `${title} by step`;
    const head = h("div.row.apart", h("h2", title), this.#remark);
    this.element = h(`section.card.chart${wide ? ".wide" : ""}`, head, this.#legend, this.#plot);
    this.element.ariaLabel = title;
  }

  async draw(series, { log, values, range, remark }) {
    const isFirst = !this.#plot.on;
    this.#series = series.filter(({ x }) => x.length);
    this.#usualRemark = remark;
    this.#showValues(null);
    const marked = this.#series.some(({ style }) => style === "marks");
    const look = layout(log, values, range, marked);
    await Plotly.react(this.#plot, this.#series.map(trace), look, CONFIG);
    this.#plot.dataset.note = this.#series.length ? "" : "No values in these steps";
    if (!isFirst) return;
    this.#plot.on("plotly_hover", ({ points }) => this.#showValues(points[0].x));
    this.#plot.on("plotly_unhover", () => this.#showValues(null));
    this.#plot.on("plotly_doubleclick", () => this.#onZoom(null));
    this.#plot.on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) {
        this.#onZoom(this.#plot.layout.xaxis.range);
      }
    });
  }

  destroy() {
    window.Plotly?.purge(this.#plot);
    this.element.remove();
  }

  /** The legend reads out each series at the step under the pointer, or else at its end. */
  #showValues(step) {
    const entry = ({ label, colour, style, x, y, raw = y }) => {
      const index = step === null ? x.length - 1 : x.findLastIndex((each) => each <= step);
      const value = style !== "marks" && h("b", format.number(raw[index]));
      return h("li", h(`i.swatch.${style}.${colour}`), h("span", label), value);
    };
    const labelled = this.#series.filter(({ label }) => label);
    update(this.#legend, labelled.map(entry));
    this.#remark.textContent = step === null ? this.#usualRemark : `step ${format.count(step)}`;
  }
}

function trace({ colour, style, x, y, symbol, lane }) {
  const color = cssValue(colour);
  const common = { type: "scatter", x, hoverinfo: "none" };
  if (style === "marks") {
    const marker = { color, symbol, size: 8, line: { color, width: 1.5 } };
    return { ...common, y: x.map(() => lane), yaxis: "y2", mode: "markers", marker };
  }
  const width = { faint: 1, dashed: 1.3 }[style] ?? 1.7;
  const hasDots = (style === "dots" && x.length <= 60) || x.length === 1;
  return {
    ...common,
    y: y.map((value) => (Number.isFinite(value) ? value : null)),
    mode: hasDots ? "lines+markers" : "lines",
    opacity: style === "faint" ? 0.35 : 1,
    line: { color, width, dash: style === "dashed" ? "dash" : "solid" },
    marker: { color, size: 5 },
  };
}

function layout(log, values, range, marked) {
  const axis = { gridcolor: cssValue("grid"), zeroline: false };
  const pointer = { showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "dot" };
  return {
    margin: { l: 52, r: 14, t: 4, b: 24 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: cssValue("sans"), size: 11, color: cssValue("muted") },
    showlegend: false,
    hovermode: "x",
    xaxis: {
      ...axis,
      ...pointer,
      spikecolor: cssValue("muted"),
      range: [...range],
      // There are no half steps.
      ...(range[1] - range[0] < 9 ? { dtick: 1 } : { nticks: 9 }),
    },
    yaxis: {
      ...axis,
      ...(log ? logAxis : linearAxis)(values),
      visible: values.length > 0,
      tickformat: ".6~g",
      automargin: true,
      nticks: 7,
      fixedrange: true,
      domain: [0, marked ? 0.89 : 1],
    },
    yaxis2: { domain: [0.9, 1], range: [-0.7, 1.7], visible: false, fixedrange: true, anchor: "x" },
  };
}
