// The daemon as a whole: its totals, its troubles, and how to send it a first request.

import { daemonTime } from "./api.js";
import { setTrouble } from "./banner.js";
import { command, commandNeeds } from "./commands.js";
import { find, show } from "./dom.js";
import { count, number, span } from "./words.js";

/** @param {Status} status */
export function showOverview({ fleet, listen, ...status }) {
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
  show(find("run", HTMLElement), [command("run -- python scraper.py")]);
  show(find("probe", HTMLElement), [command("probe https://example.com/list")]);
  show(find("needs", HTMLElement), commandNeeds());

  const isApart = fleet?.mode === "apart";
  setTrouble("fleet", isApart ? `Redis is away: keeping to a 1/${fleet.instances} share of the last known rates.` : "");
  setTrouble("saving", status.saving ? "" : "The state cannot be saved; the log says why.");
}
