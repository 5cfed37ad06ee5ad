// What leads the page of a job that has been warned or suspended because its GPUs are idle.

import { byId, h } from "../lib/dom.js";
import { briefFeed } from "../lib/feed.js";
import { timeSince } from "../lib/format.js";
import { openKeepDialog } from "./keep.js";
import { countdown, finding, localTime } from "./labels.js";

function words(notice) {
  if (notice.state === "Suspended") {
    const cause = `${finding(notice)}, so ${notice.by || "its queue's idle policy"} suspended it`;
    const remedy = "Resume puts it back in its queue, and its idle time starts from zero. No restart was spent.";
    return ["Suspended for idle GPUs", `${cause} ${timeSince(notice.at)} ago.`, remedy];
  }
  if (notice.suspendAt) {
    const cause = `${finding(notice)} when it was warned. Its workers will be stopped at ${localTime(notice.suspendAt)}.`;
    return [
      `Idle: it will be suspended ${countdown(notice)}`,
      cause,
      "To prevent that, use any of its GPUs or keep it.",
    ];
  }
  const cause = `${finding(notice)} when ${notice.by} sent this warning, ${timeSince(notice.at)} ago.`;
  return ["It leaves GPUs idle", cause, "If you have finished, cancel or suspend it. Otherwise, keep it."];
}

export function idlePanel(job) {
  if (!job.idle || job.endedAt) return null;
  const [title, cause, remedy] = words(job.idle);
  const keeps = job.idle.state === "Warned" && byId("keep-dialog");
  return h(
    "section.panel.cause.warn",
    { key: "idle", "aria-label": "Idle GPUs" },
    h("h2", title),
    h("p.cause-message", cause),
    h(
      "div.buttons",
      keeps && h("button.btn.primary", { type: "button", "data-keep": true, "data-live-only": true }, "Keep it"),
      h("span.muted", remedy),
    ),
  );
}

/** Binds the buttons that keep the job, if the reader has them. Returns a function that is given the job's row. */
export function mountKeep(key) {
  if (!byId("keep-dialog")) return () => {};
  let job = null;
  byId("page").addEventListener("click", ({ target }) => target.closest("[data-keep]") && openKeepDialog(key, job.uid));
  return (row) => {
    job = row;
    // A warning has a button of its own. This one is for an owner who knows that the job will be idle.
    const holdsGpus = job && (job.totalGpus > 0 || Object.keys(job.otherGpus).length > 0);
    const unfinished = holdsGpus && !(job.deletedAt ?? job.endedAt ?? job.finishedAt) && !job.suspended;
    byId("keep").hidden = !(unfinished && !job.idle && briefFeed("queues").rows.get(job.queue)?.idleSeconds);
  };
}
