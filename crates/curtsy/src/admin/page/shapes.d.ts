// The parts of the admin API's answers that the page reads. `report/shapes.rs` in the proxy crate defines them.

interface Status {
  version: string;
  listen: string | null;
  started_at: string;
  queued: number;
  requests: Record<string, number>;
  pushbacks: number;
  saving: boolean;
  fleet: { mode: "shared" | "apart"; instances: number } | null;
  command: Invocation;
}

/** Defined in `invocation.rs`. */
interface Invocation {
  prefix: string;
  needs: string[];
}

interface Budget {
  scope: string;
  kind: string;
  used: number;
  limit: number;
  period: string;
}

interface ExitRow {
  name: string;
  kind: string;
  identity: string;
  health: string;
  last_error: string | null;
  requests: number;
  bytes: number;
  wasted_bytes: number;
  cost: number | null;
  wasted_cost: number | null;
  budgets: Budget[];
}

interface Exits {
  exits: ExitRow[];
}

interface Pace {
  phase: string;
  rate: number | null;
  knee: number | null;
  lower_bound: boolean;
  held_for: number;
  reason: string;
  set_by: string;
  paused: boolean;
  unseen: boolean;
}

interface OriginRow extends Pace {
  origin: string;
  queued: number;
  waiting_for: string | null;
  stopped_by: string | null;
  last_used: string;
  exits: number;
  exits_held: number;
  buckets: (Pace & { exit: string })[];
}

interface Origins {
  origins: OriginRow[];
  total: number;
}

interface Stage {
  phase: string;
  rate: number;
  statuses: Record<string, number>;
  p50_ms: number | null;
  p95_ms: number | null;
  soft_blocks: number;
  verdict: string | null;
  failed_by: string | null;
}

interface OriginEvent {
  at: string;
  rate: number | null;
  knee: number | null;
  exit: string | null;
  kind: string;
  text: string;
}

interface Explanation extends OriginRow {
  summary: string;
  limits: { source: string; rate: number; binding: boolean; detail: string }[];
  budgets: Budget[];
  staircase: { exit: string; started_at: string; running: boolean; stages: Stage[] } | null;
  next_probe: string | null;
  signals: { signal: string; count: number; last_at: string; evidence: string | null }[];
  last_block_page: { at: string; path: string; evidence: string | null; excerpt: string | null } | null;
  events: OriginEvent[];
  advice: string[];
  server_scope: { name: string; hosts: string[]; evidence: string } | null;
}
