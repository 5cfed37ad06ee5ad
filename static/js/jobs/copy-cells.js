// The map feed gives the GPUs of an array's copies to the array. A copy's own page tells its GPUs from its siblings'.

import { sum } from "../lib/format.js";

/** A node's row of the map feed, in which a copy that has this many workers there holds their GPUs itself. */
export function withOwnCells(node, job, workers) {
  if (!job.arrayName || !workers) return node;
  const [array, copy] = [job.arrayName, job.name].map((name) => `${job.namespace}/${name}`);
  let left = workers * (job.gpus || sum(Object.values(job.otherGpus), (units) => units));
  const divide = ([owner, queue, units]) => {
    const own = owner === array ? Math.min(left, units) : 0;
    left -= own;
    return [
      [copy, queue, own],
      [owner, queue, units - own],
    ].filter((holding) => holding[2] > 0);
  };
  const gpus = node.gpus.map((each) => ({ ...each, held: each.held.flatMap(divide) }));
  return { ...node, gpus, colours: { ...node.colours, [copy]: node.colours?.[array] } };
}
