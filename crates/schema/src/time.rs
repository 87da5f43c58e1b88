//! A point in time, as it is stored.

use serde::{Deserialize, Serialize};

/// Nanoseconds on the writer's clock. 0 is "long ago" and `u64::MAX` is "never", on every clock.
///
/// It has no arithmetic: a reader must first translate it to its own clock with `pace::ClockOffset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub u64);
