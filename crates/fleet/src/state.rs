//! The part of an origin that a fleet shares, and the one way in which two copies of it are merged.

use pace::{ClockOffset, Inherit, Moment, Origin, Rules};
use schema::{Document, format1};
use serde_json::value::{RawValue, to_raw_value};

#[derive(Clone)]
pub(crate) struct State {
    pub pacing: Origin,
    /// How many pauses and resumes leaders have carried out. `None` in a copy from a release that does not count them.
    pub pause_serial: Option<u64>,
}

/// A state in both of the formats that instances read.
pub(crate) struct Encoded {
    pub format1: Box<RawValue>,
    pub document: Box<RawValue>,
}

impl State {
    /// Takes into a leader's state what `other` has and it lacks. No hold gets shorter, and the later pause or resume
    /// stands.
    pub fn merge(&mut self, other: &Self, inherit: Inherit, now: Moment, rules: &Rules) {
        self.pacing.keep_commitments_of(now, rules, &other.pacing, inherit);
        if self.pause_serial.is_some() && other.pause_serial > self.pause_serial {
            self.set_paused(other.pacing.is_paused(), now);
        }
        self.pause_serial = self.pause_serial.max(other.pause_serial);
    }

    pub fn set_paused(&mut self, is_paused: bool, now: Moment) {
        if is_paused { self.pacing.pause(now) } else { self.pacing.resume(now) }
    }

    /// Times are on our own clock, which the text around it names.
    pub fn encode(&self, now: Moment, rules: &Rules) -> serde_json::Result<Encoded> {
        let pacing = self.pacing.save(now, rules, ClockOffset::NONE);
        let document = Document { pacing, pause_serial: self.pause_serial.unwrap_or(0), ..Document::default() };
        Ok(Encoded {
            document: RawValue::from_string(document.to_json()?)?,
            format1: to_raw_value(&format1::Origin::from(document.pacing))?,
        })
    }

    /// Reads the document if there is one, and otherwise format 1.
    pub fn decode(
        document: Option<&str>,
        format1: Option<&str>,
        clock: ClockOffset,
        now: Moment,
        rules: &Rules,
    ) -> Option<Self> {
        let (pacing, pause_serial) = match document {
            Some(json) => {
                let (document, _) = Document::from_json(json).ok()?;
                (document.pacing, Some(document.pause_serial))
            }
            None => (serde_json::from_str::<format1::Origin>(format1?).ok()?.into(), None),
        };
        Some(Self { pacing: Origin::restore(&pacing, now, rules, clock), pause_serial })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use pace::{ExitId, ExitPool, Fingerprint, PoolMember};

    use super::*;

    const NOW: Duration = Duration::from_secs(1_800_000_000);

    fn rules() -> Rules {
        let exit = PoolMember { id: ExitId(1), name: "a".into(), fingerprint: Fingerprint::default() };
        Rules { policy: Arc::default(), pool: Arc::new(ExitPool::new(vec![exit])) }
    }

    fn state(is_paused: bool, pause_serial: Option<u64>) -> State {
        let mut pacing = Origin::new(Moment::from_unix(NOW), &rules(), 1);
        if is_paused {
            pacing.pause(Moment::from_unix(NOW));
        }
        State { pacing, pause_serial }
    }

    #[test]
    fn only_a_later_resume_ends_a_pause() {
        for (mut leaders, other, is_paused) in [
            (state(false, Some(0)), state(true, Some(1)), true),
            (state(true, Some(1)), state(false, Some(0)), true),
            (state(false, Some(2)), state(true, Some(1)), false),
            (state(false, None), state(true, Some(1)), false),
        ] {
            leaders.merge(&other, Inherit::Waits, Moment::from_unix(NOW), &rules());
            assert_eq!(leaders.pacing.is_paused(), is_paused);
        }
    }

    #[test]
    fn a_hold_keeps_its_length_in_both_formats_between_clocks_that_differ() {
        let (theirs, rules) = (Moment::from_unix(NOW), rules());
        let mut held = state(false, Some(0));
        held.pacing.feedback(theirs, &rules, None, Some(Duration::from_secs(60)));
        let Encoded { format1, document } = held.encode(theirs, &rules).unwrap();
        for ours in [theirs + Duration::from_secs(600), theirs - Duration::from_secs(600)] {
            let clock = ClockOffset::new(ours, ClockOffset::NONE.time(theirs));
            for document in [Some(document.get()), None] {
                let copy = State::decode(document, Some(format1.get()), clock, ours, &rules).unwrap();
                assert_eq!(copy.pacing.summary(ours, &rules), held.pacing.summary(theirs, &rules));
            }
        }
    }
}
