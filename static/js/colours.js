// Who gets which colour, and the stylesheet's colours as values that a canvas can use.

import { h } from "./dom.js";

const OWNER_COLOURS = 8;
const FORGET_MS = 60_000;

/** An owner keeps its colour while it is on the page. A new one takes the least used, starting from its name's. */
export class Palette {
  #given = new Map();

  token(owner) {
    const now = performance.now();
    if (!this.#given.has(owner)) this.#given.set(owner, { index: this.#leastUsed(owner) });
    const entry = this.#given.get(owner);
    entry.askedAt = now;
    return `owner-${entry.index}`;
  }

  style(owner) {
    return { "--owner": `var(--${this.token(owner)})` };
  }

  /** Let the colours of all others go. */
  keep(owners) {
    const now = performance.now();
    for (const [owner, entry] of this.#given) {
      entry.gone = !owners.has(owner);
      if (entry.gone && now - entry.askedAt > FORGET_MS) this.#given.delete(owner);
    }
  }

  #leastUsed(owner) {
    const uses = Array(OWNER_COLOURS).fill(0);
    for (const { index, gone } of this.#given.values()) uses[index] += gone ? 0.01 : 1;
    const first = [...owner].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 65521, 0);
    const order = uses.map((_, step) => (first + step) % OWNER_COLOURS);
    return order.find((index) => uses[index] === Math.min(...uses));
  }
}

const resolved = new Map();

export function colour(token) {
  if (!resolved.has(token)) {
    const probe = document.body.appendChild(h("span", { style: { color: `var(--${token})` } }));
    resolved.set(token, getComputedStyle(probe).color);
    probe.remove();
  }
  return resolved.get(token);
}

export function onTheme(listener) {
  const changed = () => {
    resolved.clear();
    listener();
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed);
  new MutationObserver(changed).observe(document.documentElement, { attributeFilter: ["data-theme"] });
}
