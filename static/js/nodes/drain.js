// The dialog that drains a node, at once or after waiting for its jobs.

import { confirmAction, selectChoice } from "../lib/api.js";

const WAITS = [
  ["Evict them now", {}],
  ...[1, 6, 24].map((hours) => [`Wait for jobs, at most ${hours} h`, { waitForJobs: true, waitSeconds: hours * 3600 }]),
  ["Wait for jobs, however long they take", { waitForJobs: true }],
];

export function confirmDrain(name) {
  const choice = selectChoice("Running jobs", WAITS);
  confirmAction({ title: `Drain ${name}`, action: "drain", target: name, path: `nodes/${name}/drain`, choice });
}
