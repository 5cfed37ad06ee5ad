// Painting of one node's tile. Each state has a shape or a label as well as a colour.

import { resolveColour } from "../../lib/colours.js";
import { shortName } from "../../lib/format.js";
import { cellReadings, utilisationBucket } from "../../telemetry/scale.js";
import { nodeStateKey, nodeStates, plannedStates } from "../labels.js";
import { ownersOf } from "./allocations.js";
import { erase } from "./canvases.js";
import { cellBox } from "./layout.js";

const CHANGE_MS = 450;
export const TINY_CELL = 5; // the width in pixels below which a cell is a plain rectangle
const WIDE_TILE = 110;
const RIPPLE_MS = 1100;
const DIMMED = 0.16; // the opacity of a node that the search leaves out
const HAIR = 0.01; // so that the middle of a gap is not rounded into the next cell
const TONES = { good: "good", warn: "warn", bad: "bad", info: "brand", plain: "muted", reserved: "reserved" };
const FONT = "Inter, system-ui, sans-serif";

/**
 * Paints a tile. `options` has the scale, the time and the map's options. Returns whether the tile is still animating.
 * If its next frame needs only some cells, it notes their indexes as the tile's `moving`.
 */
export function paintTile(context, tile, options) {
  const { scale, now } = options;
  const [stateLabel, tone, stateKey] = nodeStates(tile.node)[0];
  const up = stateKey === "up";
  const dead = stateKey === "dead";
  const stateColour = resolveColour(TONES[tone]);
  const box = [tile.x, tile.y, tile.w, tile.h];
  const opacity = options.matches(tile.name) ? 1 : DIMMED;
  context.globalAlpha = opacity;
  if (scale.label) fill(context, box, 7, resolveColour("raised"));

  const ripple = (now - tile.stateAt) / RIPPLE_MS;
  if (!up || ripple < 1) {
    context.globalAlpha = opacity * ((up ? 0 : scale.label ? 0.13 : 0.5) + 0.5 * Math.max(0, 1 - ripple));
    fill(context, box, scale.label ? 7 : 1, stateColour);
    context.globalAlpha = opacity;
  }
  // A narrow tile has no room for its state beside its name, so the state is written over its faded cells.
  const overwritten = !up && scale.label && !scale.footer && (scale.fullNames || tile.w - 2 * scale.pad < WIDE_TILE);
  const faded = opacity * (overwritten || dead ? 0.3 : 1);
  const moving = [];
  const row = options.readingsOf(tile.name);
  const readings = row && cellReadings(tile.cells, row);
  const cellOptions = { ...options, opacity: faded, stateColour };
  tile.cells.forEach((cell, index) => {
    const place = cellBox(tile, index, scale);
    if (readings) paintReading(context, cell.unit, readings[index], place, cellOptions);
    else if (paintCell(context, cell, place, cellOptions)) moving.push(index);
  });
  context.globalAlpha = opacity;
  if (scale.label) (scale.fullNames ? paintWallCaption : paintCaption)(context, tile, stateLabel, stateColour, options);
  if (!up) outline(context, box, scale.label ? 7 : 1, stateColour, tone === "warn" ? [4, 3] : []);
  if (up) paintPlanned(context, tile, scale);
  if (dead && !overwritten) cross(context, tile, scale, stateColour);
  if (tile === options.cursor) outline(context, box, scale.label ? 7 : 1, resolveColour("text"), []);
  // Anything else on the tile lies over or under its cells, and would be erased with them.
  const bare = up && ripple >= 1 && !scale.label && tile !== options.cursor && !plannedStates(tile.node).length;
  tile.moving = bare && moving.length ? moving : null;
  return ripple < 1 || moving.length > 0;
}

