// The columns and the search of the tables of jobs, in the pages and in the admin.
import { idleWarningPill } from "../idle/labels.js";
import { jobLink, pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { searchMatcher } from "../lib/filters.js";
import { byName, formatList, jobName, timeSince } from "../lib/format.js";
import { smallGrid } from "./array-states.js";
import { jobSize, jobState } from "./labels.js";

export const JOB_COLUMNS = [
  ["Job", (_, key) => jobLink(key)],
  ["State", (job) => h("div.pills", pill(jobState(job)), idleWarningPill(job), job.array && smallGrid(job))],
  ["Size", jobSize],
  ["Queue", (job) => job.queue],
  ["Restarts", (job) => job.restarts, "numeric"],
  ["Age", (job) => timeSince(job.createdAt), "numeric"],
  ["Submitted by", (job) => job.submittedBy || job.source],
  ["Message", (job) => job.message || formatList(job.nodes), "prose"],
];

/** The jobs that match the search, newest first. In that order, no update makes two rows change places. */
export function matchingJobs(rows) {
  const matches = searchMatcher();
  const texts = (key, job) => [jobName(key), job.queue, job.submittedBy, job.source, job.phase, jobState(job)[0]];
  return [...rows]
    .filter(([key, job]) => matches(() => texts(key, job)))
    .sort(([a, first], [b, second]) => second.createdAt.localeCompare(first.createdAt) || byName(a, b));
}
