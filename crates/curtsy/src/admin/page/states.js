// The state of an origin, a bucket or an exit, as a word or two and the class that colours them.

import { element } from "./dom.js";
import { number, span } from "./words.js";

/** @typedef {[word: string, tone: string]} State */

/** @type {Record<string, State>} */
const HEALTH_STATES = {
  up: ["up", "good"],
  down: ["down", "bad"],
  disabled: ["disabled", "faint"],
  "budget-spent": ["over budget", "warning"],
};

/**
 * @param {Pace & {exits?: number, exits_held?: number}} pace
 * @returns {State}
 */
export function state(pace) {
  const { exits = 1, exits_held: held = 0 } = pace;
  if (pace.paused) return ["paused", "warning"];
  if (held > 0 && held < exits) return [`${number(held)} held`, "bad"];
  if (pace.held_for > 0) return [`held ${span(pace.held_for)}`, "bad"];
  if (pace.unseen) return ["unseen", "warning"];
  return pace.phase === "cruise" ? ["cruising", "good"] : ["measuring", "warning"];
}

/**
 * @param {ExitRow} exit
 * @returns {State}
 */
export function health(exit) {
  // The daemon takes an exit to be up until it fails.
  if (exit.health === "up" && exit.requests === 0) return ["untried", "faint"];
  return HEALTH_STATES[exit.health] ?? [exit.health, "warning"];
}

/** @param {State} state */
export function badge([word, tone]) {
  return element("span", tone, word);
}
