// An origin's rate, knee and pushbacks over time.

import { unitOf } from "./words.js";

/** @typedef {import("./timeline.js").Point} Point */
/** @typedef {{x: (time: number) => number, y: (rate: number) => number}} Scales */

const HEIGHT = 190;
const MARGIN = { top: 16, right: 8, bottom: 22, left: 58 };
const SHORTEST_SPAN_MS = 10000;
const DAY_MS = 86400000;

/**
 * @param {Point[]} timeline oldest first
 * @param {OriginEvent[]} pushbacks
 * @param {{now: number, seconds: number, width: number}} view
 */
export function chart(timeline, pushbacks, { now, seconds, width }) {
  const all = timeline.map((point) => ({ ...point, time: Math.min(point.time, now) }));
  const start = Math.min(Math.max(all[0]?.time ?? now, now - seconds * 1000), now - SHORTEST_SPAN_MS);
  // The last reading before the start still holds at the start.
  const points = all.slice(Math.max(all.findLastIndex((point) => point.time <= start), 0));

  const highest = Math.max(...points.flatMap((point) => [point.rate ?? 0, point.knee ?? 0])) || 1;
  const [unitSeconds, unit] = unitOf(highest);
  const step = roundStep((highest * unitSeconds) / 4);
  const steps = Math.ceil((highest * unitSeconds) / step);
  const [plotWidth, plotHeight] = [width - MARGIN.left - MARGIN.right, HEIGHT - MARGIN.top - MARGIN.bottom];
  /** @type {Scales} */
  const scales = {
    x: (time) => Math.round(MARGIN.left + (Math.max(time - start, 0) / (now - start)) * plotWidth),
    y: (rate) => Math.round(MARGIN.top + (1 - (rate * unitSeconds) / (step * steps)) * plotHeight),
  };

  const grid = Array.from({ length: steps + 1 }, (_, n) => {
    const y = scales.y((n * step) / unitSeconds);
    const label = n === 0 ? "0" : `${Number((n * step).toPrecision(3))}/${unit}`;
    return [
      shape("path", { class: "grid", d: `M${MARGIN.left} ${y + 0.5}h${plotWidth}` }),
      shape("text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, label),
    ];
  });
  const times = ["start", "middle", "end"].map((anchor, n) => {
    const time = start + ((now - start) * n) / 2;
    return shape("text", { x: scales.x(time), y: HEIGHT - 5, "text-anchor": anchor }, clock(time, now - start));
  });
  const marks = pushbacks.filter((event) => Date.parse(event.at) >= start).map((event) => {
    const d = `M${scales.x(Math.min(Date.parse(event.at), now))} 12l-5 -9h10zV${scales.y(0)}`;
    const title = shape("title", {}, `${new Date(event.at).toLocaleString()}: ${event.text}`);
    return shape("path", { class: "pushback", d }, title);
  });
  const area = stairs(points.map((point) => ({ ...point, rate: point.rate ?? 0 })), "rate", scales, now);
  return shape(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Rate, knee and pushbacks over time" },
    ...grid.flat(),
    ...times,
    shape("path", { class: "area", d: area && `${area}V${scales.y(0)}H${scales.x(points[0]?.time ?? now)}` }),
    ...marks,
    shape("path", { class: "knee", d: stairs(points, "knee", scales, now) }),
    shape("path", { class: "rate", d: stairs(points, "rate", scales, now) }),
  );
}

/**
 * Each value holds until the next point, and a missing one leaves a gap.
 * @param {Point[]} points
 * @param {"rate" | "knee"} series
 * @param {Scales} scales
 * @param {number} now
 */
function stairs(points, series, { x, y }, now) {
  const treads = points.map((point, n) => {
    const value = point[series];
    if (value === null) return "";
    const riser = (points[n - 1]?.[series] ?? null) === null ? `M${x(point.time)} ${y(value)}` : `V${y(value)}`;
    return `${riser}H${x(points[n + 1]?.time ?? now)}`;
  });
  return treads.join("");
}

/**
 * The next 1, 2 or 5 times a power of ten.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return ([1, 2, 5].find((factor) => factor * power >= least) ?? 10) * power;
}

/**
 * @param {number} time
 * @param {number} spanMs
 */
function clock(time, spanMs) {
  const date = new Date(time);
  return spanMs > DAY_MS
    ? date.toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" })
    : date.toLocaleTimeString([], { hourCycle: "h23" });
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}
