// Loads the page's data, and hands it to the parts that show it.

import { ask, hasToken, setToken } from "./api.js";
import { setInvocation } from "./commands.js";
import { OriginDetail } from "./detail.js";
import { find } from "./dom.js";
import { ExitList } from "./exits.js";
import { OriginList } from "./list.js";
import { showOverview } from "./overview.js";
import { chosenOrigin, dropChoice, showChosenPane } from "./panes.js";
import { Poller } from "./poller.js";

const poller = new Poller(load, askForToken);
const refresh = () => poller.refresh();
const list = new OriginList(refresh);
const detail = new OriginDetail(refresh);
const exitList = new ExitList(refresh);
const tokenField = find("token", HTMLInputElement);

/** The list's query and the pane's origin, as they are on show. */
let onShow = { path: list.path, origin: "" };

async function load() {
  const { path } = list;
  /** @type {[Status, Origins, Exits]} */
  const [status, page, { exits }] = await Promise.all([ask("v1/status"), ask(path), ask("v1/exits")]);
  const origin = originForPane(page, path);
  const told = origin ? await OriginDetail.fetch(origin) : null;
  if (poller.isOutdated) return;

  onShow = { path, origin };
  if (chosenOrigin() && chosenOrigin() !== origin) dropChoice();
  setInvocation(status.command);
  showOnly(page.total === 0 && !list.isFiltered ? "welcome" : "board");
  showOverview(status);
  exitList.render(exits, status.fleet !== null);
  list.render(page, origin);
  detail.render(origin, told, exits);
  showChosenPane(list);
  detail.drawChart();
}

/**
 * The pane keeps its origin while rows move by themselves, so that Pause does not change its meaning under the pointer.
 * It takes the first row when the reader's own search, sort or paging leaves that origin out.
 * @param {Origins} page
 * @param {string} path
 */
function originForPane({ origins }, path) {
  const origin = chosenOrigin() || onShow.origin;
  const isLeftOut = path !== onShow.path && !origins.some((row) => row.origin === origin);
  return origin && !isLeftOut ? origin : (origins[0]?.origin ?? "");
}

function askForToken() {
  showOnly("sign-in");
  find("refused", HTMLElement).hidden = !hasToken();
  tokenField.focus();
}

/** @param {"sign-in" | "welcome" | "board"} view */
function showOnly(view) {
  for (const id of ["sign-in", "welcome"]) find(id, HTMLElement).hidden = id !== view;
  // The exits are worth seeing before the first request too.
  find("board", HTMLElement).hidden = view === "sign-in";
  find("board", HTMLElement).classList.toggle("empty", view === "welcome");
}

find("sign-in", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(tokenField.value);
  tokenField.value = "";
  refresh();
});
history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  // The list is there already, so the way back needs no answer from the daemon.
  if (!chosenOrigin()) showChosenPane(list);
  refresh();
});
document.addEventListener("visibilitychange", refresh);
refresh();
