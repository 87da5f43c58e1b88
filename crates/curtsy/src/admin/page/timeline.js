// One origin's rate and knee over time, from its events and from what the page has seen.

/** @typedef {{time: number, rate: number | null, knee: number | null}} Point */
/** @typedef {{from: number, to: number}} Stop a span in which nothing could be sent */

const MAX_SAMPLES = 2000;
/** What holds when an origin is opened is drawn back this far, so that it makes a line and not a dot. */
const LEAD_IN_MS = 10000;
/** The daemon records these without the origin's totals. */
const PAUSE_KINDS = ["paused", "resumed"];

export class Timeline {
  /** @type {Point[]} */
  #readings = [];
  /**
   * The events leave out the small steps of a recovery.
   * @type {Point[]}
   */
  #samples = [];
  /** @type {Stop[]} */
  #pauses = [];
  /**
   * Holds and stoppages. No event marks their ends, so only those that the page has seen are known.
   * @type {Stop[]}
   */
  #stoppages = [];

  /**
   * @param {Explanation} told
   * @param {number} now
   */
  update(told, now) {
    const events = told.events.map((event) => ({ ...event, time: Date.parse(event.at) }));
    const seenAt = this.#readings.length === 0 ? now - LEAD_IN_MS : now;
    const readings = [...events.filter((event) => !PAUSE_KINDS.includes(event.kind)), ...this.#samples];
    readings.sort((a, b) => a.time - b.time);
    const last = readings.at(-1);
    if (last?.rate !== told.rate || last.knee !== told.knee) {
      const sample = { time: Math.max(seenAt, last?.time ?? seenAt), rate: told.rate, knee: told.knee };
      this.#samples = [...this.#samples.slice(-MAX_SAMPLES), sample];
      readings.push(sample);
    }
    this.#readings = readings;
    this.#pauses = pauses(events.filter((event) => PAUSE_KINDS.includes(event.kind)), told.paused);

    const isHeld = told.exits_held > 0 && told.exits_held === told.exits;
    const heldAt = isHeld ? events.findLast((event) => event.kind === "held")?.time : undefined;
    const open = this.#stoppages.find((stop) => stop.to === Infinity);
    if (isHeld || told.stopped_by) {
      if (!open) this.#stoppages = [...this.#stoppages.slice(-MAX_SAMPLES), { from: heldAt ?? seenAt, to: Infinity }];
    } else if (open) {
      open.to = now;
    }
  }

  /** @returns {Point[]} oldest first, with a rate of zero wherever nothing could be sent */
  points() {
    const stops = [...this.#pauses, ...this.#stoppages];
    const edges = stops.flatMap((stop) => [stop.from, stop.to]).filter(Number.isFinite);
    const times = [...this.#readings.map((reading) => reading.time), ...edges].sort((a, b) => a - b);
    return times.map((time) => {
      const reading = this.#readings.findLast((it) => it.time <= time) ?? this.#readings[0];
      const isStopped = stops.some((stop) => stop.from <= time && time < stop.to);
      return { time, rate: isStopped ? 0 : (reading?.rate ?? null), knee: reading?.knee ?? null };
    });
  }
}

/**
 * A pause whose event is no longer kept began before all that is shown.
 * @param {{kind: string, time: number}[]} events
 * @param {boolean} isPaused
 * @returns {Stop[]}
 */
function pauses(events, isPaused) {
  const stops = [];
  let from = -Infinity;
  for (const { kind, time } of events) {
    if (kind === "resumed") stops.push({ from, to: time });
    from = time;
  }
  if (isPaused) stops.push({ from, to: Infinity });
  return stops;
}