/** Paints the next frame of a tile's `moving` cells. Returns whether any of them is still moving. */
export function paintMovingCells(domain, tile, options) {
  const opacity = options.matches(tile.name) ? 1 : DIMMED;
  const cellOptions = { ...options, opacity, stateColour: resolveColour(TONES.good) };
  tile.moving = tile.moving.filter((index) => {
    const place = cellBox(tile, index, options.scale);
    erase(domain, place, options.scale.gap / 2 - HAIR);
    return paintCell(domain.context, tile.cells[index], place, cellOptions);
  });
  return tile.moving.length > 0;
}

/** A line along the tile's foot, which leaves its cells readable: solid if it is reserved, and dashed if closing. */
function paintPlanned(context, tile, scale) {
  const [, tone, key] = plannedStates(tile.node)[0] ?? [];
  if (!key) return;
  const [inset, thickness] = scale.label ? [scale.pad, 2.5] : [0, 1.5];
  const y = tile.y + tile.h - thickness / 2;
  Object.assign(context, { strokeStyle: resolveColour(TONES[tone]), lineWidth: thickness });
  context.setLineDash(key === "closing" ? [2 * thickness, thickness] : []);
  context.beginPath();
  context.moveTo(tile.x + inset, y);
  context.lineTo(tile.x + tile.w - inset, y);
  context.stroke();
  context.setLineDash([]);
}

function paintCell(context, cell, box, options) {
  const { scale, now, opacity, highlight } = options;
  const began = Math.max(cell.changedAt, options.hiddenUntil.get(cell.owner) ?? -Infinity);
  const tiny = box[2] < TINY_CELL && cell.unit !== "slice" && !cell.out;
  const progress = Math.min(1, Math.max(0, (now - began) / CHANGE_MS));
  if (tiny || progress === 1) cell.previous = undefined; // only the shrinking animation needs it
  if (tiny) return paintTinyCell(context, cell, box, options, now >= began);
  const eased = 1 - (1 - progress) ** 3;
  context.globalAlpha = opacity;
  if (!cell.owner || progress < 1) paintEmpty(context, cell, box, options);
  for (const [holder, size] of [
    [cell.previous, 1 - eased],
    [cell.owner && cell, eased],
  ]) {
    if (!holder || size <= 0) continue;
    context.globalAlpha = opacity * (!highlight || highlight(holder) ? 1 : 0.2);
    context.fillStyle = options.colourOf(holder) ?? options.stateColour;
    traceCell(context, cell.unit, box, size);
    context.fill();
  }
  const [x, y, w, h] = box;
  const idle = cell.known ? (cell.out || !scale.footer ? "" : "free") : "?";
  const text = cell.owner ? scale.footer && progress === 1 && shortName(cell.owner) : idle;
  if (text && scale.label) {
    context.font = `${cell.owner ? 600 : 400} 12px ${FONT}`;
    context.textAlign = "center";
    context.fillStyle = resolveColour(cell.owner ? "on-cell" : "muted");
    context.fillText(truncateMiddle(context, text, w - 10), x + w / 2, y + h / 2 + 0.5);
  }
  return progress < 1;
}

/** The fast path for a tiny cell. There may be tens of thousands, and an animation would not be visible. */
function paintTinyCell(context, cell, [x, y, w, h], options, due) {
  const held = cell.owner && due;
  context.globalAlpha = options.opacity * (held && options.highlight && !options.highlight(cell) ? 0.2 : 1);
  context.fillStyle = held ? (options.colourOf(cell) ?? options.stateColour) : resolveColour("line");
  context.fillRect(x, y, w, h);
  return !due;
}

/**
 * Paints a cell by utilisation. One with no reading is a dashed outline, or blank if tiny. An idle one has a marked
 * corner.
 */
