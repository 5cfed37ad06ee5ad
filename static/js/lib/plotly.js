// The loader of Plotly, which is large. It is fetched once, and only when a page has a chart to draw.
// Also the layout that all charts share.

import { resolveColour } from "./colours.js";
import { h } from "./dom.js";

const SOURCE = "/static/plotly/plotly.min.js";

export function loadPlotly() {
  if (window.Plotly) return Promise.resolve(window.Plotly);
  const script =
    document.querySelector(`script[src="${SOURCE}"]`) ?? document.head.appendChild(h("script", { src: SOURCE }));
  return new Promise((resolve) => script.addEventListener("load", () => resolve(window.Plotly)));
}

/** The fonts and colours of the current theme, with one label for all lines under the pointer. */
export const themedLayout = () => ({
  font: { family: getComputedStyle(document.body).fontFamily, color: resolveColour("muted"), size: 11 },
  paper_bgcolor: "rgba(0,0,0,0)",
  plot_bgcolor: "rgba(0,0,0,0)",
  showlegend: false,
  hovermode: "x unified",
  hoverlabel: {
    bgcolor: resolveColour("panel"),
    bordercolor: resolveColour("border"),
    font: { color: resolveColour("text"), size: 12 },
  },
});
