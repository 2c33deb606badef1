// Draws one cell for each node on a canvas, and lets the pointer and the arrow keys pick one.

import { h, render } from "./dom.js";
import { cellAfter, cellAt, layOut } from "./heat-layout.js";

/** @typedef {import("./heat-layout.js").Cell} Cell */
/** @typedef {import("./heat-layout.js").Layout} Layout */

/**
 * A node is its position in `names` and `tones`. A tone names a colour of the style sheet.
 * @typedef {object} Heat
 * @property {import("./heat-layout.js").Group[]} groups
 * @property {string[]} names
 * @property {string[]} tones
 * @property {(node: number) => string} describe
 */

/** Some browsers draw nothing on a larger canvas, so a map past this is drawn less sharply. */
const CANVAS_PIXELS_MAX = 16_000_000;
const CANVAS_SIDE_MAX = 32_000;

/** A smaller cell stands out more if it is filled. */
const HOLLOW_SIDE_MIN = 8;

/** A click's position is rounded, and a move's is not. */
const ROUNDING_PIXELS = 2;

/** The name of the node under the pointer or the keyboard's cursor. */
let pointed = "";

/** Where on the page the pointer last moved to, and the node that was there then. @type {{ x: number, y: number, name: string } | undefined} */
let aimed;

/** @param {Heat} heat @param {string} selected @param {(name: string) => void} select */
export function heatMap(heat, selected, select) {
  /** @param {HTMLElement} host */
  const adopt = (host) => {
    const layout = layOut(heat.groups, host.clientWidth);
    /** @param {string} name */
    const cellOf = (name) => layout.cells.find(({ node }) => heat.names[node] === name);
    /** @param {MouseEvent} event */
    const under = (event) => cellAt(layout, event.offsetX, event.offsetY);

    /** @param {Cell | undefined} cell */
    function point(cell) {
      pointed = cell ? heat.names[cell.node] : "";
      paint();
    }

    /** @param {MouseEvent} event */
    function onpointermove(event) {
      point(under(event));
      aimed = { x: event.pageX, y: event.pageY, name: pointed };
    }

    function onpointerleave() {
      aimed = undefined;
      point(undefined);
    }

    /** An update may move the cells under a resting pointer. A click still means the node that is named. @param {MouseEvent} event */
    function onclick(event) {
      const hasRested = aimed && Math.hypot(event.pageX - aimed.x, event.pageY - aimed.y) < ROUNDING_PIXELS;
      const cell = (hasRested && aimed?.name === pointed && cellOf(pointed)) || under(event);
      select(cell ? heat.names[cell.node] : "");
    }

    /** @param {KeyboardEvent} event */
    function onkeydown(event) {
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      const from = cellOf(pointed) ?? cellOf(selected) ?? layout.cells[0];
      const to = cellAfter(layout, from, event.key);
      if (to) {
        point(to);
        host.querySelector(".ring.pointed")?.scrollIntoView({ block: "nearest" });
      } else if (event.key === "Enter" || event.key === " ") select(heat.names[from.node]);
      else if (event.key === "Escape") select("");
      else return;
      event.preventDefault();
    }

    /** @param {string} kind @param {Cell | undefined} cell */
    function ring(kind, cell) {
      const side = `${layout.pitch - gapOf(layout)}px`;
      return (
        cell && h(`i.ring.${kind}`, { style: { left: `${cell.x}px`, top: `${cell.y}px`, width: side, height: side } })
      );
    }

    function paint() {
      const cell = cellOf(pointed);
      const canvas = h("canvas", {
        tabindex: 0,
        role: "application",
        "aria-label": "Heat map of nodes. Arrow keys move, and Enter shows a node.",
        style: { width: `${layout.width}px`, height: `${layout.height}px` },
        onkeydown,
        onfocus: () => point(cellOf(pointed) ?? cellOf(selected) ?? layout.cells[0]),
        onblur: () => aimed || point(undefined),
        onpointerleave,
        onpointermove,
        onclick,
      });
      render(
        host,
        h(
          "p.readout",
          { "aria-live": "polite" },
          cell ? heat.describe(cell.node) : h("span.muted", {}, "Point at a node, or use the arrow keys."),
        ),
        h("div.sheet", {}, canvas, ring("selected", cellOf(selected)), ring("pointed", cell)),
      );
    }

    paint();
    draw(/** @type {HTMLCanvasElement} */ (host.querySelector("canvas")), layout, heat.tones);
  };
  return h("div.heat", { adopt });
}

/** @param {Layout} layout */
const gapOf = ({ pitch }) => (pitch < 14 ? 1 : pitch < 24 ? 2 : 3);

/** @param {HTMLCanvasElement} canvas @param {Layout} layout @param {string[]} tones */
function draw(canvas, layout, tones) {
  const { cells, captions, pitch, width, height } = layout;
  const sharpness = Math.min(
    devicePixelRatio,
    Math.sqrt(CANVAS_PIXELS_MAX / (width * height)),
    CANVAS_SIDE_MAX / height,
  );
  [canvas.width, canvas.height] = [Math.ceil(width * sharpness), Math.ceil(height * sharpness)];
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(sharpness, sharpness);
  /** Only a property's computed value has the theme's colour worked out. @param {string} tone */
  const colour = (tone) => {
    canvas.style.color = `var(--${tone})`;
    return getComputedStyle(canvas).color;
  };

  const side = pitch - gapOf(layout);
  for (const [tone, alike] of Map.groupBy(cells, ({ node }) => tones[node])) {
    pen.fillStyle = colour(tone);
    for (const { x, y } of alike) pen.fillRect(x, y, side, side);
    // Colour alone does not tell a node that is out of service, or one without a figure.
    if (tone === "unknown" || (!tone.startsWith("heat-") && side >= HOLLOW_SIDE_MIN)) {
      const rim = tone === "unknown" ? 1 : Math.max(1, Math.floor(side / 3));
      for (const { x, y } of alike) pen.clearRect(x + rim, y + rim, side - 2 * rim, side - 2 * rim);
    }
  }

  pen.fillStyle = colour("muted");
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "top";
  for (const { title, x, y, width } of captions) {
    // Values of one label tend to differ at their ends.
    const fitting = Math.floor((title.length * width) / pen.measureText(title).width);
    pen.fillText(fitting >= title.length ? title : `…${title.slice(2 - fitting)}`, x, y + 2, width);
  }
}
