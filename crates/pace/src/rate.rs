//! Requests per second, as a type that cannot be zero, negative or NaN.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Rate(f64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RateError {
    #[error("a bare number is ambiguous; give its unit, as in \"{0}/s\" or \"{0}/min\"")]
    NoUnit(String),
    #[error("a comma is ambiguous; write \"1.5/s\" or \"1500/hour\"")]
    Comma,
    #[error("a rate must be between one a year and a million a second")]
    OutOfRange,
    #[error("expected a rate such as \"2/s\", \"100/min\", \"1/10s\" or \"30 rpm\"")]
    Unreadable,
}

impl Rate {
    /// A little under one request a year.
    pub const MIN: Self = Self(3e-8);
    pub const MAX: Self = Self(1e6);

    /// Clamps into range. NaN becomes the slowest rate.
    pub const fn per_second(requests: f64) -> Self {
        Self(requests.max(Self::MIN.0).min(Self::MAX.0))
    }

    pub fn of(requests: f64, span: Duration) -> Self {
        Self::per_second(requests / span.as_secs_f64())
    }

    pub const fn get(self) -> f64 {
        self.0
    }

    pub fn interval(self) -> Duration {
        Duration::from_nanos((1e9 / self.0) as u64)
    }

    pub fn times(self, factor: f64) -> Self {
        Self::per_second(self.0 * factor)
    }

    pub fn min(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    pub fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

impl From<f64> for Rate {
    fn from(requests: f64) -> Self {
        Self::per_second(requests)
    }
}

impl From<Rate> for f64 {
    fn from(rate: Rate) -> Self {
        rate.0
    }
}

impl FromStr for Rate {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let text = text.trim().to_lowercase();
        let digits = text.find(|c: char| !c.is_ascii_digit() && !".,_-+".contains(c)).unwrap_or(text.len());
        let (count, unit) = text.split_at(digits);
        if count.contains(',') {
            return Err(RateError::Comma);
        }
        let requests: f64 = count.replace('_', "").parse().map_err(|_| RateError::Unreadable)?;
        if unit.is_empty() {
            return Err(RateError::NoUnit(count.to_owned()));
        }
        let per_second = requests / seconds_in(unit.trim()).ok_or(RateError::Unreadable)?;
        (Self::MIN.0..=Self::MAX.0).contains(&per_second).then_some(Self(per_second)).ok_or(RateError::OutOfRange)
    }
}

/// The lower of two limits, where `None` is no limit.
pub(crate) fn lower(a: Option<Rate>, b: Option<Rate>) -> Option<Rate> {
    a.into_iter().chain(b).reduce(Rate::min)
}

/// The span that follows the count: `/s`, `per minute`, `req/10s`, `rpm`.
fn seconds_in(unit: &str) -> Option<f64> {
    let span = match unit {
        "rps" | "qps" => "s",
        "rpm" | "qpm" => "m",
        "rph" => "h",
        _ => {
            let nouns = ["requests", "request", "reqs", "req", "r"];
            let rest = nouns.iter().find_map(|noun| unit.strip_prefix(noun)).unwrap_or(unit).trim_start();
            ["/", "per ", "every ", "an ", "a "].iter().find_map(|word| rest.strip_prefix(word))?.trim()
        }
    };
    let one = if span.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
    humantime::parse_duration(&format!("{one}{span}")).ok().map(|span| span.as_secs_f64())
}

/// About three digits, in the shortest unit that holds at least one request.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1.0, "s"), (60.0, "min"), (3600.0, "hour"), (86_400.0, "day")];
        let (seconds, unit) = units.into_iter().find(|(s, _)| self.0 * s >= 0.995).unwrap_or((31_557_600.0, "year"));
        let count = self.0 * seconds;
        let scale = if count < 10.0 {
            100.0
        } else if count < 100.0 {
            10.0
        } else {
            1.0
        };
        f.pad(&format!("{}/{unit}", (count * scale).round() / scale))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_rates_as_people_type_them() {
        let two_a_second = ["2/s", "2/S", "120/min", "120/m", "120 / minute", "120 per minute", "2 RPS", "120 rpm"];
        let also = ["2 req/s", "2r/s", "1/500ms", "20/10s", "7200/hour", "172_800/day", "1 every 0.5s", "2 a second"];
        for text in two_a_second.into_iter().chain(also) {
            assert_eq!(text.parse(), Ok(Rate::per_second(2.0)), "{text}");
        }
    }

    #[test]
    fn says_why_a_rate_is_refused() {
        assert_eq!("2".parse::<Rate>(), Err(RateError::NoUnit("2".into())));
        assert_eq!("1,5/s".parse::<Rate>(), Err(RateError::Comma));
        for text in ["0/s", "-1/s", "1/0s", "0/0s", "9999999/s"] {
            assert_eq!(text.parse::<Rate>(), Err(RateError::OutOfRange), "{text}");
        }
        for text in ["", "fast", "2/", "2 s", "/s", "nan/s", "2/fortnight"] {
            assert_eq!(text.parse::<Rate>(), Err(RateError::Unreadable), "{text}");
        }
    }

    #[test]
    fn a_printed_rate_reads_back_within_a_percent() {
        for step in 0..300 {
            let rate = Rate::per_second(1e-7 * 1.1f64.powi(step));
            let read: Rate = rate.to_string().parse().unwrap();
            assert!((read.get() / rate.get() - 1.0).abs() < 0.01, "{rate} from {rate:?}");
        }
    }

    #[test]
    fn nonsense_becomes_the_slowest_rate() {
        for value in [f64::NAN, -1.0, 0.0] {
            assert_eq!(Rate::per_second(value), Rate::MIN);
        }
    }
}
