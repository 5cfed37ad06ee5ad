// The Job page's Run again and Edit a copy, and their choice of whether the copy takes over the checkpoint.

import { confirmAction } from "../lib/api.js";
import { jobUrl } from "../lib/components.js";
import { byId } from "../lib/dom.js";

/** Binds the buttons, if the reader has them. Returns a function that updates them from the job's row. */
export function mountCopies(key) {
  const root = byId("copies");
  if (!root) return () => {};
  const box = byId("take-over");
  const link = byId("edit-copy");
  let job = null;
  let chosen = false;
  const options = () => ({ uid: job.uid, takeOver: Boolean(job.checkpoint) && box.checked });

  function show(row) {
    job = row;
    root.hidden = !job;
    if (!job) return;
    box.parentNode.hidden = !job.checkpoint;
    box.parentNode.title = job.checkpoint ?? "";
    // Whoever runs a failed job again wants to go on from where it got to. A job that runs would lose its tag.
    if (!chosen) box.checked = job.phase === "Failed";
    link.search = new URLSearchParams({ copy: key, ...options() });
  }

  box.addEventListener("input", () => {
    chosen = true;
    show(job);
  });
  byId("rerun").addEventListener("click", () => {
    const path = `jobs/${key}/rerun`;
    const done = ({ target }) => location.assign(jobUrl(target));
    confirmAction({ title: `Run ${job.name} again`, path, body: options(), preview: path, query: options(), done });
  });
  return show;
}
