// The Job page's view of an array: the counts, the grid of its copies, and the same copies as a table with their causes.

import { causePill, lastFailedAttempt } from "../failures/cause.js";
import { callApi } from "../lib/api.js";
import { jobUrl } from "../lib/components.js";
import { byId, h, patch } from "../lib/dom.js";
import { onFilterChange, queryParam } from "../lib/filters.js";
import { capitalise, formatDuration, formatNumber } from "../lib/format.js";
import { table } from "../lib/table.js";
import { isRewound, pageTime, withRewindTime } from "../rewind/clock.js";
import { ArrayGrid } from "./array-grid.js";
import { COPY_STATES, copiesOf, copyMark, copyStateLabel } from "./array-states.js";
import { endOf, poll } from "./history.js";

const PAGE_SIZE = 10;
const POLL_MS = 3000;

function duration(copy) {
  if (!copy?.firstAdmittedAt) return null;
  return formatDuration(
    ((endOf(copy) ? Date.parse(endOf(copy)) : pageTime()) - Date.parse(copy.firstAdmittedAt)) / 1000,
  );
}

function outcome(copy) {
  const failed = copy?.phase === "Failed" && lastFailedAttempt(copy.attempts);
  const message = capitalise(copy?.message ?? "");
  return failed ? [causePill(failed), " ", message] : h("span.muted", message);
}

export class ArrayPanel {
  #job;
  #states = [];
  #page = 0;
  #listed = []; // the indexes in the table
  #copies = new Map(); // their records, by index
  #problem = "";
  #reload;

  /** `feed` is the one that has the array's row. */
  constructor(key, feed, refresh) {
    Object.assign(this, { key, feed, refresh });
    this.grid = new ArrayGrid(
      byId("array-grid"),
      (index) => this.#describe(index),
      (index) => this.#urlOf(index),
    );
    this.#reload = poll(() => this.#load(), POLL_MS);
    onFilterChange(() => this.#turnTo(0));
    byId("copy-pages").addEventListener("click", ({ target }) => {
      if (target.dataset.turn) this.#turnTo(this.#page + Number(target.dataset.turn));
    });
    byId("find-copy").addEventListener("submit", (event) => {
      event.preventDefault();
      location.assign(this.#urlOf(byId("copy-index").valueAsNumber));
    });
  }

  show(job) {
    this.#job = job;
    const copies = copiesOf(job);
    if (copies.states !== this.#states) this.grid.show(copies.states);
    this.#states = copies.states;
    byId("copy-index").max = job.array.count - 1;
    const figure = (state) =>
      h("span", copyMark(state), h("b", formatNumber(copies[state])), copyStateLabel(state, job));
    const shown = COPY_STATES.filter((state) => copies[state] || !endOf(job));
    patch(byId("copy-counts"), shown.map(figure));
    patch(byId("array-message"), capitalise(job.message));
    this.#drawTable();
  }

  #drawTable() {
    // Until the reader chooses, the table shows what needs a look.
    const wanted = queryParam("copies") || (this.#job.array.failed ? "failed" : "all");
    for (const input of document.getElementsByName("copies")) input.checked = input.value === wanted;
    const matching = [...this.#states.keys()].filter((index) => wanted === "all" || this.#states[index] === wanted);
    this.#page = Math.max(0, Math.min(this.#page, Math.ceil(matching.length / PAGE_SIZE) - 1));
    const first = this.#page * PAGE_SIZE;
    const before = this.#listed.join();
    this.#listed = matching.slice(first, first + PAGE_SIZE);
    if (this.#listed.join() !== before) this.#reload();
    const columns = [
      ["Index", (_, index) => h("a", { href: this.#urlOf(index) }, `${index}`)],
      ["State", (_, index) => this.#stateOf(index)],
      ["Ran for", duration, "numeric"],
      ["Outcome", outcome, "prose"],
      [
        "Log",
        (copy, index) => copy?.epoch > 0 && byId("log") && h("a", { href: `${this.#urlOf(index)}#logs` }, "Read"),
      ],
    ];
    const entries = this.#listed.map((index) => [index, this.#recordOf(index)]);
    patch(
      byId("copy-table"),
      entries.length ? table(columns, entries) : h("p.muted", "No copy is in that state."),
      this.#problem && h("p.error-text", this.#problem),
    );
    const last = first + entries.length;
    const turn = (label, step, possible) =>
      h("button.btn", { type: "button", "data-turn": step, disabled: !possible }, label);
    patch(
      byId("copy-pages"),
      matching.length > PAGE_SIZE && [
        h("span.muted", `${formatNumber(first + 1)}–${formatNumber(last)} of ${formatNumber(matching.length)}`),
        turn("Previous", -1, first > 0),
        turn("Next", 1, last < matching.length),
      ],
    );
  }

  async #load() {
    if (!this.#listed.length || isRewound() || !this.feed.connected) return;
    try {
      const query = new URLSearchParams({ uid: this.#job.uid, indexes: this.#listed.join() });
      const { copies } = await callApi(`jobs/${this.key}/copies?${query}`);
      this.#copies = new Map(copies.map((copy) => [copy.arrayIndex, copy]));
      this.#problem = "";
    } catch (error) {
      this.#problem = `${capitalise(error.message)}. Retrying automatically.`;
    }
    this.refresh();
  }

  /** An index that is being retried has only the record of its failed copy at first. */
  #recordOf(index) {
    const copy = isRewound() ? undefined : this.#copies.get(index);
    return copy?.state === "Failed" && this.#states[index] === "waiting" ? undefined : copy;
  }

  #turnTo(page) {
    this.#page = page;
    this.refresh();
  }

  #urlOf(index) {
    return withRewindTime(`${jobUrl(this.key)}copies/${index}/?${new URLSearchParams({ array: this.#job.uid })}`);
  }

  #stateOf(index) {
    const state = this.#states[index];
    return h("span.copy-state", copyMark(state), capitalise(copyStateLabel(state, this.#job)));
  }

  #describe(index) {
    return [h("strong", `Index ${index}`), this.#stateOf(index)];
  }
}
