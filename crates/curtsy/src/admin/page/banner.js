// What is wrong, in a banner that stays in view.

import { find, show } from "./dom.js";

/** In the order shown. */
const troubles = { order: "", connection: "", fleet: "", saving: "" };

/**
 * @param {keyof typeof troubles} topic
 * @param {string} text empty once it is over
 */
export function setTrouble(topic, text) {
  troubles[topic] = text;
  const all = Object.values(troubles).filter(Boolean).join(" ");
  const banner = find("trouble", HTMLElement);
  banner.hidden = !all;
  show(banner, [all]);
  document.body.classList.toggle("stale", troubles.connection !== "");
}
