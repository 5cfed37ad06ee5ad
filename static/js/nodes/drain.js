// The dialog that drains a node, at once or after waiting for its jobs.

import { confirmAction } from "../lib/api.js";
import { h } from "../lib/dom.js";

const WAITS = [
  ["Evict them now", {}],
  ...[1, 6, 24].map((hours) => [`Wait for jobs, at most ${hours} h`, { waitForJobs: true, waitSeconds: hours * 3600 }]),
  ["Wait for jobs, however long they take", { waitForJobs: true }],
];

export function confirmDrain(name) {
  const select = h(
    "select",
    { id: "drain-wait" },
    WAITS.map(([label]) => h("option", label)),
  );
  const choice = {
    field: h("div.field", h("label", { for: select.id }, "Running jobs"), select),
    values: () => WAITS[select.selectedIndex][1],
  };
  confirmAction({ title: `Drain ${name}`, action: "drain", target: name, path: `nodes/${name}/drain`, choice });
}
