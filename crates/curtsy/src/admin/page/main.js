// Keeps the page up to date.

import { Refusal, ask, daemonTime, hasToken, setToken } from "./api.js";
import { OriginDetail } from "./detail.js";
import { find, show } from "./dom.js";
import { OriginList } from "./list.js";
import { count, number, span } from "./words.js";

const REFRESH_MS = 1000;
/** A daemon with a great many origins spends at most a tenth of a core on an open page. */
const REST_PER_WORK = 9;
const COMPLAIN_FOR_MS = 8000;

const list = new OriginList(refresh);
const detail = new OriginDetail(refresh, complain);
const tokenField = find("token", HTMLInputElement);

let timer = 0;
let isLoading = false;
/** The reader has asked for something else since the load under way began. */
let isOutdated = false;
let complaint = { text: "", until: 0 };
/** What a wide screen shows until an origin is chosen. It stays put while the rows change places. */
let firstOrigin = "";

/** One load at a time, however fast someone types. */
async function refresh() {
  clearTimeout(timer);
  isOutdated = isLoading;
  if (isLoading) return;
  isLoading = true;
  const began = performance.now();
  const goesOn = await load().then(() => true, explainFailure);
  isLoading = false;
  const rest = Math.max(REFRESH_MS, (performance.now() - began) * REST_PER_WORK);
  if (isOutdated || (goesOn && !document.hidden)) timer = setTimeout(refresh, isOutdated ? 0 : rest);
}

async function load() {
  const chosen = new URLSearchParams(location.hash.slice(1)).get("origin");
  /** @type {[Status, Origins]} */
  const [status, page] = await Promise.all([ask("v1/status"), ask(list.path)]);
  firstOrigin ||= page.origins[0]?.origin ?? "";
  const name = chosen || firstOrigin;
  const told = name ? await OriginDetail.fetch(name) : null;
  if (isOutdated) return;

  showOnly(page.total === 0 && !list.isFiltered ? "welcome" : "board");
  find("board", HTMLElement).classList.toggle("chosen", Boolean(chosen));
  document.title = chosen ? `${chosen} · curtsy` : "curtsy";
  showStatus(status);
  list.render(page, name);
  detail.render(name, told);
}

/** @param {Status} status */
function showStatus({ fleet, listen, ...status }) {
  const totals = [
    count(Object.values(status.requests).reduce((sum, n) => sum + n, 0), "request"),
    count(status.pushbacks, "pushback"),
    `${number(status.queued)} queued`,
    `up ${span(Math.max(daemonTime() - Date.parse(status.started_at), 0) / 1000)}`,
    ...(fleet?.mode === "shared" ? [`fleet of ${fleet.instances}, sharing through Redis`] : []),
    `version ${status.version}`,
  ];
  show(find("totals", HTMLElement), [totals.join(" · ")]);
  // A proxy that listens on every address is reached at the one that served this page.
  show(find("listen", HTMLElement), [`http://${listen?.replace(/^(0\.0\.0\.0|\[::\])/, location.hostname)}`]);
  showTrouble(false, [
    fleet?.mode === "apart" ? `Redis is away: keeping to a 1/${fleet.instances} share of the last known rates.` : "",
    status.saving ? "" : "The state cannot be saved; the log says why.",
  ]);
}

/**
 * @param {unknown} error
 * @returns {boolean} whether trying again can help
 */
function explainFailure(error) {
  if (error instanceof Refusal && error.status === 401) {
    showOnly("sign-in");
    showTrouble(false, []);
    find("refused", HTMLElement).hidden = !hasToken();
    tokenField.focus();
    return false;
  }
  const cause = error instanceof Refusal ? `curtsy says: ${error.message}.` : "curtsy does not answer.";
  showTrouble(true, [cause, "Trying again."]);
  return true;
}

/** @param {string} text */
function complain(text) {
  complaint = { text, until: Date.now() + COMPLAIN_FOR_MS };
  refresh();
}

/**
 * @param {boolean} isStale
 * @param {string[]} sentences
 */
function showTrouble(isStale, sentences) {
  const text = [Date.now() < complaint.until ? complaint.text : "", ...sentences].filter(Boolean).join(" ");
  const banner = find("trouble", HTMLElement);
  banner.hidden = !text;
  show(banner, [text]);
  document.body.classList.toggle("stale", isStale);
}

/** @param {"sign-in" | "welcome" | "board"} view */
function showOnly(view) {
  for (const id of ["sign-in", "welcome", "board"]) find(id, HTMLElement).hidden = id !== view;
}

find("sign-in", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(tokenField.value);
  tokenField.value = "";
  refresh();
});
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  refresh();
});
document.addEventListener("visibilitychange", refresh);
refresh();
