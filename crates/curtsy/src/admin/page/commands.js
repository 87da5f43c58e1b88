// Commands in hints, written so that they reach this daemon.

import { element } from "./dom.js";

/** @type {Invocation} */
let invocation = { prefix: "curtsy", needs: [] };

/** @param {Invocation} given */
export function setInvocation(given) {
  invocation = given;
}

/** @param {string} words what follows `curtsy` */
export function command(words) {
  return `${invocation.prefix} ${words}`;
}

/** What to do before a command, if anything. */
export function commandNeeds() {
  const names = invocation.needs.map((name) => `\`${name}\``).join(" and ");
  return names ? withCode(`Before a command, export ${names} with the daemon's setting.`) : [];
}

/** @param {string} text with names of settings and commands between backticks */
export function withCode(text) {
  return text.split("`").map((part, n) => {
    if (n % 2 === 0) return part;
    return element("code", "", part.startsWith("curtsy ") ? command(part.slice("curtsy ".length)) : part);
  });
}
