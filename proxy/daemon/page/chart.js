// Calls and refusals over time, as stacked bars.

import { dress, h } from "./dom.js";

const BARS = 60;
const KINDS = /** @type {const} */ (["completed", "refused", "unknown"]);

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
const svg = (tag, attributes, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * @param {Record<string, Tally>} tallies By minutes since 1970.
 * @param {number} minutes How far back the chart goes.
 */
export function chart(tallies, minutes) {
  const [start, width] = [Math.floor(Date.now() / 60000) + 1 - minutes, minutes / BARS];
  const zero = () => ({ completed: 0, refused: 0, unknown: 0 });
  const [bars, total] = [Array.from({ length: BARS }, zero), zero()];
  for (const [minute, tally] of Object.entries(tallies)) {
    const bar = bars[Math.floor((Number(minute) - start) / width)];
    for (const kind of KINDS) {
      if (bar) [bar[kind], total[kind]] = [bar[kind] + tally[kind], total[kind] + tally[kind]];
    }
  }
  const top = Math.max(1, ...bars.map((bar) => bar.completed + bar.refused + bar.unknown));
  const when = (/** @type {number} */ minute) =>
    new Date(minute * 60000).toLocaleString(
      [],
      minutes > 60 ? { dateStyle: "medium", timeStyle: "short" } : { timeStyle: "short" },
    );
  const words = (/** @type {Tally} */ tally) =>
    KINDS.map((kind) => `${tally[kind].toLocaleString()} ${kind}`);

  const stacks = bars.map((bar, index) => {
    let y = 100;
    const parts = KINDS.filter((kind) => bar[kind] > 0).map((kind) => {
      // One unknown outcome among a million calls must still show.
      const height = Math.max(4, (bar[kind] / top) * 90);
      return svg("rect", { class: kind, x: index * 10 + 1, width: 8, y: (y -= height), height });
    });
    return svg("g", {}, svg("title", {}, `${when(start + index * width)}: ${words(bar).join(", ")}`), parts);
  });
  const legend = KINDS.map((kind, index) => h("span", { class: `key ${kind}` }, words(total)[index]));
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, legend),
    svg(
      "svg",
      {
        viewBox: `0 0 ${BARS * 10} 100`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `All calls since ${when(start)}: ${words(total).join(", ")}`,
      },
      stacks,
    ),
    h("div", { class: "axis faint" }, h("span", {}, when(start)), h("span", {}, "now")),
  );
}
