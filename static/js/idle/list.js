// The idle list's column of what has been done about each job, and its buttons that warn, suspend and keep.

import { confirmAction } from "../lib/api.js";
import { byId, h } from "../lib/dom.js";
import { shortName } from "../lib/format.js";
import { openKeepDialog } from "./keep.js";
import { idlePill, isKept } from "./labels.js";

const TITLES = { "warn-idle": "Warn the owner of", "suspend-idle": "Suspend" };

/** Binds the list's buttons, and returns its further columns. `jobOf(key)` is that GpuJob in the idle row, if any. */
export function mountIdleActions(root, jobOf) {
  const { operates, namespaces } = byId("page").dataset;
  const operator = operates !== undefined;
  const granted = namespaces.split(" ").filter(Boolean);

  root.addEventListener("click", ({ target }) => {
    const { action, job: key, uid } = target.closest("[data-action]")?.dataset ?? {};
    if (action === "keep") return openKeepDialog(key, uid);
    if (!action) return;
    const path = `jobs/${key}/${action}`;
    confirmAction({ title: `${TITLES[action]} ${shortName(key)}`, path, body: { uid }, preview: path, query: { uid } });
  });

  function buttons({ job: key, namespace }) {
    const job = jobOf(key);
    if (!(operator || granted.includes(namespace))) return null;
    if (!job) return h("span.muted", "not a GpuJob");
    const kept = isKept(job.keptUntil);
    const button = (action, label, disabled) => {
      const data = { "data-action": action, "data-job": key, "data-uid": job.uid };
      return h("button.btn", { type: "button", "aria-label": `${label} ${key}`, disabled, ...data }, label);
    };
    return h(
      "div.pills",
      { "data-live-only": true },
      operator && button("warn-idle", "Warn", kept || Boolean(job.notice?.suspendAt)),
      button("suspend-idle", "Suspend", kept || job.notice?.state === "Suspended"),
      button("keep", "Keep", false),
    );
  }

  const state = ["State", ({ job }) => idlePill(jobOf(job)?.notice, jobOf(job)?.keptUntil)];
  return operator || granted.length ? [state, ["Actions", buttons]] : [state];
}
