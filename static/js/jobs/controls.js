// The Job page's buttons that change the job itself. Each first shows a preview.

import { callApi, confirmAction, onConfirm, previewPanel } from "../lib/api.js";
import { byId, h, patch } from "../lib/dom.js";
import { briefFeed } from "../lib/feed.js";
import { byName, formatNumber } from "../lib/format.js";
import { copiesOf } from "./array-states.js";

const DEBOUNCE_MS = 250;

/** Opens the dialog that gives a waiting job another queue or priority. Its preview follows what is typed. */
function openRequeueDialog(key, job) {
  const dialog = byId("requeue-dialog");
  const form = dialog.querySelector("form");
  const { queue, priority, reason } = form.elements;
  const button = byId("requeue-confirm");
  const effects = previewPanel("requeue");
  const path = `jobs/${key}/requeue`;
  const asked = () => ({ uid: job.uid, queue: queue.value, priority: priority.valueAsNumber });
  const usable = ({ exists, namespaces }) => exists && (namespaces?.includes(job.namespace) ?? true);
  const queues = [...new Map([[job.queue, {}], ...briefFeed("queues").rows])].filter(
    ([name, row]) => name === job.queue || usable(row),
  );
  const option = ([name, { maxPriority }]) =>
    h("option", { value: name }, name, maxPriority != null && `, up to priority ${formatNumber(maxPriority)}`);
  let timer = 0;
  form.reset();
  patch(queue, queues.sort(([a], [b]) => byName(a, b)).map(option));
  queue.value = job.queue;
  priority.value = job.priority;
  form.oninput = ({ target }) => {
    if (target === reason) return;
    button.disabled = true;
    clearTimeout(timer);
    timer = setTimeout(() => priority.reportValidity() && effects.load(path, asked()), DEBOUNCE_MS);
  };
  const send = (once) => callApi(path, { ...asked(), reason: reason.value, digest: effects.digest }, once);
  onConfirm(dialog, button, send, effects.fail);
  effects.load(path, asked());
  dialog.showModal();
}

/** Binds the buttons, if the reader has them. Returns a function that updates them from the job's row. */
export function mountControls(key) {
  if (!byId("act")) return () => {};
  let job = null;
  const confirm = (title, route) => {
    const [path, same] = [`jobs/${key}/${route}`, { uid: job.uid }];
    const preview = route === "cancel" ? { action: route, target: key } : { preview: path, query: same };
    confirmAction({ title, path, body: same, ...preview });
  };
  const handlers = {
    act: () => confirm(`${job.finishedAt ? "Delete" : "Cancel"} ${job.name}`, "cancel"),
    suspend: () => confirm(`Suspend ${job.name}`, "suspend"),
    resume: () => confirm(`Resume ${job.name}`, "resume"),
    retry: () => confirm(`Retry the failed copies of ${job.name}`, "retry"),
    requeue: () => openRequeueDialog(key, job),
  };
  for (const [id, handler] of Object.entries(handlers)) byId(id).addEventListener("click", handler);

  return (row) => {
    job = row;
    const exists = Boolean(job) && !job.deletedAt;
    const changeable = exists && !(job.endedAt ?? job.finishedAt);
    Object.assign(byId("act"), { hidden: !exists, textContent: job?.finishedAt ? "Delete" : "Cancel" });
    byId("suspend").hidden = !changeable || job.suspended;
    byId("resume").hidden = !changeable || !job.suspended;
    byId("retry").hidden = !(exists && job.array?.failed);
    // A copy has the queue and the priority of its array.
    const movable = changeable && !job.arrayName && (job.array ? copiesOf(job).waiting > 0 : !job.admitted);
    byId("requeue").hidden = !movable;
    // The dialog takes its choices from this feed, which only a job that can be moved needs.
    byId("requeue").disabled = !movable || !briefFeed("queues").known;
  };
}
