// The state of an origin, a bucket or an exit, as a word or two and the class that colours them.

import { element } from "./dom.js";
import { count, number, span } from "./words.js";

/** @typedef {[word: string, tone: string]} State */

/** @type {Record<string, State>} */
const HEALTH_STATES = {
  up: ["up", "good"],
  down: ["down", "bad"],
  disabled: ["disabled", "faint"],
  "budget-spent": ["over budget", "warning"],
};

/**
 * By `stopped_by` and `waiting_for`. Any other cause goes by its own name.
 * @type {Record<string, State>}
 */
const CAUSE_STATES = {
  outage: ["down", "bad"],
  exit: ["no exit", "bad"],
  budget: ["over budget", "bad"],
  hold: ["held", "bad"],
  robots: ["robots.txt", "warning"],
  experiment: ["testing", "warning"],
};

/**
 * `state_rank` in `report/lists.rs` sorts in this order.
 * @param {Pace & Partial<OriginRow>} pace
 * @returns {State}
 */
export function state(pace) {
  const { exits = 1, exits_held: held = 0 } = pace;
  if (pace.paused) return ["paused", "warning"];
  if (pace.stopped_by) return causeState(pace.stopped_by);
  if (held > 0 && held < exits) return [`${number(held)} held`, "bad"];
  if (pace.held_for > 0) return [`held ${span(pace.held_for)}`, "bad"];
  if (pace.waiting_for && pace.waiting_for !== "pace") return causeState(pace.waiting_for);
  if (pace.unseen) return ["unseen", "warning"];
  return pace.phase === "cruise" ? ["cruising", "good"] : ["measuring", "warning"];
}

/**
 * @param {string} cause
 * @returns {State}
 */
function causeState(cause) {
  return CAUSE_STATES[cause] ?? [cause, "warning"];
}

/**
 * Why an origin is in its state.
 * @param {OriginRow} origin
 */
export function stateNote(origin) {
  if (origin.paused) return "nothing is sent";
  if (origin.stopped_by) return origin.reason;
  const exits = origin.exits > 1 ? `${count(origin.exits, "exit")}; ` : "";
  const demand = origin.set_by === "demand" && origin.rate !== null ? "; not all in use" : "";
  return exits + origin.reason + demand;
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
