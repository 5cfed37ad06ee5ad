// One job as the Job page follows it: its record in the history, and its row in a feed while it has one.

import { callApi } from "../lib/api.js";
import { isRewound, onClockChange } from "../rewind/clock.js";
import { poll, withLiveRow } from "./history.js";
import { jobFeeds, liveRowOf } from "./live-row.js";

const POLL_MS = 10_000;
const SETTLE_MS = [0, 1000, 3000]; // the history is written a moment after the feed changes

export class FollowedJob {
  /** Whether the history has answered. Until then, no row does not mean that there is no job. */
  known = false;
  problem = "";
  #record = null;
  #milestone;

  /** Without a `uid` it follows the newest job of that name. */
  constructor(key, uid, refresh) {
    Object.assign(this, { key, uid, refresh });
    [this.feed] = jobFeeds(key, () => this.#feedChanged());
    this.reload = poll(() => this.#load(), POLL_MS);
    onClockChange(this.reload);
  }

  /** The job's row in the feed. Telemetry, rings and checkpoints go by its name, and so belong only to this job. */
  get live() {
    const row = liveRowOf(this.key);
    return !this.uid || row?.uid === this.uid ? row : undefined;
  }

  get row() {
    const { live } = this;
    if (isRewound() || !this.#record || (live && live.uid !== this.#record.uid)) return live;
    return withLiveRow(this.#record, live);
  }

  async #load() {
    const serverAway = this.feed.problem && !this.feed.connected;
    if (isRewound() || serverAway) return;
    try {
      this.#record = (await callApi(`jobs/${this.key}/record?${new URLSearchParams({ uid: this.uid })}`)).job;
      Object.assign(this, { known: true, problem: "" });
    } catch (error) {
      this.problem = error.message;
    }
    this.refresh();
  }

  #feedChanged() {
    const { live } = this;
    const milestone = [live?.uid, live?.epoch, live?.phase, live?.held && live.message].join();
    if (this.#milestone !== undefined && milestone !== this.#milestone) {
      for (const ms of SETTLE_MS) setTimeout(this.reload, ms);
    }
    this.#milestone = milestone;
    this.refresh();
  }
}
