// One origin: why it has its rate, and how that came about.

import { Failure, ask, daemonTime, originPath } from "./api.js";
import { chart } from "./chart.js";
import { find, show } from "./dom.js";
import { PauseButton } from "./pause.js";
import { sections } from "./sections.js";
import { badge, state, stateNote } from "./states.js";
import { Timeline } from "./timeline.js";
import { number } from "./words.js";

const COPIED_FOR_MS = 1500;
/** @type {Record<number, string>} */
const NO_SUCH_ORIGIN = { 400: "This is not an origin.", 404: "Nothing is known about this origin." };

export class OriginDetail {
  /** @type {Explanation | null} */
  #told = null;
  #timeline = new Timeline();
  #pane = find("detail", HTMLElement);
  #summary = find("summary", HTMLElement);
  #copy = find("copy", HTMLButtonElement);
  #span = find("span", HTMLSelectElement);
  #pause;

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.#pause = new PauseButton(refresh);
    this.#span.addEventListener("change", () => this.drawChart());
    addEventListener("resize", () => this.drawChart());
    this.#copy.addEventListener("click", () => this.#copySummary());
  }

  /**
   * @param {string} name
   * @returns {Promise<Explanation | string>} a sentence if there is no such origin
   */
  static async fetch(name) {
    try {
      return await ask(originPath(name));
    } catch (error) {
      const sentence = error instanceof Failure && NO_SUCH_ORIGIN[error.status];
      if (sentence) return sentence;
      throw error;
    }
  }

  /**
   * @param {string} name
   * @param {Explanation | string | null} answer
   * @param {ExitRow[]} exits
   */
  render(name, answer, exits) {
    const told = typeof answer === "string" ? null : answer;
    if (told?.origin !== this.#told?.origin) {
      this.#timeline = new Timeline();
      this.#pane.scrollTop = 0;
    }
    this.#told = told;
    this.#pane.hidden = !answer;
    find("history", HTMLElement).hidden = this.#copy.hidden = !told;
    this.#pause.render(told);
    show(find("name", HTMLElement), [told?.origin ?? name]);
    show(find("state", HTMLElement), told ? stateLine(told) : []);
    show(this.#summary, [typeof answer === "string" ? answer : (told?.summary ?? "")]);
    show(find("sections", HTMLElement), told ? sections(told, exits) : []);
    if (told) this.#timeline.update(told, daemonTime());
  }

  /** Apart from `render`, since it needs the pane's width, which a hidden pane lacks. */
  drawChart() {
    const box = find("chart", HTMLElement);
    if (!this.#told || box.clientWidth === 0) return;
    const pushbacks = this.#told.events.filter((event) => event.kind === "pushback");
    const view = { now: daemonTime(), seconds: Number(this.#span.value), width: box.clientWidth };
    show(box, [chart(this.#timeline.points(), pushbacks, view)]);
  }

  async #copySummary() {
    try {
      await navigator.clipboard.writeText(this.#summary.textContent ?? "");
      show(this.#copy, ["Copied"]);
      setTimeout(() => show(this.#copy, ["Copy"]), COPIED_FOR_MS);
    } catch {
      // Browsers give the clipboard only to HTTPS and localhost.
      getSelection()?.selectAllChildren(this.#summary);
    }
  }
}

/** @param {OriginRow} origin */
function stateLine(origin) {
  const queued = origin.queued > 0 ? ` · ${number(origin.queued)} queued` : "";
  return [badge(state(origin)), `${queued} · ${stateNote(origin)}`];
}
