// Bars of activity over time.

import { clock, count, dateTime, el, fill } from "./dom.js";

/** @import { Span, Timeline } from "./api.js" */

/** So that a moment's events do not make one bar as wide as the page. */
const fewestBars = 60;

/**
 * Heights go by the square root, so that one refusal shows beside a thousand reads.
 * @param {Timeline} timeline
 */
export function bars({ spans, start, width_ns: width }) {
  const all = spans ?? [], most = Math.max(...all.map((span) => span.events));
  const drawn = all.map((span, i) => {
    const bar = el("i", span.alerts ? "alert" : span.denied ? "denied" : span.masked ? "masked" : "");
    bar.style.height = span.events ? `${Math.max(Math.sqrt(span.events / most) * 100, 10)}%` : "0";
    const notes = [
      count(span.events, "event"), span.denied && `${count(span.denied)} denied`, span.masked && `${count(span.masked)} masked`,
      span.alerts && count(span.alerts, "alert"),
    ];
    return el("span", { title: `${clock(Date.parse(start) + (i * width) / 1e6)}: ${notes.filter(Boolean).join(", ")}` }, bar);
  });
  const chart = el("div", { className: "bars", role: "img", ariaLabel: "Events over time" }, ...drawn);
  chart.style.gridTemplateColumns = `repeat(${Math.max(all.length, fewestBars)}, 1fr)`;
  return chart;
}

/**
 * A timeline with an axis, whose bars lead to their events.
 * @param {(end: number) => void} jump
 */
export function timelineView(jump) {
  const element = el("figure", "timeline");
  /** @type {Span[]} */
  let spans = [];
  element.onpointerdown = ({ target, button }) => {
    const at = [...element.querySelectorAll(".bars > span")].findIndex((bar) => target instanceof Node && bar.contains(target));
    if (button === 0 && spans[at]?.events) jump(spans[at].end);
  };
  return {
    element,
    /** @param {Timeline} timeline */
    update(timeline) {
      spans = timeline.spans ?? [];
      const start = Date.parse(timeline.start), end = start + (Math.max(spans.length, fewestBars) * timeline.width_ns) / 1e6;
      fill(element, bars(timeline), el("figcaption", "", ...(spans.length ? [start, end] : []).map((time) => el("span", "", dateTime(time)))));
    },
  };
}
