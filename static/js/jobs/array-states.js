// The states of an array's copies, from the `array` of its row, and the small grid that stands for them in a list.
// A page that uses this links css/arrays.css.

import { h } from "../lib/dom.js";
import { formatNumber, sum } from "../lib/format.js";

/** In the order of a copy's life. Each has a shape of its own besides its colour, in css/arrays.css and on the canvas. */
export const COPY_STATES = ["succeeded", "failed", "running", "waiting"];

const decoded = new WeakMap(); // by a row's `array`, since pages draw far more often than rows change

/** Gives the indexes of a set this state. A set is ranges such as "0-3,7", or a number such as "0x8f" with their bits. */
function mark(states, set, state) {
  if (set.startsWith("0x")) {
    for (const [index, bit] of [...BigInt(set).toString(2)].reverse().entries()) {
      if (bit === "1") states.fill(state, index, index + 1);
    }
    return;
  }
  for (const [, first, last = first] of set.matchAll(/(\d+)(?:-(\d+))?/g)) states.fill(state, +first, +last + 1);
}

/** An array's `states` by index, and the number of its copies in each state. */
export function copiesOf({ array }) {
  if (!decoded.has(array)) {
    const states = Array(array.count).fill("waiting");
    for (const state of ["running", "failed", "succeeded"]) mark(states, array[state], state);
    const counts = COPY_STATES.map((state) => [state, states.filter((each) => each === state).length]);
    decoded.set(array, { states, ...Object.fromEntries(counts) });
  }
  return decoded.get(array);
}

/** What to call a state. The copies that an array never got to finish are not waiting once it has ended. */
export function copyStateLabel(state, job) {
  if (job.endedAt ?? job.finishedAt) return { waiting: "not run", running: "stopped" }[state] ?? state;
  return (state === "waiting" && ((job.suspended && "suspended") || (job.held && "held"))) || state;
}

/** Such as "120 succeeded · 3 failed · 77 waiting". */
export const copyCounts = (job) =>
  COPY_STATES.filter((state) => copiesOf(job)[state])
    .map((state) => `${formatNumber(copiesOf(job)[state])} ${copyStateLabel(state, job)}`)
    .join(" · ");

export const copyMark = (state) => h("i.copy-mark", { class: state });

/** `cells` marks in proportion to the counts. A state that any copy is in has at least one, so no failure is hidden. */
function inProportion(copies, cells) {
  const shares = COPY_STATES.map(
    (state) => copies[state] && Math.max(1, Math.round((cells * copies[state]) / copies.states.length)),
  );
  shares[shares.indexOf(Math.max(...shares))] += cells - sum(shares, (share) => share);
  return COPY_STATES.flatMap((state, at) => Array(shares[at]).fill(state));
}

/** A grid of at most `rows` by `columns` marks: one for each copy if they fit, and otherwise one for each share. */
export function smallGrid(job, rows = 2, columns = 20) {
  const copies = copiesOf(job);
  const marks = job.array.count > rows * columns ? inProportion(copies, rows * columns) : copies.states;
  const style = { "--rows": Math.ceil(marks.length / columns) };
  const label = copyCounts(job);
  return h("span.small-grid", { role: "img", "aria-label": label, title: label, style }, marks.map(copyMark));
}
