// A line chart over time. Its legend has the latest values, or those under the pointer.

import { h } from "./dom.js";
import { clock, dateAndTime } from "./format.js";
import { legend } from "./parts.js";
import { repaint } from "./route.js";

/** @typedef {{ title: string, tone: string, values: (number | null)[] }} Series */

/** The side of the square that lines are drawn in. It is stretched to fit. */
const SIDE = 1000;

/** How far across the pointer is, from 0 to 1. All charts follow it together. @type {number | null} */
let pointed = null;

/** The plot that the pointer was last over. One that is removed gets no `pointerleave`. @type {Element | undefined} */
let pointedPlot;

/** @param {PointerEvent} event */
function point(event) {
  pointedPlot = /** @type {Element} */ (event.currentTarget);
  const { left, width } = pointedPlot.getBoundingClientRect();
  pointed = event.type === "pointerleave" ? null : (event.clientX - left) / width;
  repaint();
}

/**
 * The keys move from point to point. `across` has each point's place, and `read` is the one in the legend.
 * @param {number[]} across @param {number} read
 */
function keyboard(across, read) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const next = { ArrowLeft: read - 1, ArrowRight: read + 1, Home: 0, End: across.length - 1 }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pointedPlot = /** @type {Element} */ (event.currentTarget);
    pointed = across[next] ?? across[read];
    repaint();
  };
  const onblur = () => {
    pointed = null;
    // A blur may come in the middle of drawing, when the plot is removed.
    queueMicrotask(repaint);
  };
  return { tabindex: 0, role: "group", "aria-label": "Chart. The arrow keys read earlier values.", onkeydown, onblur };
}

/** A round number, no less than `highest`, whose half is round too. @param {number} highest */
function ceiling(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  const steps = unit === 1 ? [2, 4, 6, 8, 10] : [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10];
  return unit * (steps.find((step) => step * unit >= highest) ?? 10);
}

/**
 * `top` fixes the upper end of the scale, unless a value passes it.
 * @param {number[]} times @param {Series[]} all @param {(value: number) => string} show @param {number} [top]
 */
export function chart(times, all, show, top) {
  if (!pointedPlot?.isConnected) pointed = null;
  const series = all.filter(({ values }) => values.some((value) => value !== null));
  const highest = Math.max(0, ...series.flatMap(({ values }) => values.map((value) => value ?? 0)));
  const scale = top === undefined ? ceiling(highest) : Math.max(top, highest);
  const [first, last] = [times[0], times[times.length - 1]];
  const when = last - first > 86_400 ? dateAndTime : clock;
  const across = times.map((at) => (at - first) / (last - first || 1));
  const read =
    pointed === null
      ? times.length - 1
      : Math.max(
          0,
          across.findLastIndex((x) => x <= (pointed ?? 1)),
        );

  /** A missing value leaves a gap. @param {Series} each */
  const line = ({ tone, values }) => {
    const steps = values.map((value, at) => {
      if (value === null) return "";
      return `${(values[at - 1] ?? null) === null ? "M" : "L"}${Math.round(across[at] * SIDE)} ${Math.round(SIDE * (1 - value / scale))}`;
    });
    return h("path", { key: tone, d: steps.join(""), style: { stroke: `var(--${tone})` } });
  };
  /** @param {Series} each @returns {[string, Child]} */
  const entry = ({ title, tone, values }) => {
    const value = values[read];
    return [tone, [title, h("b", {}, value === null ? "–" : show(value))]];
  };
  return h(
    "div.chart",
    {},
    legend(series.map(entry)),
    h(
      "div.scale",
      { "aria-hidden": "true" },
      [scale, scale / 2, 0].map((value) => h("span", {}, show(value))),
    ),
    h(
      "div.plot",
      { onpointermove: point, onpointerleave: point, ...keyboard(across, read) },
      h(
        "svg",
        { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        series.map(line),
      ),
      pointed !== null && h("i", { style: { left: `${across[read] * 100}%` } }),
    ),
    h(
      "div.times",
      {},
      h("span", {}, when(first)),
      pointed !== null && h("b", {}, when(times[read])),
      h("span", {}, "now"),
    ),
  );
}
