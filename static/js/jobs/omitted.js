// The note under a table of jobs that is drawn from the brief form of the `jobs` feed.

import { h } from "../lib/dom.js";
import { queryParam } from "../lib/filters.js";
import { formatNumber } from "../lib/format.js";

export function omittedNote({ omitted }) {
  if (!omitted) return null;
  const search = queryParam("q") ? `?${new URLSearchParams({ q: queryParam("q") })}` : "";
  return [
    `${formatNumber(omitted)} more ${omitted === 1 ? "is" : "are"} not listed or searched here. `,
    h("a", { href: `/jobs/${search}` }, "The Jobs page"),
    " finds them all.",
  ];
}
