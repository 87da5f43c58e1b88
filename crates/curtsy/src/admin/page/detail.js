// One origin: why it has its rate, how that came about, and the button to pause it.

import { Refusal, ask, daemonTime } from "./api.js";
import { chart } from "./chart.js";
import { find, show } from "./dom.js";
import { sections } from "./sections.js";

const MAX_SAMPLES = 2000;
const COPIED_FOR_MS = 1500;

export class OriginDetail {
  /** @type {Explanation | null} */
  #told = null;
  /**
   * Changes seen while the origin is open. Its events leave out the small steps of a recovery.
   * @type {Reading[]}
   */
  #samples = [];
  #summary = find("summary", HTMLElement);
  #pause = find("pause", HTMLButtonElement);
  #copy = find("copy", HTMLButtonElement);
  #span = find("span", HTMLSelectElement);

  /**
   * @param {() => void} refresh
   * @param {(message: string) => void} complain
   */
  constructor(refresh, complain) {
    this.#span.addEventListener("change", () => this.#drawChart());
    addEventListener("resize", () => this.#drawChart());
    this.#copy.addEventListener("click", () => this.#copySummary());
    this.#pause.addEventListener("click", () => {
      if (!this.#told) return;
      const order = this.#told.paused ? "resume" : "pause";
      ask(`${originPath(this.#told.origin)}/${order}`, "POST").then(refresh, (error) => {
        complain(`Could not ${order} it: ${error.message}.`);
      });
    });
  }

  /**
   * @param {string} name
   * @returns {Promise<Explanation | Refusal>} a refusal if there is no such origin
   */
  static async fetch(name) {
    try {
      return await ask(originPath(name));
    } catch (error) {
      if (error instanceof Refusal && [400, 404].includes(error.status)) return error;
      throw error;
    }
  }

  /**
   * @param {string} name
   * @param {Explanation | Refusal | null} answer
   */
  render(name, answer) {
    const told = answer instanceof Refusal ? null : answer;
    if (told?.origin !== this.#told?.origin) this.#samples = [];
    this.#told = told;
    find("detail", HTMLElement).hidden = !answer;
    find("history", HTMLElement).hidden = this.#pause.hidden = this.#copy.hidden = !told;
    show(find("name", HTMLElement), [told?.origin ?? name]);
    show(this.#summary, [answer instanceof Refusal ? answer.message : (told?.summary ?? "")]);
    show(find("sections", HTMLElement), told ? sections(told) : []);
    if (!told) return;
    show(this.#pause, [told.paused ? "Resume" : "Pause"]);
    // A server is paused through its hosts.
    this.#pause.hidden = told.server_scope?.name === told.origin;
    const last = this.#samples.at(-1);
    if (last?.rate !== told.rate || last.knee !== told.knee) {
      const sample = { at: new Date(daemonTime()).toISOString(), rate: told.rate, knee: told.knee };
      this.#samples = [...this.#samples.slice(-MAX_SAMPLES), sample];
    }
    this.#drawChart();
  }

  #drawChart() {
    const box = find("chart", HTMLElement);
    if (!this.#told || box.clientWidth === 0) return;
    const { events } = this.#told;
    const view = { now: daemonTime(), seconds: Number(this.#span.value), width: box.clientWidth };
    show(box, [chart([...events, ...this.#samples], events.filter((event) => event.kind === "pushback"), view)]);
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

/** @param {string} name */
function originPath(name) {
  return `v1/origins/${encodeURIComponent(name)}`;
}
