// The table of origins. The daemon searches, sorts and pages, so the page's work does not grow with their number.

import { daemonTime } from "./api.js";
import { element, find, show } from "./dom.js";
import { linkTo } from "./panes.js";
import { badge, state, stateNote } from "./states.js";
import { ago, count, knee, number, rate } from "./words.js";

const PAGE_SIZE = 50;

export class OriginList {
  #sort = "last_used";
  #reverse = false;
  #offset = 0;
  #search = find("search", HTMLInputElement);
  #rows = find("origins", HTMLTableSectionElement);
  #previous = find("previous", HTMLButtonElement);
  #next = find("next", HTMLButtonElement);
  #headings = [...find("list", HTMLElement).querySelectorAll("th")];
  #refresh;

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.#refresh = refresh;
    this.#search.addEventListener("input", () => this.#turnTo(0));
    this.#previous.addEventListener("click", () => this.#turnTo(this.#offset - PAGE_SIZE));
    this.#next.addEventListener("click", () => this.#turnTo(this.#offset + PAGE_SIZE));
    for (const heading of this.#headings) {
      heading.addEventListener("click", () => {
        const { sort = "origin" } = heading.dataset;
        [this.#sort, this.#reverse] = [sort, sort === this.#sort && !this.#reverse];
        this.#turnTo(0);
      });
    }
    this.#rows.addEventListener("click", ({ target }) => {
      if (target instanceof Element && !target.closest("a")) target.closest("tr")?.querySelector("a")?.click();
    });
  }

  get isFiltered() {
    return this.#search.value.trim() !== "";
  }

  get path() {
    const query = new URLSearchParams({
      search: this.#search.value,
      sort: this.#sort,
      reverse: String(this.#reverse),
      offset: String(this.#offset),
      limit: String(PAGE_SIZE),
    });
    return `v1/origins?${query}`;
  }

  /**
   * @param {Origins} page
   * @param {string} chosen
   */
  render({ origins, total }, chosen) {
    if (origins.length === 0 && this.#offset > 0) return this.#turnTo(0);
    const focused = this.#rows.querySelector("a:focus")?.textContent;
    show(this.#rows, origins.map((origin) => originRow(origin, origin.origin === chosen)));
    // Rows are reused by position, and the focus belongs to an origin.
    if (focused) this.focus(focused);
    const direction = (this.#sort === "origin") === this.#reverse ? "descending" : "ascending";
    for (const heading of this.#headings) heading.ariaSort = heading.dataset.sort === this.#sort ? direction : null;

    const end = this.#offset + origins.length;
    const part = total > PAGE_SIZE ? `${number(this.#offset + 1)} to ${number(end)} of ` : "";
    show(find("range", HTMLElement), [total === 0 ? "No origin matches." : part + count(total, "origin")]);
    this.#previous.hidden = this.#next.hidden = total <= PAGE_SIZE;
    this.#previous.disabled = this.#offset === 0;
    this.#next.disabled = end >= total;
  }

  /** @param {string} origin */
  focus(origin) {
    const links = [...this.#rows.querySelectorAll("a")];
    links.find((link) => link.textContent === origin)?.focus({ preventScroll: true });
  }

  /** @param {number} offset */
  #turnTo(offset) {
    this.#offset = Math.max(offset, 0);
    this.#refresh();
  }
}

/**
 * @param {OriginRow} origin
 * @param {boolean} isChosen
 */
function originRow(origin, isChosen) {
  const link = element("a", "", origin.origin);
  link.setAttribute("href", linkTo(origin.origin));
  const row = element(
    "tr",
    "",
    element("td", "", link, element("small", "", stateNote(origin))),
    element("td", "word", badge(state(origin))),
    element("td", "number", rate(origin.rate)),
    element("td", "number", knee(origin)),
    element("td", "number optional", number(origin.queued)),
    element("td", "number optional faint", ago(origin.last_used, daemonTime())),
  );
  row.ariaCurrent = String(isChosen);
  return row;
}
