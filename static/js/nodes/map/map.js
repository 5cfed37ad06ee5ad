// The fleet map: a panel for each domain, a tile for each node and a cell for each GPU. Only changed tiles are
// repainted, and in the frames that follow only their cells that are still growing or shrinking.

import { holderToken, onThemeChange, Palette, resolveColour } from "../../lib/colours.js";
import { h, patch, prefersReducedMotion } from "../../lib/dom.js";
import { byName, formatNumber, sum } from "../../lib/format.js";
import { nodeStateKey } from "../labels.js";
import { attachCanvases, erase } from "./canvases.js";
import { assignCells } from "./cells.js";
import { arrangeTiles, justifyPanels, scaleFor, stretchTiles } from "./layout.js";
import { packDomains } from "./packing.js";
import { nameWidth, paintMovingCells, paintTile, TINY_CELL } from "./paint.js";
import { MapPointer } from "./pointer.js";

const PANEL_PADDING = 18; // as in map.css
const PANEL_GAP = 10; // as in map.css
const groupOf = (node) => node.domain || (node.model ? `${node.model}, no domain` : "No domain");

export class FleetMap {
  queues = new Palette();
  hiddenUntil = new Map(); // owner -> the time until which its cells are drawn empty
  #options = { colourBy: "job", matches: () => true, highlight: null, readings: null };
  #tiles = new Map();
  #domains = [];
  #dirty = new Set(); // the tiles to paint in the next frame
  #laidOutFor = "";
  #scale;

