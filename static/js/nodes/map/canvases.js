// The canvases of a map's domains. Each canvas costs the browser a layer, so in a dense map a row of domains shares
// one. Any other is opaque, so that a browser without a GPU neither blends it nor draws what lies under it.

import { resolveColour } from "../../lib/colours.js";
import { h } from "../../lib/dom.js";

/** Gives each domain a canvas `context`, and its `origin` on that canvas in pixels. The domains must be on the page. */
export function attachCanvases(domains, ratio, shared) {
  const boxes = new Map(domains.map((domain) => [domain, domain.area.getBoundingClientRect()]));
  for (const row of Map.groupBy(domains, (domain) => (shared ? boxes.get(domain).top : domain)).values()) {
    const lefts = row.map((domain) => Math.round((boxes.get(domain).left - boxes.get(row[0]).left) * devicePixelRatio));
    const width = lefts.at(-1) + Math.ceil(row.at(-1).width * ratio);
    const height = Math.ceil(Math.max(...row.map((domain) => domain.height)) * ratio);
    const style = { width: `${width / ratio}px`, height: `${height / ratio}px` };
    const canvas = row[0].area.appendChild(h("canvas", { width, height, style }));
    // A canvas that changes constantly is cheaper in main memory than as a GPU texture.
    const context = canvas.getContext("2d", { willReadFrequently: shared, alpha: shared });
    for (const [index, domain] of row.entries())
      Object.assign(domain, { context, ratio, shared, origin: lefts[index] });
  }
}

/** Erases a box of a domain, with this margin around it. Whole pixels are erased, so that no trace is left. */
export function erase({ context, ratio, shared }, [x, y, w, h], margin) {
  const [left, top, right, bottom] = [x - margin, y - margin, x + w + margin, y + h + margin].map(
    (edge) => Math.round(edge * ratio) / ratio,
  );
  if (shared) return context.clearRect(left, top, right - left, bottom - top);
  context.globalAlpha = 1;
  context.fillStyle = resolveColour("panel");
  context.fillRect(left, top, right - left, bottom - top);
}
