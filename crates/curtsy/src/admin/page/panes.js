// Which origin the reader has chosen. A narrow screen shows either the list or that origin.

import { find } from "./dom.js";

/** Where the list was when an origin took its place. */
let listPlace = { scroll: 0, origin: "" };

/** @returns {string} empty if none is */
export function chosenOrigin() {
  return new URLSearchParams(location.hash.slice(1)).get("origin") ?? "";
}

/** @param {string} origin */
export function linkTo(origin) {
  return `#${new URLSearchParams({ origin })}`;
}

export function dropChoice() {
  history.replaceState(null, "", location.pathname + location.search);
}

/**
 * If one pane replaces the other, the scroll position and the focus go with the reader.
 * @param {import("./list.js").OriginList} origins
 */
export function showChosenPane(origins) {
  const [origin, scroll, listPane] = [chosenOrigin(), scrollY, find("list", HTMLElement)];
  const wasInView = listPane.offsetParent !== null;
  find("board", HTMLElement).classList.toggle("chosen", origin !== "");
  document.title = origin ? `${origin} · curtsy` : "curtsy";
  const isInView = listPane.offsetParent !== null;

  if (wasInView && !isInView) {
    listPlace = { scroll, origin };
    scrollTo(0, 0);
    find("name", HTMLElement).focus({ preventScroll: true });
  } else if (isInView && !wasInView) {
    scrollTo(0, listPlace.scroll);
    origins.focus(listPlace.origin);
  }
}
