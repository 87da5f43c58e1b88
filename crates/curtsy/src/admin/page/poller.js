// When the page loads its data, and what it says while that is slow or fails.

import { Failure } from "./api.js";
import { setTrouble } from "./banner.js";
import { find, show } from "./dom.js";
import { span } from "./words.js";

const MIN_REST_MS = 1000;
const MAX_REST_MS = 15000;
/** A daemon with a great many origins should spend about a tenth of a core on an open page, at most. */
const REST_PER_WORK = 9;
/** Only this many slow loads in a row lengthen the rest, since a single one says nothing about the daemon's work. */
const LOADS_REMEMBERED = 3;
const SLOW_AFTER_MS = 3000;

export class Poller {
  /** The reader has asked for something else since the load under way began. */
  isOutdated = false;
  #isLoading = false;
  #hasFailed = false;
  #timer = 0;
  /** @type {number[]} */
  #durations = [];
  /** @type {Date | null} */
  #loadedAt = null;
  #load;
  #askForToken;

  /**
   * @param {() => Promise<void>} load
   * @param {() => void} askForToken
   */
  constructor(load, askForToken) {
    this.#load = load;
    this.#askForToken = askForToken;
  }

  /** One load at a time, however fast someone types. */
  async refresh() {
    clearTimeout(this.#timer);
    this.isOutdated = this.#isLoading;
    if (this.#isLoading) return;
    this.#isLoading = true;
    const goesOn = await this.#tryLoad();
    this.#isLoading = false;

    const work = this.#durations.length < LOADS_REMEMBERED ? 0 : Math.min(...this.#durations);
    const rest = Math.min(Math.max(work * REST_PER_WORK, MIN_REST_MS), MAX_REST_MS);
    show(find("interval", HTMLElement), [rest > 2 * MIN_REST_MS ? `updated every ${span((work + rest) / 1000)}` : ""]);
    if (this.isOutdated) this.refresh();
    else if (goesOn && !document.hidden) this.#timer = setTimeout(() => this.refresh(), rest);
  }

  /** @returns {Promise<boolean>} whether loading again can help */
  async #tryLoad() {
    const began = performance.now();
    const slow = setTimeout(() => {
      if (!this.#hasFailed) this.#showStale("curtsy is slow to answer.");
    }, SLOW_AFTER_MS);
    try {
      await this.#load();
      this.#durations = [...this.#durations, performance.now() - began].slice(-LOADS_REMEMBERED);
      this.#hasFailed = false;
      this.#loadedAt = new Date();
      setTrouble("connection", "");
      return true;
    } catch (error) {
      this.#durations = [];
      this.#hasFailed = true;
      return this.#explain(error);
    } finally {
      clearTimeout(slow);
    }
  }

  /**
   * @param {unknown} error
   * @returns {boolean} whether loading again can help
   */
  #explain(error) {
    if (!(error instanceof Failure)) {
      reportError(error);
      this.#showStale("This page cannot read curtsy's answer. If curtsy was upgraded, reload the page.");
    } else if (error.status === 401) {
      setTrouble("connection", "");
      this.#askForToken();
      return false;
    } else {
      this.#showStale(`${error.message} Trying again.`);
    }
    return true;
  }

  /** @param {string} cause */
  #showStale(cause) {
    const age = this.#loadedAt ? ` What you see is from ${this.#loadedAt.toLocaleTimeString()}.` : "";
    setTrouble("connection", cause + age);
  }
}
