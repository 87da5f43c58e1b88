//! What an origin remembers of refusals that are not about the rate.

use schema::learned::Learned;

use crate::detect::{Blame, RefusedUrlDetector};
use crate::{Note, Outcome, RequestInfo, RequestKind, Signal};

/// It takes no memory until the site has refused something.
#[derive(Clone, Debug, Default)]
pub(crate) struct RefusalHistory(Option<Box<Refusals>>);

#[derive(Clone, Debug, Default)]
struct Refusals {
    urls: RefusedUrlDetector,
    /// The site has refused, and has not accepted anything.
    never_answered: bool,
}

impl RefusalHistory {
    /// `has_answered` tells whether any bucket has seen the site accept a request. It is asked only after a refusal.
    pub fn note_outcome(&mut self, request: &RequestInfo, outcome: Outcome, has_answered: impl FnOnce() -> bool) {
        if request.kind == RequestKind::Robots {
            return;
        }
        match outcome {
            Outcome::Clean => {
                if let Some(refusals) = &mut self.0 {
                    refusals.never_answered = false;
                }
            }
            Outcome::Pushback(Signal::Feedback) | Outcome::Failure(_) | Outcome::Doubtful | Outcome::Unknown => {}
            Outcome::Pushback(_) | Outcome::Denial(_) | Outcome::Unrelated(_) => {
                if !has_answered() {
                    self.0.get_or_insert_default().never_answered = true;
                }
            }
        }
    }

    /// Counts an answer for its URL, and says what to blame if it is a refusal.
    pub fn blame(&mut self, request: &RequestInfo, outcome: Outcome) -> Blame {
        match outcome {
            // Probes and controls repeat their URLs on purpose, and the scraper's word is about no one request.
            Outcome::Pushback(signal) if signal != Signal::Feedback && !request.kind.repeats_a_good_url() => {
                return self.0.get_or_insert_default().urls.on_refusal(request.url);
            }
            Outcome::Clean => {
                if let Some(refusals) = &mut self.0 {
                    refusals.urls.on_clean(request.url);
                }
            }
            _ => {}
        }
        Blame::Rate
    }

    pub fn notes(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        let Some(refusals) = &self.0 else { return notes };
        if refusals.never_answered {
            notes.push(Note::NeverAnswered);
        }
        let count = refusals.urls.blamed_urls();
        if count > 0 {
            notes.push(Note::UrlsAlwaysRefused { count });
        }
        notes
    }

    /// Writes its own fields of `learned`.
    pub fn save(&self, learned: &mut Learned) {
        if let Some(refusals) = &self.0 {
            learned.refused_urls = refusals.urls.save();
            learned.never_answered = refusals.never_answered;
        }
    }

    pub fn restore(learned: &Learned) -> Self {
        if learned.refused_urls.is_empty() && !learned.never_answered {
            return Self::default();
        }
        let urls = RefusedUrlDetector::restore(&learned.refused_urls);
        Self(Some(Box::new(Refusals { urls, never_answered: learned.never_answered })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSED: Outcome = Outcome::Pushback(Signal::TooManyRequests);

    #[test]
    fn a_site_has_never_answered_until_it_accepts_more_than_robots_txt() {
        let mut history = RefusalHistory::default();
        history.note_outcome(&RequestInfo::default(), REFUSED, || false);
        history.note_outcome(
            &RequestInfo { kind: RequestKind::Robots, ..RequestInfo::default() },
            Outcome::Clean,
            || false,
        );
        assert_eq!(history.notes(), [Note::NeverAnswered]);
        history.note_outcome(&RequestInfo::default(), Outcome::Clean, || false);
        assert_eq!(history.notes(), []);
    }

    #[test]
    fn the_url_of_a_probe_is_never_blamed() {
        for (kind, fourth) in [(RequestKind::First, Blame::NewUrl), (RequestKind::Probe, Blame::Rate)] {
            let mut history = RefusalHistory::default();
            let blames = [(); 4].map(|()| {
                history.blame(&RequestInfo::default(), Outcome::Clean);
                history.blame(&RequestInfo { url: 7, kind, ..RequestInfo::default() }, REFUSED)
            });
            assert_eq!(blames[3], fourth);
        }
    }
}