function paintReading(context, unit, { percent, idle }, box, { scale, opacity }) {
  const [x, y, w, h] = box;
  context.globalAlpha = opacity;
  if (percent === null) {
    if (w < TINY_CELL) return;
    traceCell(context, unit, [x + 0.5, y + 0.5, w - 1, h - 1], 1);
    Object.assign(context, { strokeStyle: resolveColour("muted"), lineWidth: 1 });
    context.setLineDash([2, 2]);
    context.stroke();
    context.setLineDash([]);
  } else {
    traceCell(context, unit, box, 1);
    context.fillStyle = resolveColour(idle && w < TINY_CELL ? "idle" : `busy-${utilisationBucket(percent)}`);
    context.fill();
  }
  if (idle && w >= TINY_CELL) {
    const side = Math.max(5, Math.min(18, h * 0.45));
    context.beginPath();
    for (const [dx, dy] of [
      [-side, 0],
      [0, 0],
      [0, side],
    ])
      context.lineTo(x + w + dx, y + dy);
    context.fillStyle = resolveColour("idle");
    context.fill();
  }
  if (h < 20 || (percent === null && !scale.footer)) return;
  Object.assign(context, {
    font: `${percent === null ? 400 : 560} ${h < 30 ? 10 : 12}px ${FONT}`,
    textAlign: "center",
  });
  context.fillStyle = resolveColour(percent === null ? "muted" : `on-busy-${utilisationBucket(percent)}`);
  context.fillText(percent === null ? "no reading" : `${percent}${scale.footer ? "%" : ""}`, x + w / 2, y + h / 2 + 1);
}

function paintEmpty(context, cell, box, { scale, tinted, stateColour }) {
  const [x, y, w, h] = box;
  traceCell(context, cell.unit, scale.label ? [x + 0.5, y + 0.5, w - 1, h - 1] : box, 1);
  context.fillStyle = resolveColour(scale.label ? "panel" : "line");
  context.fill();
  context.lineWidth = 1;
  context.strokeStyle = tinted ? stateColour : resolveColour("border");
  if (scale.label) context.stroke();
  if (cell.out && cell.known && w > 3) {
    context.save();
    context.clip();
    context.beginPath();
    for (let at = 0; at < w + h; at += w > 20 ? 6 : 4) {
      context.moveTo(x + at, y);
      context.lineTo(x + at - h, y + h);
    }
    context.stroke();
    context.restore();
  }
}

/** Traces a cell's outline: a square for a card, a circle for a share and a diamond for a MIG slice. */
function traceCell(context, unit, [left, top, width, height], size) {
  const [w, h] = [width * size, height * size];
  const [x, y] = [left + (width - w) / 2, top + (height - h) / 2];
  context.beginPath();
  if (unit === "slice") {
    const tip = Math.min(w, h) / 2;
    const corners = [
      [0, h / 2],
      [tip, 0],
      [w - tip, 0],
      [w, h / 2],
      [w - tip, h],
      [tip, h],
    ];
    for (const [dx, dy] of corners) context.lineTo(x + dx, y + dy);
    context.closePath();
  } else if (width < TINY_CELL) context.rect(x, y, w, h);
  else context.roundRect(x, y, w, h, unit === "share" ? h / 2 : Math.min(6, h / 5));
}

/** Writes the node's name, and its state or, if it is Up, its holders. */
function paintCaption(context, tile, stateLabel, stateColour, options) {
  const { cell, pad, label, footer, font } = options.scale;
  const left = tile.x + pad;
  const width = tile.w - 2 * pad;
  const top = tile.y + pad + label / 2 - 2;
  const write = (text, weight, style, align, y, maxWidth) => {
    Object.assign(context, {
      font: `${weight} ${weight === 600 ? font : Math.min(font, 11)}px ${FONT}`,
      fillStyle: style,
      textAlign: align,
    });
    const shown = truncateMiddle(context, text, maxWidth);
    context.fillText(shown, left + width * { left: 0, center: 0.5, right: 1 }[align], y);
    return context.measureText(shown).width;
  };
  const up = nodeStateKey(tile.node) === "up";
  const bottom = tile.y + tile.h - pad;
  const maxWidth =
    width -
    8 -
    write(
      tile.name,
      footer ? 600 : 520,
      resolveColour("text"),
      "left",
      top,
      width * (footer || width < WIDE_TILE ? 1 : 0.56),
    );
  const [weight, style] = up ? [400, resolveColour("muted")] : [620, stateColour];
  if (footer) write(up ? tile.node.model.replaceAll("-", " ") : stateLabel, weight, style, "left", bottom - 5, width);
  else if (width >= WIDE_TILE) write(up ? holdersOf(tile, options) : stateLabel, weight, style, "right", top, maxWidth);
  else if (!up) write(stateLabel, weight, style, "center", bottom - cell[1] / 2, width);
}

