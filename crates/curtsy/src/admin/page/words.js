// Numbers in the words that the commands use.

/** @type {[number, string][]} */
const RATE_UNITS = [[1, "s"], [60, "min"], [3600, "hour"], [86400, "day"]];
/** @type {[number, string][]} */
const SIZES = [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"]];

export const NONE = "–";

/** @param {number} n */
export function number(n) {
  return n.toLocaleString("en");
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function count(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/**
 * The shortest unit that holds at least one request, with its seconds.
 * @param {number} perSecond
 * @returns {[number, string]}
 */
export function unitOf(perSecond) {
  return RATE_UNITS.find(([seconds]) => perSecond * seconds >= 0.995) ?? [31557600, "year"];
}

/** @param {number | null} perSecond */
export function rate(perSecond) {
  if (perSecond === null) return "any";
  if (perSecond === 0) return "0";
  const [seconds, unit] = unitOf(perSecond);
  const amount = perSecond * seconds;
  return `${amount < 100 ? Number(amount.toPrecision(3)) : Math.round(amount)}/${unit}`;
}

/** @param {Pace} pace */
export function knee(pace) {
  return pace.knee === null ? NONE : `${pace.lower_bound ? "≥" : ""}${rate(pace.knee)}`;
}

/** @param {number} seconds */
export function span(seconds) {
  const whole = Math.ceil(seconds);
  if (whole < 120) return `${whole}s`;
  if (whole < 7200) return `${Math.round(whole / 60)}m`;
  return whole < 172800 ? `${Math.round(whole / 3600)}h` : `${Math.round(whole / 86400)}d`;
}

/**
 * @param {string} at
 * @param {number} now
 */
export function ago(at, now) {
  const seconds = (now - Date.parse(at)) / 1000;
  return seconds < 3 ? "now" : `${span(seconds)} ago`;
}

/** @param {number | null} ms */
export function millis(ms) {
  if (ms === null) return NONE;
  return ms < 999.5 ? `${ms.toFixed(ms < 9.95 ? 1 : 0)}ms` : `${(ms / 1000).toFixed(1)}s`;
}

/** @param {number} n */
export function bytes(n) {
  const [size, unit] = SIZES.find(([least]) => n >= least) ?? [1, "B"];
  return `${(n / size).toFixed(size > 1 ? 1 : 0)} ${unit}`;
}

/**
 * @param {Budget} budget
 * @param {number} n
 */
export function budgetAmount(budget, n) {
  return budget.kind === "bytes" ? bytes(n) : count(n, "request");
}
