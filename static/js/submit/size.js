// A picture of how much a job asks for: a cell for each GPU of a gang, or for each copy of a sweep.

import { h } from "../lib/dom.js";
import { formatNumber, pluralise } from "../lib/format.js";

const MOST_COPIES = 400;
const MOST_WORKERS = 32;
const MOST_GPUS = 16;

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const andMore = (rest) => rest > 0 && h("small.muted", `+${formatNumber(rest)}`);

function gang({ gpus, workers }) {
  const cells = () => times(Math.min(gpus, MOST_GPUS) || 1, () => h("i", { class: gpus === 0 && "later" }));
  const drawn = times(Math.min(workers, MOST_WORKERS), () => h("span.worker", cells()));
  return h("div.cells", { "aria-hidden": "true" }, drawn, andMore(workers - drawn.length));
}

function sweep(copies, starting) {
  const drawn = times(Math.min(copies, MOST_COPIES), (index) => h("i", { class: index >= starting && "later" }));
  return h("div.cells.copies", { "aria-hidden": "true" }, drawn, andMore(copies - drawn.length));
}

/** `starting` is how many copies would start now. Their cells are filled. */
export function jobSize(size, starting = 0) {
  const { gpus, workers, copies, parallelism } = size;
  const total = gpus ? pluralise(gpus * workers, "GPU") : "no GPU";
  const shape = `${pluralise(workers, "worker")} with ${gpus ? pluralise(gpus, "GPU") : "no GPU"}${workers > 1 ? " each" : ""}`;
  if (!copies) return h("div.job-size", h("p", h("b", gpus ? total : "No GPU"), h("span.muted", shape)), gang(size));
  const pace =
    parallelism && parallelism < copies ? `at most ${formatNumber(parallelism)} at once` : "as many at once as fit";
  const title = `${formatNumber(copies)} ${copies === 1 ? "copy" : "copies"}`;
  return h("div.job-size", h("p", h("b", title), h("span.muted", `of ${total}, ${pace}`)), sweep(copies, starting));
}
