// What `curtsy explain` shows below its first paragraph.

import { daemonTime } from "./api.js";
import { commandNeeds, withCode } from "./commands.js";
import { element } from "./dom.js";
import { badge, health, state } from "./states.js";
import { NONE, ago, budgetAmount, count, knee, millis, number, rate } from "./words.js";

/** @typedef {(Node | string)[]} Row */

const MAX_EVENTS = 15;
/** @type {Record<string, string>} */
const VERDICT_TONES = { ok: "good", fail: "bad" };

/**
 * @param {Explanation} told
 * @param {ExitRow[]} exits
 */
export function sections(told, exits) {
  const now = daemonTime();
  const page = told.last_block_page;
  const events = told.events.filter((event) => event.kind !== "stage-started").slice(-MAX_EVENTS).reverse();
  return [
    advice(told),
    staircase(told, now),
    section("Limits", grid({ Source: "word", Rate: "number", Why: "prose", "": "word good" },
      told.limits.map((limit) => [limit.source, rate(limit.rate), limit.detail, limit.binding ? "in force" : ""]))),
    server(told),
    buckets(told, exits),
    section("Pushback seen", grid({ Signal: "word", Times: "number", Last: "number", Evidence: "prose" },
      told.signals.map((seen) => [seen.signal, number(seen.count), ago(seen.last_at, now), seen.evidence ?? ""]))),
    section("Last block page", page && grid({ When: "word", Path: "path", "Given away by": "prose" },
      [[ago(page.at, now), page.path, page.evidence ?? NONE]]), page?.excerpt ? element("pre", "", page.excerpt) : ""),
    section("Budgets", grid({ For: "word", Used: "number", Of: "prose" }, told.budgets.map((budget) =>
      [budget.scope, budgetAmount(budget, budget.used), `${budgetAmount(budget, budget.limit)} per ${budget.period}`]))),
    section("Recent events", grid({ When: "number faint", What: "prose" }, events.map((event) =>
      [ago(event.at, now), told.exits > 1 && event.exit ? `${event.exit}: ${event.text}` : event.text]))),
    section("Next probe", told.next_probe ? element("p", "", new Date(told.next_probe).toLocaleString()) : null),
  ];
}

/** @param {Explanation} told */
function advice(told) {
  const items = told.advice.map((text) => element("li", "", ...withCode(text)));
  const needs = told.advice.some((text) => text.includes("`curtsy ")) ? commandNeeds() : [];
  return section("Advice", items.length > 0 ? element("ul", "", ...items) : null, element("p", "faint", ...needs));
}

/**
 * @param {Explanation} told
 * @param {number} now
 */
function staircase({ staircase: stairs }, now) {
  if (!stairs) return section("", null);
  const latency = "number optional";
  const columns = { Phase: "word", Rate: "number", Statuses: "prose", p50: latency, p95: latency, Verdict: "word" };
  const rows = stairs.stages.map((stage) => {
    const statuses = Object.entries(stage.statuses).map(([status, answers]) => `${answers}×${status}`).join(" ");
    const blocks = stage.soft_blocks > 0 ? `, ${count(stage.soft_blocks, "block page")}` : "";
    const result = stage.failed_by ? `${stage.verdict}: ${stage.failed_by}` : (stage.verdict ?? "under way");
    const verdict = element("span", VERDICT_TONES[stage.verdict ?? ""] ?? "faint", result);
    return [stage.phase, rate(stage.rate), statuses + blocks, millis(stage.p50_ms), millis(stage.p95_ms), verdict];
  });
  const title = stairs.running ? "Staircase under way" : `Last staircase, begun ${ago(stairs.started_at, now)}`;
  return section(title, grid(columns, rows));
}

/** @param {Explanation} told */
function server({ server_scope: scope }) {
  const columns = { Server: "word", Hosts: "prose", Evidence: "prose" };
  return section("Hosts on one server", scope && grid(columns, [[scope.name, scope.hosts.join(", "), scope.evidence]]));
}

/**
 * @param {Explanation} told
 * @param {ExitRow[]} exits
 */
function buckets(told, exits) {
  if (told.exits <= 1) return section("", null);
  const rows = told.buckets.map((bucket) => {
    // A bucket is named after an identity, which is of use while any of its exits is.
    const own = exits.filter((exit) => exit.identity === bucket.exit);
    if (own[0] && own.every((exit) => exit.health !== "up")) {
      return [bucket.exit, badge(health(own[0])), NONE, knee(bucket), own[0].last_error ?? "out of use"];
    }
    const name = bucket.exit === "*" ? "all together" : bucket.exit;
    // What requests wait for is the origin's, and only a stoppage holds for each of its exits.
    const pace = { ...bucket, stopped_by: told.stopped_by, waiting_for: null };
    return [name, badge(state(pace)), rate(bucket.rate), knee(bucket), bucket.reason];
  });
  const title = rows.length < told.exits ? `Of ${number(told.exits)} exits, those on hold and the slowest` : "By exit";
  return section(title, grid({ Exit: "word", State: "word", Rate: "number", Knee: "number", Why: "prose" }, rows));
}

/**
 * An empty one keeps its place, so that the others stay where they are when it fills.
 * @param {string} title
 * @param {Node | null} body
 * @param {Row} more
 */
function section(title, body, ...more) {
  return body ? element("section", "", element("h3", "", title), body, ...more) : element("section", "");
}

/**
 * @param {Record<string, string>} columns each heading with its cells' class
 * @param {Row[]} rows
 */
function grid(columns, rows) {
  if (rows.length === 0) return null;
  const classes = Object.values(columns);
  const head = element("tr", "", ...Object.entries(columns).map(([title, kind]) => element("th", kind, title)));
  const body = rows.map((row) => element("tr", "", ...row.map((cell, n) => element("td", classes[n] ?? "", cell))));
  return element("div", "scroll", element("table", "", element("thead", "", head), element("tbody", "", ...body)));
}
