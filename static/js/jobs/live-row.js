// One job's row as it is now. That of an array's copy is in the `copies` feed, and that of any other job in `jobs`.

import { feed } from "../lib/feed.js";

const FEEDS = ["jobs", "copies"];

/** Follows the job in both feeds, and returns them. */
export const jobFeeds = (key, listener) => FEEDS.map((name) => feed(name, key).on(listener));
export const liveRowOf = (key) => FEEDS.map((name) => feed(name, key).rows.get(key)).find(Boolean);
