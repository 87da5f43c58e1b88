//! Every factor that pacing decisions depend on, with its unit and the reason for its value.
//!
//! The values were chosen in the simulator. After changing one, compare the tables that
//! `cargo run --release -p curtsy-sim --example compare` prints. Bounds on memory (`MAX_*`) stand beside their data.

use std::time::Duration;

/// Declares the struct and its one value together, so that each number stands beside its reason.
macro_rules! tuning {
    ($($(#[$doc:meta])+ $name:ident: $type:ty = $value:expr,)+) => {
        /// A *window* is the policy's `window`. A *memory* is a window, or the site's allowance if that takes longer.
        pub(crate) struct Tuning {
            $($(#[$doc])+ pub $name: $type,)+
        }

        pub(crate) const TUNING: Tuning = Tuning { $($name: $value,)+ };
    };
}

tuning! {
    // Pacing.

    /// Lateness that the next slot always makes up for. Timers tick once a millisecond, and a busy machine skips ticks.
    timer_catch_up: Duration = Duration::from_millis(5),
    /// At slow rates, lateness of up to the interval divided by this is made up for.
    timer_catch_up_divisor: u32 = 4,
    /// A request that is later than this followed a gap in demand, not a late timer, and earns no credit.
    max_timer_lateness: Duration = Duration::from_millis(50),
    /// Writes may be closer than the interval by the interval divided by this, so a slow connect's backlog drains.
    write_slack_divisor: u32 = 8,
    /// A refunded slot that is taken late brings the next closer by at most the interval divided by this. More would
    /// let a run of cache hits save up a burst.
    refund_carry_divisor: u32 = 2,
    /// Answers of progress lost per unused slot. Progress then needs more than three slots in four to be used.
    setback_per_unused_slot: u32 = 3,
    /// One gap costs at most a run's length divided by this, so demand that comes in spells still makes progress.
    max_setback_divisor: u32 = 4,
    /// An interval this long is saved before the request is written. Ten seconds, less room for rounding: saving
    /// shorter ones would cost a write for every request.
    long_interval: Duration = Duration::from_millis(9900),

    // Cuts and holds.

    /// A cut divides the rate by this, as in TCP.
    cut_divisor: f32 = 2.0,
    /// The share of the ceiling that one increase adds. Ten increases undo a cut.
    increase_step: f32 = 0.05,
    /// An increase takes a window divided by this, so a cut is undone in under two windows.
    increases_per_window: u32 = 6,
    /// And at least this many answers, so that a slow site is tested too.
    increase_answers: u32 = 10,
    /// The most by which a hold is lengthened at random, as a share. Those stopped together then return apart.
    hold_jitter: f64 = 0.1,
    /// How long the first request after a hold keeps the others waiting. Longer than nearly any page takes, and short
    /// enough that one lost request does not stall a crawl.
    half_open_timeout: Duration = Duration::from_secs(30),

    // Announced quotas.

    /// Requests are not slowed until the limit divided by this remains, so that small jobs stay quick.
    quota_reserve_divisor: u64 = 2,
    /// The share of a rate announced without a count that is used. The network brings some requests closer together.
    quota_steady_share: f64 = 0.95,
    /// After a reset one request goes first. The next waits this long for the new count.
    quota_answer_timeout: Duration = Duration::from_secs(2),
    /// A quota with a shorter window is not saved as it is spent, since it resets before a restart is over.
    quota_min_saved_window: Duration = Duration::from_secs(30),
    /// Once this many further keys have run with a count, a new key is charged to it before it has shown its own.
    quota_sharers_for_any_key: usize = 4,
    /// A bound on the evidence that exits share a count, so that two signs part them.
    quota_max_votes_together: i8 = 3,
    /// The signs that join exits which ran apart.
    quota_max_votes_apart: i8 = 8,
    /// A stated reset may be this late: the site rounds it up to a second, and its clock is read to a second.
    quota_reset_rounding: Duration = Duration::from_secs(2),
    /// The share of its limit that a moving window may get back at once, beyond its mean rate.
    quota_refill_noise: f64 = 0.1,
    /// Replies in a row that were not counted, after which a route is not charged.
    quota_free_after: u8 = 3,
    /// A search may climb to the rate that spends the free half of a quota in this time.
    quota_opening_span: Duration = Duration::from_secs(60),
    /// The shortest window that is assumed, since sites count in seconds.
    unstated_min_length: Duration = Duration::from_secs(1),
    /// The longest window that the remainder is made to outlast.
    unstated_longest: Duration = Duration::from_secs(86_400),
    /// The most that one gap may multiply the length of a run by.
    unstated_max_growth: f64 = 2.0,
    /// The same for the gap before the last request.
    unstated_last_growth: f64 = 4.0,
    /// A reset is expected after this many learned lengths, since a run is seen to begin late.
    unstated_margin: f64 = 1.1,
    /// The share of the learned length that is tried next, when no request saw the second half of a run.
    unstated_trial_share: f64 = 0.8,

    // Recovery.

    /// The shortest hold after a refusal. Sites count in whole seconds.
    min_hold: Duration = Duration::from_secs(1),
    /// A Retry-After up to this long says nothing about the limiter, since sites round any wait up to a second or two.
    rounded_retry_after: Duration = Duration::from_secs(2),
    /// Each further hold of an episode is this many times as long.
    backoff_factor: u32 = 2,
    /// An episode's second hold is at least a window divided by this. A site that is still closed counts over a
    /// window, and each early try is one more refusal.
    min_backoff_divisor: u32 = 4,
    /// It is as long as the last closure if that exceeded a window divided by this, since bans do not get shorter.
    known_closure_divisor: u32 = 2,
    /// The longest hold that the site did not ask for, in windows. It bounds the time lost after an outage.
    max_backoff_windows: u32 = 4,
    /// A closure is long if it exceeds a window and this many shortest holds. A slow bucket's one hold is not.
    long_closure_holds: u32 = 2,
    /// A refusal within a window divided by this of the last shows only that the limiter has not recovered,
    relapse_divisor: u32 = 4,
    /// unless this many requests were accepted between them.
    relapse_answers: u32 = 10,
    /// A second cut within this many memories puts the knee in doubt.
    repeat_cut_memories: u32 = 10,
    /// So does one within this many answers. At slow rates, ten memories hold too few requests for a second refusal.
    repeat_cut_answers: u32 = 1000,
    /// Rates within this ratio count as equal, since a cut is kept as an `f32`.
    rate_tolerance: f64 = 1.001,
    /// A robots.txt fetch takes no slot at a longer interval. The first request waits for that fetch already.
    max_robots_interval: Duration = Duration::from_millis(250),
    /// A bucket is reported as limited by demand once a slot has gone unused for this long.
    idle_after: Duration = Duration::from_secs(1),

    // Failures and denials.

    /// What each answer takes off the sum of failures. Healthy sites fail 1% of the time; only over 4% builds up.
    failure_drain: f32 = 0.04,
    /// The sum that counts as a refusal: about five failures close together.
    failure_threshold: f32 = 4.0,
    /// Failures in a row that count as a refusal. At 1% that is one chance in a million.
    failure_run: u8 = 3,
    /// Denials in a row that count as a refusal. A few forbidden pages side by side are common.
    denial_run: u8 = 5,

    // Latency.

    /// Answers per median, which a few slow pages cannot move. The stored form has this length too.
    latency_batch: usize = 10,
    /// A median over this many baselines is a queue.
    latency_rise_factor: f32 = 3.0,
    /// But only if it is this many milliseconds over the baseline. Three times a very short time is still no queue.
    latency_min_rise: f32 = 100.0,
    /// Medians that the baseline needs before anything is compared with it.
    latency_min_medians: u8 = 2,
    /// Medians that the baseline takes in unconditionally, so that one lucky batch does not fix it.
    latency_warm_up: u8 = 3,
    /// During a search, a median this many milliseconds over the baseline is left out of it: it may be a young queue.
    latency_max_drift: f32 = 50.0,
    /// The baseline averages over this many medians.
    latency_smoothing: u8 = 64,
    /// A latency that a pause did not cure is tolerated up to this many times over, since slow pages vary.
    latency_tolerance: f32 = 1.5,
    /// Where no knee is at stake, slow answers are waited out for a window divided by this: enough for a queue.
    latency_pause_divisor: u32 = 4,
    /// Slow answers in a row, on routes that were never quick, after which the baseline starts again from them.
    latency_max_left_out: u8 = 250,
    /// Quick answers that end a run of slow ones. One creeping step over a limit makes about one in eight slow.
    slow_run_gap: u8 = 20,
    /// The log-likelihood ratio at which a run has too many slow answers. Chance gives that to one run in 20,000.
    slow_share_evidence: f32 = 10.0,
    /// Slow answers are a stall's backlog while they get quicker by this many seconds a second, as they do at up to
    /// nine tenths of what a site can serve.
    backlog_drain_share: f64 = 0.1,

    // Limits that are not on the rate, and refusals that are not limits.

    /// Accepted requests that prove a higher concurrency. One or two do not: the site finishes before we do.
    concurrency_proofs: u8 = 3,
    /// The same for a concurrency that has been refused. Just over a cap, one request in ten gets through that way.
    concurrency_proofs_if_refused: u8 = 6,
    /// Refusals of one URL before it is blamed. A request and its two retries can all meet a real limit.
    url_refusals: u8 = 3,
    /// A refusal is isolated after this many clean answers. At 0.5%, nine gaps in ten are so long.
    random_min_gap: u32 = 20,
    /// A clean run of more answers than this shows that the site does not refuse at random.
    random_max_gap: u32 = 2000,
    /// The score of isolated refusals at which they are taken to be random.
    random_score_threshold: u8 = 6,
    /// The score of one while cruising or resting: two are enough.
    random_score_safe: u8 = 3,
    /// The score of one while confirming, where a real limit causes some too: it takes three.
    random_score_confirming: u8 = 2,
    /// A refusal that looks like a real limit divides the score by this, so that old strays do not add up.
    random_score_divisor: u8 = 2,
    /// Random refusals are rare: at most this share of answers.
    random_max_share: f32 = 0.02,
    /// The excess over that share, in refusals, that shows a real limit.
    random_excess_threshold: f32 = 3.5,
    /// Random refusals are brief: their holds take at most this share of the time.
    random_max_held_share: f32 = 0.25,
    /// A brief hold is at most a window divided by this, or a rounded Retry-After. A longer one is believed.
    random_brief_divisor: u32 = 6,
    /// Two gaps are alike if they differ by at most the first divided by this.
    random_alike_divisor: u32 = 4,
    /// This many alike gaps in a row show a real limit. By chance that happens once in four thousand refusals.
    random_max_alike_gaps: u8 = 4,
    /// The longest cycle of a long window, in closures. A longer one spans several windows or unrelated closures.
    cycle_max_closures: u32 = 5,
    /// The fewest requests accepted in a cycle. Fewer is one closure with a gap in it.
    cycle_min_accepted: u32 = 10,
    /// Two cycles accepted the same number if they differ by at most the first divided by this.
    cycle_alike_divisor: u32 = 20,

    // The search: lengths of stages.

    /// A climbing stage lasts a window divided by this. It only has to find the order of magnitude.
    climbs_per_window: u32 = 6,
    /// The fewest answers in a climbing stage.
    climb_answers: u32 = 10,
    /// A rest at first lasts a window divided by this, which lets a token bucket refill.
    rests_per_window: u32 = 2,
    /// The fewest answers in a rest. It proves nothing, so it needs few.
    rest_answers: u32 = 3,
    /// The fewest answers in any other stage, and in a stage of a pool's ramp or solo trial.
    stage_answers: u32 = 20,
    /// Memories in a confirming stage. A fixed window refuses only once most of one lies inside the stage.
    confirm_memories: f64 = 1.5,
    /// Its least length in windows after a ban, when no creep follows. A burst then explains at most a quarter of it.
    confirm_windows_after_ban: u32 = 4,
    /// Memories in a creeping stage, which continues the load of the one before.
    creep_memories: f64 = 1.0,
    /// Memories in the stage at `max_rate`, so that it holds a whole fixed window wherever that begins.
    max_rate_memories: f64 = 2.0,
    /// The same at a cap, in a search that pushback set off. Its result takes no margin, and the window may be long.
    capped_memories_after_pushback: f64 = 10.0,
    /// Allowances in a proving stage. A fixed window can let two through back to back.
    prove_allowances: u32 = 2,
    /// A proving stage lasts this many times as long as the alternative token bucket would take to run dry.
    prove_drain_margin: f64 = 1.5,
    /// The least share of a proving stage's requests taken to exceed that bucket's rate. It bounds the stage's length.
    prove_min_excess: f64 = 0.1,
    /// Requests after which a requested probe gives up if none was accepted: one page and its two retries.
    probe_give_up_requests: u32 = 3,
    /// And cache hits in a row on its own requests. A few may come from a cache that only some requests reach.
    probe_give_up_hits: u8 = 10,

    // The search: rates.

    /// From one climbing stage to the next, as in TCP's slow start.
    climb_factor: f64 = 2.0,
    /// The candidate for a token bucket, as a share of the refused rate: the last clean stage.
    candidate_share: f64 = 0.5,
    /// The same when even the first stage was refused, so the limit may be far lower.
    first_candidate_share: f64 = 0.25,
    /// A candidate is this share of its estimate, since a failed confirmation costs a refusal.
    candidate_discount: f64 = 0.9,
    /// A rest's rate, as a share of the candidate or of a refused rest.
    rest_share: f64 = 0.5,
    /// And at most this share of the rate at which a window was filled, since it frees its slots at that rate.
    rest_drain_share: f64 = 0.8,
    /// The allowance is counted over this many times the climb's busy time, to take in its gaps.
    allowance_span: f64 = 1.25,
    /// A stage was under load throughout if it reached this share of its rate. Slow answers can keep it from more.
    loaded_share: f64 = 0.4,
    /// The most windows that such a stage counts for, so that a long idle time does not dilute the estimate.
    max_loaded_windows: u32 = 10,
    /// A stage that a cap kept under this share of its rate is the last. Over a half, so that a climb stops within two
    /// steps of what was really sent.
    capped_share: f64 = 0.6,
    /// A stage that reached this share of `max_rate` counts at `max_rate`. A few slow pages cost the rest.
    filled_share: f64 = 0.9,
    /// A site that stays closed for this many windows has banned us: a limiter would have forgotten by then.
    ban_windows: f64 = 1.25,
    /// The same after a rate just over one that held, which fills a window only near its end.
    ban_windows_near_limit: f64 = 0.5,
    /// From one creeping stage to the next. It bounds the error of the knee.
    creep_factor: f64 = 1.15,
    /// The same once the candidate has proved far too low.
    fast_creep_factor: f64 = 1.27,
    /// That takes this many clean creeping stages,
    fast_creep_after: u32 = 2,
    /// with the refused rate still more than this many times higher.
    fast_creep_distance: f64 = 2.0,
    /// Two estimates within this ratio are not worth another refusal to tell apart.
    agreement_ratio: f64 = 1.25,
    /// The weight of the window estimate in the knee, if the site reopened as quickly as a token bucket does.
    window_weight_if_quick: f64 = 0.25,
    /// The same if it stayed closed, as a window does.
    window_weight_if_closed: f64 = 0.75,
    /// It stayed closed if that took longer than this many tokens would.
    closed_tokens: u32 = 2,
    /// A rate to be proved, or taken as proved, is at most this share of the one that was refused.
    prove_share: f64 = 0.95,
    /// A proved rate is the knee if the refused one is at most this many times higher. Otherwise the creep resumes.
    proved_distance: f64 = 1.5,
    /// After a failed confirmation, the next candidate is at most this share of it: one creeping step lower.
    step_down_share: f64 = 0.85,
    /// A search that was interrupted climbs again from this share of its rate: one climbing step lower.
    restart_share: f64 = 0.5,
    /// One that has crept past the refused rate climbs again from this many times its rate.
    overtake_factor: f64 = 1.5,
    /// The token bucket estimate is sought in steps of this ratio.
    refill_resolution: f64 = 1.01,
    /// The uncertainty of a count, in requests. A refusal shows only that less than one token was left.
    count_uncertainty: f64 = 0.5,
    /// A textbook stage counts at its nominal rate if it reached this share of it. The rest is start-up and latency.
    textbook_reached_share: f64 = 0.7,

    // Origins.

    /// Retries that the budget allows at once: enough for a short stumble at full concurrency.
    retry_credit: f32 = 10.0,
    /// Retries that each first attempt earns. In an outage they add at most a fifth to the traffic.
    retries_per_request: f32 = 0.2,
    /// A spent quota explains a refusal only if it resets this much later, or refusals could follow at full speed.
    quota_min_wait: Duration = Duration::from_millis(500),
    /// A search parks at this many times a quota's rate, which leaves the pacing to the quota.
    quota_headroom: f64 = 1.2,
    /// Probes are due up to this share of `probe.every` early, so origins measured together drift apart.
    schedule_jitter: f64 = 0.1,
    /// A probe that waits for `probe.hours` starts within this first share of them, so that it can end inside them.
    schedule_hours_share: f64 = 0.5,
    /// A knee this many times `probe.every` old has missed its probe by more than `probe.hours` explains.
    knee_expiry: f64 = 1.5,
    /// A search from an expired knee starts at this share of the old cruising rate.
    hint_share: f64 = 0.5,
    /// A new pool knee replaces exits' own knees that are older than `probe.every` divided by this.
    exit_knee_expiry_divisor: u32 = 2,

    // Pools.

    /// Exits in use when a pool starts to widen: the fewest that can show a shared limit.
    ramp_start: u32 = 2,
    /// From one stage of the ramp to the next.
    ramp_factor: u32 = 2,
    /// Up to this many exits, their total is near the lead's knee, and stopping all but one costs little.
    few_exits: usize = 4,
    /// Windows in the ramp's first stage; later ones take one. Two exits exceed a shared limit only just.
    ramp_first_windows: u32 = 2,
    /// The share of their capacity that exits must use to widen. Under a half, so one bad exit of two is no obstacle.
    ramp_busy_share: f64 = 0.4,
    /// The pace for all exits is this many times the ramp's total, so it delays no exit that keeps its own pace.
    ramp_slack: f64 = 1.25,
    /// Refusals of different exits count together within this many memories.
    shared_memories: u32 = 10,
    /// What each clean answer takes off their sum. A tenth of a pool can be weak or banned and be refused at once.
    shared_drain: f32 = 0.25,
    /// The sum that shows a shared limit, in refused exits.
    shared_threshold: f32 = 8.0,
    /// More than the exits in use divided by this, all refused, show one too.
    shared_majority_divisor: usize = 2,
    /// The search for a shared limit starts at this share of the refused total: under the ramp's last clean stage.
    shared_start_share: f64 = 0.25,
    /// Failures in a row, over all exits, that hold the whole pool. A few exits' own failures give fewer.
    pool_outage_run: u32 = 12,
    /// Memories for which an exit must do well alone to show a shared limit. A burst allowance lasts for fewer.
    solo_trial_memories: u32 = 3,
    /// Windows between the lead's knee and its cross-check: time for the pool to widen and show a shared limit.
    cross_check_windows: u32 = 45,
    /// A knee this many times another is a different limit. Two measurements of one limit differ by less.
    distinct_knee_ratio: f64 = 1.5,
    /// A pool of up to this many exits is used in the order written. A larger one is a list from a provider.
    small_pool: usize = 16,

    // Hosts on one server.

    /// The server's limit on requests in flight, in hosts' limits. Each host's own still applies.
    server_concurrency_factor: u32 = 8,
    /// A review copies the controller's state, so it is not done for every answer.
    server_reviews_per_window: u32 = 8,
    /// Members that meet no refusal for this many stages of their search are not near any limit.
    server_max_clean_stages: u32 = 30,
    /// Windows without a test after one that proved nothing: time for the hosts to finish their own searches.
    server_quiet_windows: u32 = 30,
    /// Each further such test makes that this many times as long,
    server_quiet_factor: u32 = 4,
    /// up to this many times over: three weeks by default.
    server_max_quiet_steps: u32 = 5,
    /// Refusals within a window divided by this are together, whatever the hosts' rates: a full window refuses all at once.
    server_coincident_divisor: u32 = 60,
    /// A token bucket refuses one request at a time, so refusals this many windows apart can be together too,
    server_together_windows: u32 = 3,
    /// if their rates are within this ratio. Equal turns would slow the faster host too much otherwise.
    server_alike_ratio: f64 = 2.5,
    /// The controller hears this many of a host's bad answers that each followed another member's good one. Turns go round,
    /// so a shared limit can refuse the same host each time until the rate is cut.
    server_heard_lone_failures: u8 = 1,
    /// This many show a limit of the host's own.
    server_max_lone_refusals: u8 = 3,
    /// The most times that newcomers restart the members' search, so that it ends although they keep coming.
    server_max_restarts: u32 = 3,
    /// The host runs at this many times its share of the knee, which empties a limit of its own within the trial.
    server_trial_gain: f64 = 2.0,
    /// A smaller gain could be the error of the knee.
    server_trial_min_gain: f64 = 1.45,
    /// The most of the knee that the host takes. With the others' share it leaves room for the error of the knee.
    server_trial_max_knee_share: f64 = 0.8,
    /// The least of the knee that is left to the others, so that none of their requests waits out the whole trial.
    server_trial_min_others_share: f64 = 0.04,
    /// The share of the server's cruising rate that a trial fills. A full queue would cost the host its slots.
    server_trial_max_queue_load: f64 = 0.92,
    /// An answer counts if its request left at this share of the trial's rate, or more.
    server_trial_min_rate_share: f64 = 0.95,
    /// A trial that takes this many times its span lacks the demand to finish.
    server_trial_max_spans: u32 = 3,

    // Routes.

    /// The number of answers over which a route's share of the traffic is taken.
    route_share_answers: f32 = 64.0,
    /// Answers that are assumed for the route before any is seen.
    route_share_prior: f32 = 1.0,
    /// Refusals that a limit on the whole origin explains as seldom as this show a limit on their route.
    route_proof_chance: f32 = 0.0005,
    /// The same where a trial has run out of time, and has shown nothing against it.
    route_likely_chance: f32 = 0.01,
    /// The same for a trial, although other routes were refused before.
    route_hint_chance: f32 = 0.15,
    /// Above this share of the traffic, a route's own pace would gain the rest too little.
    route_trial_share: f32 = 0.7,
    /// Under this share, a route's part of the origin's knee is too rough, and its own is measured.
    route_exact_share: f32 = 0.25,
    /// A search's refusals say nothing more once their route has fallen to this part of its share of the traffic.
    route_receded_share: f32 = 0.4,
    /// Memories after which a trial ends if demand has not even reached the old knee.
    route_stall_memories: u32 = 3,
    /// Memories for which a trial waits for the origin's search. That takes about eight.
    route_trial_memories: u32 = 20,
    /// A site that stays closed for more windows than this may ban.
    route_ban_windows: u32 = 2,
    /// For so many windows one refused asset puts all under the pages' pace. A second keeps them there.
    asset_trial_windows: u32 = 10,
}
