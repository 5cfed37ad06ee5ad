// An array's copies on a canvas, one cell an index, with a tooltip and navigation by mouse and keyboard.

import { onThemeChange, resolveColour } from "../lib/colours.js";
import { h, patch } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";

const COLUMNS = [5, 10, 20, 25, 40, 50, 100, 125, 200]; // round numbers, so that an index can be read off its place
const [SMALLEST, LARGEST] = [5.5, 56]; // of a cell with its gap, in pixels
const NUMBERED = 30; // a cell of this size holds its index
const TALLEST = 360;
const GUTTER = 44; // for the first index of each row, beside cells that are too small for their own
const LABEL_HEIGHT = 26;
const TOKENS = { succeeded: "held", failed: "bad", running: "good", waiting: "border" };

/** The largest cells with which the grid is not too tall, or else the smallest that can still be told apart. */
function layOut(count, width) {
  const layouts = COLUMNS.map((columns) => {
    const gutter = width / columns < NUMBERED ? GUTTER : 0;
    const pitch = Math.min(LARGEST, (width - gutter) / columns);
    return { columns, gutter, pitch, height: Math.ceil(count / columns) * pitch };
  }).filter(({ pitch }, at) => pitch >= SMALLEST || at === 0);
  const fitting = layouts.filter(({ height }) => height <= TALLEST);
  return fitting.findLast(({ pitch }) => pitch === fitting[0].pitch) ?? layouts.at(-1);
}

/** Succeeded is a square, running a disc, failed a cross and waiting an outline, as `.copy-mark` is in a list. */
function paintMark(context, state, x, y, size) {
  context.fillStyle = context.strokeStyle = resolveColour(TOKENS[state]);
  context.beginPath();
  if (state === "running") context.arc(x + size / 2, y + size / 2, size / 2, 0, 2 * Math.PI);
  if (state === "succeeded") context.roundRect(x, y, size, size, size / 5);
  if (state === "waiting") context.roundRect(x + 0.5, y + 0.5, size - 1, size - 1, size / 5);
  if (state === "failed") {
    const inset = size / 9;
    for (const [from, to] of [
      [inset, size - inset],
      [size - inset, inset],
    ]) {
      context.moveTo(x + from, y + inset);
      context.lineTo(x + to, y + size - inset);
    }
  }
  context.lineWidth = state === "failed" ? Math.max(2, size / 4) : 1;
  if (state === "running" || state === "succeeded") context.fill();
  else context.stroke();
}

function paintNumbered(context, state, index, x, y, size) {
  context.fillStyle = resolveColour(TOKENS[state]);
  context.globalAlpha = state === "failed" ? 0.24 : 0.15;
  context.beginPath();
  context.roundRect(x, y, size, size, 6);
  context.fill();
  context.globalAlpha = 1;
  const mark = Math.round(size * 0.27);
  paintMark(context, state, x + (size - mark) / 2, y + size * 0.18, mark);
  context.fillStyle = resolveColour(state === "waiting" ? "muted" : "text");
  context.fillText(index, x + size / 2, y + size * 0.73);
}

export class ArrayGrid {
  #states = [];
  #layout = null;
  #index = null; // under the pointer, or chosen with the keyboard
  #canvas = h("canvas");
  #cursor = h("span.grid-cursor", { hidden: true });
  #tooltip = document.body.appendChild(h("div.tooltip", { hidden: true, role: "status" }));

