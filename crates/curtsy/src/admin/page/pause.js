// The button that pauses and resumes the origin on show.

import { Failure, ask, originPath } from "./api.js";
import { setTrouble } from "./banner.js";
import { find, show } from "./dom.js";

/** The button turns into its opposite, so the second half of a double click, tap or key press must find it off. */
const OFF_FOR_MS = 800;
const COMPLAIN_FOR_MS = 8000;

export class PauseButton {
  /** @type {Explanation | null} */
  #told = null;
  #complaintTimer = 0;
  #button = find("pause", HTMLButtonElement);

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.#button.addEventListener("click", async () => {
      if (!this.#told || this.#button.ariaDisabled) return;
      // `disabled` would drop the keyboard's focus.
      this.#button.ariaDisabled = "true";
      await this.#order(this.#told);
      refresh();
      setTimeout(() => (this.#button.ariaDisabled = null), OFF_FOR_MS);
    });
  }

  /** @param {Explanation | null} told */
  render(told) {
    this.#told = told;
    // A server is paused through its hosts.
    this.#button.hidden = !told || told.server_scope?.name === told.origin;
    show(this.#button, [told?.paused ? "Resume" : "Pause"]);
  }

  /** @param {Explanation} told */
  async #order({ origin, paused }) {
    const order = paused ? "resume" : "pause";
    clearTimeout(this.#complaintTimer);
    setTrouble("order", "");
    try {
      await ask(`${originPath(origin)}/${order}`, "POST");
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      setTrouble("order", `Could not ${order} ${origin}. ${error.message}`);
      this.#complaintTimer = setTimeout(() => setTrouble("order", ""), COMPLAIN_FOR_MS);
    }
  }
}
