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
}