  /** `describe(index)` gives the tooltip's content, and `urlOf(index)` the address that a cell opens. */
  constructor(root, describe, urlOf) {
    Object.assign(this, { root, describe, urlOf });
    root.append(this.#canvas, this.#cursor);
    root.addEventListener("pointermove", (event) => this.#pointAt(this.#indexAt(event)));
    root.addEventListener("pointerleave", () => this.#pointAt(null));
    root.addEventListener("blur", () => this.#pointAt(null));
    root.addEventListener("click", (event) => this.#open(this.#indexAt(event), event));
    root.addEventListener("keydown", (event) => this.#onKeyDown(event));
    addEventListener("scroll", () => this.#pointAt(this.#index), { passive: true });
    new ResizeObserver(() => requestAnimationFrame(() => this.#paint())).observe(root);
    onThemeChange(() => this.#paint());
  }

  show(states) {
    this.#states = states;
    if (this.#index >= states.length) this.#index = null; // a smaller array has taken the name
    this.#paint();
  }

  #paint() {
    const width = this.root.clientWidth;
    if (!width || !this.#states.length) return;
    this.#layout = layOut(this.#states.length, width);
    const { columns, gutter, pitch, height } = this.#layout;
    const ratio = devicePixelRatio;
    Object.assign(this.#canvas, { width: Math.ceil(width * ratio), height: Math.ceil(height * ratio) });
    const context = this.#canvas.getContext("2d");
    context.scale(ratio, ratio);
    const font = getComputedStyle(this.root).fontFamily;
    Object.assign(context, {
      font: `500 ${pitch < 44 ? 11 : 13}px ${font}`,
      textAlign: "center",
      textBaseline: "middle",
    });
    for (const [index, state] of this.#states.entries()) {
      const { x, y, size } = this.#boxOf(index);
      if (gutter) paintMark(context, state, x, y, size);
      else paintNumbered(context, state, index, x, y, size);
    }
    Object.assign(context, { fillStyle: resolveColour("muted"), textAlign: "right" });
    const rowsALabel = [1, 2].find((rows) => rows * pitch >= LABEL_HEIGHT) ?? 5;
    for (let index = 0; gutter && index < this.#states.length; index += rowsALabel * columns) {
      const { y, size } = this.#boxOf(index);
      context.fillText(formatNumber(index), gutter - 8, Math.max(6, y + size / 2));
    }
    this.#pointAt(this.#index);
  }

  /** In whole pixels, or small cells would blur into one another. */
  #boxOf(index) {
    const { columns, gutter, pitch } = this.#layout;
    const size = Math.floor(pitch) - (pitch < 9 ? 1 : pitch < 20 ? 2 : 4);
    return {
      x: Math.round(gutter + (index % columns) * pitch),
      y: Math.round(Math.floor(index / columns) * pitch),
      size,
    };
  }

  #indexAt({ clientX, clientY }) {
    if (!this.#layout) return null;
    const { columns, gutter, pitch } = this.#layout;
    const { left, top } = this.#canvas.getBoundingClientRect();
    const column = Math.floor((clientX - left - gutter) / pitch);
    const index = Math.floor((clientY - top) / pitch) * columns + column;
    return column >= 0 && column < columns && index in this.#states ? index : null;
  }

  #pointAt(index) {
    this.#index = index;
    this.#cursor.hidden = this.#tooltip.hidden = index === null;
    this.root.style.cursor = index === null ? "" : "pointer";
    if (index === null) return;
    const { x, y, size } = this.#boxOf(index);
    Object.assign(this.#cursor.style, { left: `${x}px`, top: `${y}px`, width: `${size}px`, height: `${size}px` });
    patch(this.#tooltip, this.describe(index));
    const box = this.#cursor.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = this.#tooltip;
    this.#tooltip.style.left = `${Math.max(6, Math.min(box.left, innerWidth - width - 20))}px`;
    this.#tooltip.style.top = `${box.bottom + height + 12 < innerHeight ? box.bottom + 8 : box.top - height - 8}px`;
  }

  #open(index, event) {
    if (index !== null) open(this.urlOf(index), event.ctrlKey || event.metaKey ? "_blank" : "_self");
  }

  #onKeyDown(event) {
    if (event.key === "Enter") this.#open(this.#index, event);
    if (event.key === "Escape") this.#pointAt(null);
    const { columns } = this.#layout;
    const { length } = this.#states;
    const step = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: columns, ArrowUp: -columns }[event.key];
    const stepped = step && (this.#index === null ? 0 : this.#index + step);
    const next = { Home: 0, End: length - 1 }[event.key] ?? stepped;
    if (next === undefined) return;
    event.preventDefault();
    if (next in this.#states) this.#pointAt(next);
    this.#cursor.scrollIntoView({ block: "nearest" });
  }
}
