// A job far back in line has no position, reason or estimate in its row, so a page that shows them asks for them.

import { poll } from "../jobs/history.js";
import { callApi } from "../lib/api.js";
import { isRewound } from "../rewind/clock.js";

const POLL_MS = 3000;

export const isFarBack = (job) => job?.reason === "InLine" && Boolean(job.explanation);

/** Follows the place of one job for as long as it is far back. */
export class PlaceInLine {
  #uid = null; // of the job to ask about
  #answer = null;

  constructor(key, refresh) {
    Object.assign(this, { key, refresh });
    this.reload = poll(() => this.#load(), POLL_MS);
  }

  /** The row, with the latest answer if it is far back. */
  complete(job) {
    const uid = isFarBack(job) && !isRewound() ? job.uid : null;
    if (uid !== this.#uid) {
      this.#uid = uid;
      this.#answer = null;
      if (uid) this.reload();
    }
    if (!this.#answer) return job;
    const { message, position, remedy, startsAt, basis, blocker } = this.#answer;
    const explanation = { position: position ?? 0, remedy: remedy ?? "", startsAt, basis, blocker };
    return { ...job, message, explanation };
  }

  async #load() {
    const uid = this.#uid;
    if (!uid) return;
    // If the question fails, the last answer goes too, since it may no longer be true.
    const answer = await callApi(`jobs/${this.key}/why`).catch(() => null);
    if (uid === this.#uid) this.#answer = answer?.basis ? answer : null;
    this.refresh();
  }
}
