// The columns and the search of the tables of nodes, in the pages and in the admin.

import { nodeLink, pill } from "../lib/components.js";
import { h } from "../lib/dom.js";
import { searchMatcher } from "../lib/filters.js";
import { byName, formatNumber, pluralise, UNITS } from "../lib/format.js";
import { nodeStates } from "./labels.js";

export const NODE_NAME_COLUMN = ["Node", (_, name) => nodeLink(name)];
export const NODE_STATE_COLUMN = ["State", (node) => h("div.pills", nodeStates(node).map(pill))];
export const NODE_DETAIL_COLUMNS = [
  ["Domain", (node) => node.domain],
  ["Model", (node) => node.model],
];

export const formatInUse = (held, total, unit, profile) =>
  `${formatNumber(held)} of ${pluralise(total, UNITS[unit])}${profile ? ` (${profile})` : ""}`;

let sortedNames = [];

/** Sorting thousands of names takes longer than a frame, so it is done only when a node has come or gone. */
function inNameOrder(rows) {
  if (sortedNames.length !== rows.size || !sortedNames.every((name) => rows.has(name))) {
    sortedNames = [...rows.keys()].sort(byName);
  }
  return sortedNames.map((name) => [name, rows.get(name)]);
}

export function matchingNodes(rows, ownersOf) {
  const matches = searchMatcher();
  const texts = (name, node) => [
    name,
    node.domain,
    node.model,
    nodeStates(node).map(([label]) => label),
    ownersOf(node),
  ];
  return inNameOrder(rows).filter(([name, node]) => matches(() => texts(name, node)));
}
