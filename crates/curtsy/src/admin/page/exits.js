// The table of exits: each one's health, last error, traffic, waste and cost.

import { element, find, show } from "./dom.js";
import { badge, health } from "./states.js";
import { NONE, budgetAmount, bytes, count, number } from "./words.js";

const FIRST_EXITS = 10;
const MORE_EXITS = 100;

export class ExitList {
  #limit = FIRST_EXITS;
  #card = find("exits", HTMLElement);
  #more = find("more-exits", HTMLButtonElement);
  #alarm = find("exits-out", HTMLButtonElement);

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.#more.addEventListener("click", () => {
      this.#limit += MORE_EXITS;
      refresh();
    });
    this.#alarm.addEventListener("click", () => this.#card.focus());
  }

  /**
   * @param {ExitRow[]} exits
   * @param {boolean} isInFleet
   */
  render(exits, isInFleet) {
    const [out, usable] = [exits.filter((exit) => exit.health !== "up"), exits.filter((exit) => exit.health === "up")];
    this.#alarm.hidden = out.length === 0;
    show(this.#alarm, [`${number(out.length)} of ${count(exits.length, "exit")} out of use`]);
    this.#card.hidden = out.length === 0 && exits.every(isDefaultExit);

    // Of a pool that is not listed whole, the rest are those that waste the most, as in `curtsy exits`.
    if (exits.length > this.#limit) usable.sort((a, b) => b.wasted_bytes - a.wasted_bytes);
    show(find("exit-rows", HTMLElement), [...out, ...usable].slice(0, this.#limit).flatMap(exitRows));
    show(find("exit-totals", HTMLElement), [exitTotals(exits), isInFleet ? " These are this instance's own." : ""]);
    this.#more.hidden = exits.length <= this.#limit;
  }
}

/**
 * The one that a configuration without exits has.
 * @param {ExitRow} exit
 */
function isDefaultExit(exit) {
  return exit.name === "direct" && exit.kind === "direct" && exit.cost === null && exit.budgets.length === 0;
}

/** @param {ExitRow} exit */
function exitRows(exit) {
  const figures = element(
    "tr",
    "",
    element("td", "", element("strong", "", exit.name)),
    element("td", "word", badge(health(exit))),
    element("td", "number optional", number(exit.requests)),
    element("td", "number", bytes(exit.bytes)),
    element("td", "number", bytes(exit.wasted_bytes)),
    element("td", "number", exit.cost?.toFixed(2) ?? NONE),
  );
  const facts = [
    exit.identity === exit.name ? exit.kind : `${exit.kind}, as ${exit.identity}`,
    ...exit.budgets.map((it) => `${budgetAmount(it, it.used)} of ${budgetAmount(it, it.limit)} per ${it.period}`),
    ...(exit.last_error ? [`last error: ${exit.last_error}`] : []),
  ];
  const note = element("td", "", facts.join("; "));
  note.setAttribute("colspan", String(figures.children.length));
  return [figures, element("tr", "note", note)];
}

/** @param {ExitRow[]} exits */
function exitTotals(exits) {
  /** @param {"bytes" | "wasted_bytes" | "cost" | "wasted_cost"} field */
  const sum = (field) => exits.reduce((total, exit) => total + (exit[field] ?? 0), 0);
  const hasPrices = exits.some((exit) => exit.cost !== null);
  /** @param {number} cost */
  const price = (cost) => (hasPrices ? ` (cost ${cost.toFixed(2)})` : "");
  const traffic = bytes(sum("bytes")) + price(sum("cost"));
  const waste = bytes(sum("wasted_bytes")) + price(sum("wasted_cost"));
  return `${count(exits.length, "exit")} carried ${traffic}, with ${waste} wasted on refusals and block pages.`;
}
