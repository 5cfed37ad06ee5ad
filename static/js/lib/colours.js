// The colours of jobs, queues and other owners, and the stylesheet's colours as values that a canvas can use.

import { h } from "./dom.js";

const OWNER_COLOURS = 8;
const TOKENS = Array.from({ length: OWNER_COLOURS }, (_, index) => `owner-${index}`);
const EXPIRY_MS = 60_000;
const PRESENT_WEIGHT = 100; // an owner on the page counts as this many owners that have left it

function hash(name) {
  let index = 0;
  for (let at = 0; at < name.length; at++) index = (index * 31 + name.charCodeAt(at)) % 65521;
  return index;
}

/**
 * The colour token of a job or other holder of GPUs. The feeds assign its index (`given`). Older recordings have none,
 * so a hash of the name is used for them.
 */
export const holderToken = (owner, given) => TOKENS[given ?? hash(owner) % OWNER_COLOURS];
export const holderStyle = (owner, given) => ({ "--owner": `var(--${holderToken(owner, given)})` });

/**
 * Assigns colours to owners that only one page shows, such as queues or tags. An owner keeps its colour while it is on
 * the page. A new owner gets the least used colour, searching from the hash of its name.
 */
export class Palette {
  #assigned = new Map();
  #uses = Array(OWNER_COLOURS).fill(0);

  token(owner) {
    if (!this.#assigned.has(owner)) this.#assigned.set(owner, { index: this.#takeLeastUsed(owner), goneAt: null });
    return TOKENS[this.#assigned.get(owner).index];
  }

  style(owner) {
    return { "--owner": `var(--${this.token(owner)})` };
  }

  /** Marks these owners as present. The colours of all other owners are freed after EXPIRY_MS. */
  keep(owners) {
    const now = performance.now();
    this.#uses.fill(0);
    for (const [owner, entry] of this.#assigned) {
      entry.goneAt = owners.has(owner) ? null : (entry.goneAt ?? now);
      this.#uses[entry.index] += entry.goneAt ? 1 : PRESENT_WEIGHT;
      if (entry.goneAt && now - entry.goneAt > EXPIRY_MS) this.#assigned.delete(owner);
    }
  }

  #takeLeastUsed(owner) {
    const least = Math.min(...this.#uses);
    let index = hash(owner);
    while (this.#uses[index % OWNER_COLOURS] !== least) index++;
    this.#uses[index % OWNER_COLOURS] += PRESENT_WEIGHT;
    return index % OWNER_COLOURS;
  }
}

const resolved = new Map();

/** The current value of a colour token such as "brand", for a canvas or a chart, which cannot use CSS variables. */
export function resolveColour(token) {
  if (!resolved.has(token)) {
    const probe = document.body.appendChild(
      h("span", { style: { color: `var(--${token})`, "forced-color-adjust": "none" } }),
    );
    resolved.set(token, getComputedStyle(probe).color);
    probe.remove();
  }
  return resolved.get(token);
}

export function onThemeChange(listener) {
  const changed = () => {
    resolved.clear();
    listener();
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed);
  new MutationObserver(changed).observe(document.documentElement, { attributeFilter: ["data-theme"] });
}
