// Sums of allocated GPUs, from the rows of the map feed.

import { byName, sum } from "../../lib/format.js";

export const ownersOf = (node) => [...new Set(node.gpus.flatMap(({ held }) => held.map(([owner]) => owner)))];
export const allocatedUnits = ({ free, held }) => (free === null ? null : sum(held, ([, , units]) => units));
export const wholeGpus = ({ units }) => (units.card ?? 0) + (units.unknown ?? 0);
const largestFirst = (a, b) => wholeGpus(b) - wholeGpus(a) || byName(a.name, b.name);

/** What each holder has, and which have the most. An update adds up only the nodes whose rows have changed. */
export class HolderTotals {
  largest = []; // each as {name, queue, colour, units: {card: 8, ...}}
  #holders = new Map();
  #counted = new Map(); // node -> its row

  /** Allocations are grouped by `nameOf(owner, queue)`, and `largest` has at most `limit` holders. */
  constructor(nameOf, limit) {
    Object.assign(this, { nameOf, limit });
  }

  get size() {
    return this.#holders.size;
  }

  /** Makes these the nodes that are counted. Each is given as [name, row]. */
  update(entries) {
    const before = new Map(); // holder -> its whole GPUs before this update
    for (const [name, node] of entries) {
      const old = this.#counted.get(name);
      if (old === node) continue;
      if (old) this.#count(old, -1, before);
      this.#count(node, 1, before);
      this.#counted.set(name, node);
    }
    if (this.#counted.size > entries.length) {
      const kept = new Map(entries);
      for (const [name, old] of this.#counted) {
        if (kept.has(name)) continue;
        this.#count(old, -1, before);
        this.#counted.delete(name);
      }
    }
    for (const { name, units } of before.keys()) if (!Object.values(units).some(Boolean)) this.#holders.delete(name);
    const isPresent = (holder) => this.#holders.has(holder.name);
    // Unless one of the largest has shrunk, only a holder that has changed can take its place.
    const shrunk = this.largest.some((holder) => !isPresent(holder) || wholeGpus(holder) < before.get(holder));
    this.#rank(shrunk ? this.#holders.values() : new Set([...this.largest, ...before.keys().filter(isPresent)]));
  }

  #count(node, sign, before) {
    for (const { unit, held } of node.gpus) {
      for (const [owner, queue, units] of held) {
        const name = this.nameOf(owner, queue);
        if (!this.#holders.has(name)) this.#holders.set(name, { name, units: {} });
        const holder = this.#holders.get(name);
        if (!before.has(holder)) before.set(holder, wholeGpus(holder));
        holder.units[unit] = (holder.units[unit] ?? 0) + sign * units;
        if (sign > 0) Object.assign(holder, { queue, colour: node.colours?.[owner] });
      }
    }
  }

  #rank(candidates) {
    this.largest = [];
    for (const holder of candidates) {
      if (this.largest.length < this.limit || largestFirst(holder, this.largest.at(-1)) < 0) {
        this.largest = [...this.largest, holder].sort(largestFirst).slice(0, this.limit);
      }
    }
  }
}