  /** A `packed` map fits within its root's height, as on a wall display. Any other is as tall as it needs to be. */
  constructor(root, { packed = false } = {}) {
    Object.assign(this, { root, packed });
    root.classList.add("map");
    Object.assign(root, { tabIndex: 0, role: "application" });
    root.ariaLabel =
      "Fleet map. Arrow keys move between nodes and Enter opens one. A table on this page says the same.";
    this.pointer = new MapPointer(this);
    // A wall hides its map at every turn. New canvases each time would be garbage that the browser is slow to free.
    const resized = () => root.clientWidth && this.#room() !== this.#laidOutFor;
    new ResizeObserver(() => resized() && requestAnimationFrame(() => this.#layOut())).observe(root);
    const repaintAll = () => this.repaint(this.#tiles.values());
    onThemeChange(repaintAll);
    root.addEventListener("contextrestored", repaintAll, { capture: true });
  }

  /** Draws rows of the map feed, given as [name, row]. */
  show(entries) {
    this.showCells(entries);
    this.showFreeCounts();
  }

  /** Changing any text makes the browser lay out and paint the page, so a page may do this less often than the rest. */
  showFreeCounts() {
    for (const domain of this.#domains) {
      if (domain.freeCount.isConnected && domain.tiles.some((tile) => tile.countedRow !== tile.node)) {
        updateFreeCount(domain);
      }
    }
  }

  showCells(entries) {
    const now = prefersReducedMotion() ? -Infinity : performance.now();
    const old = this.#tiles;
    let moved = false;
    this.#tiles = new Map();
    for (const [name, node] of entries) {
      if (!node.gpus.length) continue;
      const tile = old.get(name) ?? { name, stateAt: -Infinity };
      this.#tiles.set(name, tile);
      if (tile.node === node) continue;
      const cells = assignCells(node.gpus, tile.cells, now, node.colours);
      moved ||= !tile.node || cells.length !== tile.cells.length || groupOf(node) !== groupOf(tile.node);
      if (tile.node && nodeStateKey(node) !== nodeStateKey(tile.node)) tile.stateAt = now;
      Object.assign(tile, { node, cells });
      this.repaint([tile]);
    }
    if (moved || old.size !== this.#tiles.size) this.#layOut();
    this.pointer.refresh();
  }

  /**
   * Sets any of these options: colourBy ("job", "queue", "health" or "utilisation"); matches(nodeName), which dims the
   * other nodes; highlight(cell), which dims the other cells; and readings(nodeName), which returns the node's row of
   * the telemetry feed.
   */
  setOptions(options) {
    Object.assign(this.#options, options);
    this.repaint(this.#tiles.values());
  }

  /** Hovering over or focusing one of these elements highlights the cells of the job or queue that is its key. */
  highlightOnHover(container, selector) {
    const highlightOwner = (name) => {
      const field = this.#options.colourBy === "queue" ? "queue" : "owner";
      this.setOptions({ highlight: name === undefined ? null : (cell) => cell[field] === name });
    };
    for (const type of ["pointerover", "focusin"]) {
      container.addEventListener(type, (event) => highlightOwner(event.target.closest(selector)?.dataset.key));
    }
    for (const type of ["pointerleave", "focusout"]) container.addEventListener(type, () => highlightOwner());
  }

  /** A node's row of the telemetry feed, or null unless the map is coloured by utilisation. */
  readingsOf(name) {
    return this.#options.colourBy === "utilisation" ? (this.#options.readings?.(name) ?? {}) : null;
  }

  inOrder() {
    return this.#domains.flatMap((domain) => domain.tiles);
  }

  tileAt({ target, offsetX: x, offsetY: y }) {
    const tiles = this.#domains.find((domain) => domain.area === target)?.tiles;
    return tiles?.find((tile) => x >= tile.x && x <= tile.x + tile.w && y >= tile.y && y <= tile.y + tile.h) ?? null;
  }

  /** A node's rectangle, in viewport coordinates. */
  boxOf(name) {
    const tile = this.#tiles.get(name);
    const origin = tile?.domain?.area.getBoundingClientRect();
    return origin && new DOMRect(origin.left + tile.x, origin.top + tile.y, tile.w, tile.h);
  }

  repaint(tiles) {
    for (const tile of tiles) {
      tile.moving = null;
      this.#paintSoon(tile);
    }
  }

  #paintSoon(tile) {
    if (!tile.domain) return;
    if (!this.#dirty.size) requestAnimationFrame(() => this.#paint());
    this.#dirty.add(tile);
  }

  /** Draws an owner's cells as empty until this time, when the box that is moving to them arrives. */
  hideUntil(owner, until) {
    this.hiddenUntil.set(owner, until);
    setTimeout(
      () => this.hiddenUntil.get(owner) === until && this.hiddenUntil.delete(owner),
      until - performance.now() + 1000,
    );
    this.repaint(this.inOrder().filter(({ cells }) => cells.some((cell) => cell.owner === owner)));
  }

  #pixelRatio() {
    return devicePixelRatio * (this.root.currentCSSZoom ?? 1);
  }

  /** What a layout depends on besides the nodes. */
  #room() {
    return [this.root.clientWidth, this.packed && this.root.clientHeight, this.#pixelRatio()].join();
  }

  #layOut() {
    const width = this.root.clientWidth;
    this.#laidOutFor = this.#room();
    if (!width) return;
    const tiles = [...this.#tiles.values()].sort((a, b) => byName(a.name, b.name));
    const groups = [...Map.groupBy(tiles, (tile) => groupOf(tile.node))];
    groups.sort(([a, first], [b, second]) => second.length - first.length || byName(a, b));
    const { scale, panels } = this.packed
      ? packDomains(groups, width, this.root.clientHeight, nameWidth)
      : layOutInRows(groups, width, Math.floor(this.root.getBoundingClientRect().width));
    this.#scale = scale;
    this.#domains = panels.map((panel) => domainPanel(panel, this.packed));
    this.root.classList.toggle("dense", !this.packed && scale.cell[0] < TINY_CELL);
    this.root.replaceChildren(...this.#domains.map((domain) => domain.element));
    this.showFreeCounts();
    this.#paintAll();
  }

  #paintAll() {
    attachCanvases(this.#domains, this.#pixelRatio(), this.root.classList.contains("dense"));
    this.#dirty = new Set(this.#tiles.values());
    this.#paint();
  }

  #paint() {
    const { colourBy } = this.#options;
    const token = ({ owner, queue, colour: given }) =>
      colourBy === "queue" ? (queue ? this.queues.token(queue) : "muted") : holderToken(owner, given);
    const options = {
      ...this.#options,
      scale: this.#scale,
      now: performance.now(),
      hiddenUntil: this.hiddenUntil,
      cursor: this.pointer.tile,
      readingsOf: (name) => this.readingsOf(name),
      tinted: colourBy === "health",
      colourOf: (cell) => (colourBy === "health" ? null : resolveColour(token(cell))),
    };
    const dirty = Map.groupBy(this.#dirty, (tile) => tile.domain);
    this.#dirty.clear();
    for (const [domain, tiles] of dirty) {
      for (const tile of paintDomain(domain, tiles, options)) this.#paintSoon(tile);
    }
  }
}

/** Lays out the panels in wrapping rows, and stretches each row to the full width. */
function layOutInRows(groups, width, edge) {
  const cells = sum(groups, ([, tiles]) => sum(tiles, (tile) => tile.cells.length));
  const scale = scaleFor(cells, width);
  const sizes = groups.map(([, tiles]) => arrangeTiles(tiles, scale, width - PANEL_PADDING));
  const factors = justifyPanels(sizes, edge + PANEL_GAP, PANEL_PADDING + PANEL_GAP);
  const panels = groups.map(([name, tiles], index) => {
    const factor = scale.label ? factors[index] : 1;
    stretchTiles(tiles, factor, scale);
    return { name, tiles, width: Math.floor(sizes[index].width * factor), height: sizes[index].height };
  });
  return { scale, panels };
}

function domainPanel({ name, tiles, x, y, width, height }, packed) {
  const area = h("div", { style: { width: `${width}px`, height: `${height}px` } });
  const freeCount = h("span.muted");
  const header = name && h("header", { title: name }, h("h3", name), width > 100 && freeCount);
  const style = packed ? { left: `${x}px`, top: `${y}px` } : {};
  const element = h("section.domain", { "data-domain": name, style }, header, area);
  const domain = { tiles, area, width, height, freeCount, element };
  for (const tile of tiles) Object.assign(tile, { domain, countedRow: null, moving: null });
  return domain;
}

/** Paints a domain's dirty tiles. Returns those that are still animating. */
function paintDomain(domain, dirty, options) {
  const { context, tiles, ratio, origin } = domain;
  const whole = dirty.length === tiles.length && !dirty.some((tile) => tile.moving);
  context.setTransform(ratio, 0, 0, ratio, origin, 0);
  if (whole) erase(domain, [0, 0, domain.width, domain.height], 2);
  context.textBaseline = "middle";
  const edge = options.scale.label ? 1 : 0.25; // clears antialiased edges without touching the next tile
  return dirty.filter((tile) => {
    if (tile.moving) return paintMovingCells(domain, tile, options);
    if (!whole) erase(domain, [tile.x, tile.y, tile.w, tile.h], edge);
    return paintTile(context, tile, options);
  });
}

function updateFreeCount({ tiles, freeCount }) {
  for (const tile of tiles) tile.countedRow = tile.node;
  const gpus = tiles.flatMap((tile) => tile.node.gpus);
  const countable = gpus.every((each) => each.unit === gpus[0].unit && each.free !== null);
  patch(
    freeCount,
    countable &&
      `${formatNumber(sum(gpus, (each) => each.free))} of ${formatNumber(sum(gpus, (each) => each.total))} free`,
  );
}
