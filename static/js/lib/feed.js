// The client of the feed protocol in docs/reference/feeds.md. It reconnects automatically and tracks how stale its
// rows are.

import { isRewound, onClockChange, pageTime, playbackSpeed, toTimestamp } from "../rewind/clock.js";
import { byName } from "./format.js";

const IDLE_TIMEOUT_MS = 8000;
const ACK_EVERY = 20;
const SIGNED_OUT = 4401;
const TOO_MANY_SOCKETS = 4429;
// A browser can have both a login and a display's cookie, so each request says which of them the page uses.
const IDENTITY = document.getElementById("wall")?.dataset.display ? "display" : "user";

export const feeds = new Map();

/** The page's shared connection to this feed, or to the one row with this key. */
export function feed(name, key = "") {
  const path = `${name} ${key}`;
  if (!feeds.has(path)) feeds.set(path, new Feed(name, key));
  return feeds.get(path);
}

/** As `feed`, in the brief form, which stays small however deep the queues are. */
export function briefFeed(name) {
  const path = `${name}?brief`;
  if (!feeds.has(path)) feeds.set(path, new Feed(name, "", true));
  return feeds.get(path);
}

/** The rows whose keys are `PREFIX/NAME`, as [NAME, row] in the order of their names. */
export function rowsUnder(source, prefix) {
  const found = [...source.rows].filter(([key]) => key.startsWith(`${prefix}/`));
  return found.map(([key, row]) => [key.slice(prefix.length + 1), row]).sort(([a], [b]) => byName(a, b));
}

/**
 * Goes to the login page, unless a listener cancels the "signed-out" event. A wall display does, since it has no
 * keyboard.
 */
export function redirectToLogin() {
  if (!dispatchEvent(new Event("signed-out", { cancelable: true }))) return;
  location.assign(`/login/?next=${encodeURIComponent(location.pathname + location.search)}`);
}

export class Feed {
  rows = new Map();
  known = false; // whether the rows have ever been current. Until then, an empty feed does not mean an empty cluster
  omitted = 0; // how many rows the brief form leaves out
  connected = false;
  problem = "";
  redisAway = false;
  freshAt = null;
  #listeners = [];
  #failures = 0;
  #timer;
  #socket;
  #seq;
  #rewound;

  constructor(name, key, brief = false) {
    this.name = name;
    this.key = key;
    this.brief = brief;
    this.#connect();
    onClockChange(() => this.#connect());
  }

  get ageSeconds() {
    return this.freshAt === null ? null : (performance.now() - this.freshAt) / 1000;
  }

  /** Adds a listener, which is called when the rows or their freshness change. */
  on(listener) {
    this.#listeners.push(listener);
    return this;
  }

  #connect() {
    this.#disconnect();
    if (isRewound() || this.#rewound) this.freshAt = null;
    this.#rewound = isRewound();
    const moment = isRewound() && { at: toTimestamp(pageTime()), speed: playbackSpeed() };
    const rows = { ...(this.key && { key: this.key }), ...(this.brief && { brief: 1 }) };
    const query = new URLSearchParams({ ...rows, ...moment, as: IDENTITY });
    this.#socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/v1/${this.name}?${query}`);
    this.#socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
    this.#socket.onclose = (event) => {
      if (event.code === SIGNED_OUT) redirectToLogin();
      this.#reconnect(event.code === TOO_MANY_SOCKETS && "the console's server has too many sockets open");
    };
    this.#resetIdleTimeout();
  }

  #disconnect() {
    clearTimeout(this.#timer);
    const socket = this.#socket;
    if (!socket) return;
    socket.onmessage = socket.onclose = null;
    // The browser logs an error if a socket is closed while it is still connecting.
    if (socket.readyState === WebSocket.CONNECTING && this.connected) socket.onopen = () => socket.close();
    else socket.close();
  }

  #resetIdleTimeout() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#reconnect(), IDLE_TIMEOUT_MS);
  }

  #receive(message) {
    this.#resetIdleTimeout();
    const state = () => [this.known, this.problem, this.connected, this.omitted].join();
    const before = state();
    this.omitted = message.omitted ?? 0;
    this.connected = true;
    this.#failures = 0;
    if (message.type === "snapshot") {
      this.rows = new Map(Object.entries(message.items));
    } else if (message.type === "delta") {
      if (message.seq !== this.#seq + 1) return this.#reconnect();
      for (const [key, row] of Object.entries(message.upsert)) this.rows.set(key, row);
      for (const key of message.remove) this.rows.delete(key);
    }
    if (message.type !== "delta") {
      this.problem = message.problem;
      this.redisAway = Boolean(message.redisAway);
      if (message.ageSeconds !== null && !isRewound()) this.freshAt = performance.now() - 1000 * message.ageSeconds;
      this.known = message.ageSeconds !== null || (this.known && message.type !== "snapshot" && !isRewound());
    }
    this.known ||= this.rows.size > 0;
    this.#seq = message.seq;
    if (message.type !== "delta" || message.seq % ACK_EVERY === 0) {
      this.#socket.send(JSON.stringify({ ack: message.seq }));
    }
    if (message.type !== "heartbeat" || before !== state()) this.#notify();
  }

  #reconnect(cause) {
    this.connected = false;
    this.problem = cause || "cannot reach the console's server";
    this.#disconnect();
    this.#notify();
    // A browser hides why a handshake was refused, so a plain request checks whether the login has expired.
    if (this.#failures % 3 === 1) {
      fetch(`/api/v1/feeds/summary?key=cluster&as=${IDENTITY}`).then(
        (answer) => answer.status === 401 && redirectToLogin(),
        () => {},
      );
    }
    this.#timer = setTimeout(
      () => this.#connect(),
      Math.min(4000, 250 * 2 ** this.#failures++) * (0.6 + 0.4 * Math.random()),
    );
  }

  #notify() {
    for (const listener of this.#listeners) listener();
  }
}