/** The caption on a wall display, which has no tooltips. Nothing is truncated, and the state is written large. */
function paintWallCaption(context, tile, stateLabel, stateColour, options) {
  const { pad, label, font, small } = options.scale;
  const left = tile.x + pad;
  const width = tile.w - 2 * pad;
  const top = tile.y + pad + label / 2 - 1;
  Object.assign(context, { font: nameFont(font), fillStyle: resolveColour("text"), textAlign: "left" });
  context.fillText(tile.name, left, top, width);
  const maxWidth = width - context.measureText(tile.name).width - font / 2;
  const holders = holdersOf(tile, options);
  Object.assign(context, { font: `400 ${small}px ${FONT}`, fillStyle: resolveColour("muted"), textAlign: "right" });
  if (context.measureText(holders).width <= maxWidth) context.fillText(holders, left + width, top);
  Object.assign(context, { font: `680 ${font}px ${FONT}`, fillStyle: stateColour, textAlign: "center" });
  if (nodeStateKey(tile.node) !== "up")
    context.fillText(stateLabel, left + width / 2, tile.y + (label + tile.h) / 2, width);
}

const nameFont = (size) => `560 ${size}px ${FONT}`;
const measuringContext = new OffscreenCanvas(1, 1).getContext("2d");

export function nameWidth(name, size) {
  measuringContext.font = nameFont(size);
  return measuringContext.measureText(name).width;
}

function holdersOf(tile, { hiddenUntil, now }) {
  const owners = ownersOf(tile.node).filter((owner) => !(hiddenUntil.get(owner) > now));
  if (!owners.length) return plannedStates(tile.node)[0]?.[2] ?? "";
  return owners.length > 1 ? `${owners.length} holders` : shortName(owners[0]);
}

/** Shortens a text to fit this width. The middle is cut, because node names differ at their ends. */
function truncateMiddle(context, text, width) {
  let shown = text;
  for (let keep = Math.min(text.length - 1, 60); keep > 2 && context.measureText(shown).width > width; keep--) {
    shown = `${text.slice(0, Math.floor(keep / 2))}…${text.slice(-Math.ceil(keep / 2))}`;
  }
  return shown;
}

function fill(context, box, radius, style) {
  context.fillStyle = style;
  context.beginPath();
  context.roundRect(...box, radius);
  context.fill();
}

function outline(context, [x, y, w, h], radius, style, dashes) {
  Object.assign(context, { strokeStyle: style, lineWidth: 1.5 });
  context.setLineDash(dashes);
  context.beginPath();
  context.roundRect(x + 0.75, y + 0.75, w - 1.5, h - 1.5, radius);
  context.stroke();
  context.setLineDash([]);
}

function cross(context, tile, scale, style) {
  Object.assign(context, { strokeStyle: style, lineWidth: scale.label ? 1.5 : 1 });
  context.beginPath();
  tile.cells.forEach((_, index) => {
    const [x, y, w, h] = cellBox(tile, index, scale);
    const middleX = x + w / 2;
    const middleY = y + h / 2;
    const arm = Math.min(12, h * 0.28);
    for (const side of [-1, 1]) {
      context.moveTo(middleX - arm, middleY - arm * side);
      context.lineTo(middleX + arm, middleY + arm * side);
    }
  });
  context.stroke();
}
