// The admin's live list of queues.

import { pill } from "../lib/components.js";
import { byId, coalesced, h } from "../lib/dom.js";
import { briefFeed } from "../lib/feed.js";
import { onFilterChange, searchMatcher } from "../lib/filters.js";
import { byName, capitalise, formatNumber } from "../lib/format.js";
import { PagedTable } from "../lib/table.js";
import { accessRules, quotaBar, quotaScale, runningRules } from "../scheduling/quota.js";

const refresh = coalesced(draw, 200);
const queues = briefFeed("queues").on(refresh);
let scale = 1;

function actionLinks({ version }, name) {
  const link = (verb, href) => h("a", { href, "aria-label": `${verb} ${name}` }, verb);
  const path = encodeURIComponent(name);
  return h(
    "div.pills",
    version
      ? [link("Edit", `${path}/change/`), link("Delete", `${path}/delete/`)]
      : link("Create", `add/?name=${path}`),
  );
}

const columns = [
  ["Queue", (_, name) => h("a", { href: `/queue/?q=${encodeURIComponent(name)}` }, name)],
  ["GPUs", (queue) => (queue.exists ? quotaBar(queue, scale) : pill(["No such queue", "bad"])), "prose"],
  ["Weight", (queue) => queue.exists && formatNumber(queue.weight), "numeric"],
  ["Admitted", (queue) => formatNumber(queue.counts.admitted), "numeric"],
  ["Waiting", (queue) => formatNumber(queue.counts.waiting + queue.counts.blocked), "numeric"],
  ["Who may use it", (queue) => queue.exists && capitalise(accessRules(queue).join(", ") || "anyone")],
  ["Its work", (queue) => capitalise(runningRules(queue).join(", ")), "prose"],
];
const table = new PagedTable(byId("table"), byId("create") ? [...columns, ["Change", actionLinks]] : columns, refresh);

function draw() {
  const matches = searchMatcher();
  const found = [...queues.rows].filter(([name, queue]) => matches(() => [name, queue.namespaces ?? []]));
  scale = quotaScale([...queues.rows.values()]);
  table.show(
    found.sort(([a], [b]) => byName(a, b)),
    queues.known ? "Nothing matches the search." : "No data yet.",
  );
}

onFilterChange(refresh);
refresh();
