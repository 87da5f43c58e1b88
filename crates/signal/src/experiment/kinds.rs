//! The kinds of reply that one origin has given.

use pace::Moment;

use super::controls::Controls;
use super::kind::{Kind, Observation};
use super::recent::{Recent, is_near, near_up_to};
use super::record::{Class, Context, Finding, Record, Standing};
use super::words::SAME;
use crate::{KindId, Role};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kinds {
    pub(super) records: Vec<Record>,
    pub(super) last_id: u32,
    /// How many replies there have been, repeats aside, and how many were good.
    pub(super) position: u64,
    good_replies: u64,
    /// Requests that tests have added and the clients' own have not yet paid for.
    debt: f32,
    /// A verdict has changed since the last save.
    pub dirty: bool,
}

impl Kinds {
    pub fn judge<C: Clone>(&mut self, reply: &Observation, recent: &Recent, controls: &mut Controls<C>) -> Finding {
        let head = reply.head;
        if self.records.iter().any(|record| is_open_to_doubt(record) && record.kind.leads_to(head.host, head.path())) {
            // The page behind a redirect is served even while the site is shut, so it shows nothing.
            return Finding { class: Class::Doubtful { is_marked: false }, ..Finding::default() };
        }
        if !matches!(head.role, Role::Repeat(_)) {
            self.position += 1;
        }
        if head.role == Role::Request {
            self.debt = (self.debt - TEST_SHARE).max(0.0);
        }
        let (own, mut finding) = match &reply.kind {
            Some(kind) => self.on_sighting(kind, reply, recent, controls),
            None => (reply.weight.and_then(|weight| self.count_unread(weight)), Finding::default()),
        };
        let is_good = finding.class == Class::Ordinary && head.status.is_success() && !reply.is_small;
        if matches!(head.role, Role::Control(_)) && finding.class == Class::Ordinary && !is_good {
            // Its page has gone.
            controls.remove(head.url);
        }
        let is_answered = is_good || finding.class == Class::Real && head.status.is_success();
        let is_better = is_answered || finding.class == Class::Ordinary && head.status.is_redirection();
        if is_answered && !reply.is_cached {
            self.good_replies += 1;
        }
        for record in self.records.iter_mut().filter(|record| Some(record.id) != own) {
            let before = record.standing;
            if head.role == Role::Repeat(record.id) && is_better {
                record.on_repeat_changed(head.now, self.position, &mut finding);
            }
            // A cache that has refused a URL itself can also show that it is served again.
            if is_answered && (!reply.is_cached || record.failed_url() == Some(head.url)) {
                record.on_good_reply(reply, self.position, &mut finding);
            }
            self.dirty |= is_worth_saving(before, record.standing);
        }
        finding
    }

    /// Counts a success that was not read for the trusted kind of its weight, and returns that kind.
    pub fn count_unread(&mut self, weight: u64) -> Option<KindId> {
        let record = self.records.iter_mut().find(|record| is_trusted(record) && weighs(record, weight))?;
        record.count_unread(self.position);
        Some(record.id)
    }

    /// Whether a success of this weight may be of a kind that has not been cleared.
    pub fn watches(&self, weight: u64) -> bool {
        self.watched().any(|record| weighs(record, weight) || record.is_small && weight <= reach(record))
    }

    /// The greatest weight that such a success can have, or 0.
    pub fn watched_up_to(&self) -> u64 {
        self.watched().map(reach).max().unwrap_or(0)
    }

    /// The same for kinds that are real, of any weight or of this one. Their shares have to be followed.
    pub fn real_up_to(&self, weight: Option<u64>) -> Option<u64> {
        let real = self.records.iter().filter(|record| matches!(record.standing, Standing::Real { .. }));
        let fitting =
            real.filter(|record| record.kind.is_success() && weight.is_none_or(|weight| weighs(record, weight)));
        fitting.map(reach).max()
    }

    /// Whether some kind may yet turn out to be a refusal that the present rate causes.
    pub fn is_undecided(&self) -> bool {
        let is_undecided = |record: &Record| record.standing == Standing::Undecided && record.is_dense(self.position);
        self.records.iter().any(|record| record.test.is_some() || is_undecided(record))
    }

    /// Whether a request writes, has new cookies or follows the redirect, while a session may have ended.
    pub fn may_renew_session(&self, host: &str, path: &str, cookies: u64, is_write: bool) -> bool {
        self.records.iter().any(|record| match record.standing {
            Standing::Shut { session: Some(ended), .. } => {
                is_write || cookies != ended || record.kind.leads_to(host, path)
            }
            _ => false,
        })
    }

    pub fn is_testing(&self, id: KindId) -> bool {
        self.records.iter().any(|record| record.id == id && record.test.is_some())
    }

    pub fn may_be_refusal(&self, id: KindId) -> bool {
        let is_against = |record: &Record| matches!(record.standing, Standing::Shut { .. } | Standing::Refusal { .. });
        self.records.iter().any(|record| record.id == id && is_against(record))
    }

    pub(super) fn get_mut(&mut self, id: KindId) -> Option<&mut Record> {
        self.records.iter_mut().find(|record| record.id == id)
    }

    /// Pays for a test's requests. A kind that looks like a limit may run up more debt, so the others cannot starve it.
    pub(super) fn afford(&mut self, requests: u8, is_urgent: bool) -> bool {
        let debt = self.debt + f32::from(requests);
        let is_affordable = debt <= if is_urgent { MAX_URGENT_DEBT } else { MAX_DEBT };
        if is_affordable {
            self.debt = debt;
        }
        is_affordable
    }

    pub(super) fn end_test(&mut self, id: KindId, now: Moment) {
        let position = self.position;
        let Some(record) = self.get_mut(id) else { return };
        let before = record.standing;
        record.end_test(now, position);
        self.dirty |= is_worth_saving(before, record.standing);
    }

    fn on_sighting<C: Clone>(
        &mut self,
        kind: &Kind,
        reply: &Observation,
        recent: &Recent,
        controls: &mut Controls<C>,
    ) -> (Option<KindId>, Finding) {
        let head = reply.head;
        let (id, shared) = self.find(kind, reply).unwrap_or_else(|| (self.add(kind, reply, recent), SAME));
        let (position, good_replies) = (self.position, self.good_replies);
        let Some(record) = self.get_mut(id) else { return (None, Finding::default()) };
        let weight = record.telling_weight();
        let cx = Context {
            position,
            good_replies,
            has_others: recent.count(None, weight) > 0,
            has_control: !controls.for_test(head.sender, reply.sample.folder, weight).is_empty(),
            was_good: recent.has_url(head.url),
        };
        let before = record.standing;
        let finding = record.on_sighting(reply, shared, cx);
        if let Some(weight) = weight
            && before == Standing::Unjudged
            && record.standing == Standing::Undecided
        {
            controls.remove_near(weight);
        }
        self.dirty |= is_worth_saving(before, record.standing);
        (Some(id), finding)
    }

    /// The closest match. Of equal ones, the kind that the request is testing.
    fn find(&self, kind: &Kind, reply: &Observation) -> Option<(KindId, u8)> {
        let role = reply.head.role;
        let is_tested = |id| role == Role::Repeat(id) || role == Role::Control(Some(id));
        // The same words at another length are the frame of a page whose content is in its scripts or its numbers.
        let fits = |record: &&Record| {
            record.is_small || !kind.is_success() || reply.weight.is_none_or(|weight| weighs(record, weight))
        };
        let records = self.records.iter().filter(fits);
        let matches = records.filter_map(|record| Some((record.id, record.kind.likeness(kind, record.bar)?)));
        matches.max_by_key(|&(id, shared)| (shared, is_tested(id)))
    }

    fn add(&mut self, kind: &Kind, reply: &Observation, recent: &Recent) -> KindId {
        while self.records.len() >= MAX_KINDS {
            self.forget_one();
        }
        self.last_id = self.last_id.wrapping_add(1);
        let unlike = reply.weight.filter(|_| kind.is_success());
        let displaces = recent.count(Some(reply.sample.folder), unlike) >= DISPLACED_REPLIES;
        // Most origins of a broad crawl never have a second kind.
        self.records.reserve_exact(1);
        self.records.push(Record::new(KindId(self.last_id), kind.clone(), reply, displaces));
        KindId(self.last_id)
    }

    /// The oldest goes, but one-off replies cannot push out verdicts, nor verdicts leave no room for newcomers.
    fn forget_one(&mut self) {
        let unjudged = self.records.iter().filter(|record| record.standing == Standing::Unjudged).count();
        let worth = |record: &Record| match record.standing {
            _ if record.test.is_some() => 4,
            Standing::Unjudged if unjudged > MAX_KINDS / 3 => 0,
            Standing::Undecided | Standing::Real { .. } | Standing::Chance => 1,
            Standing::Refusal { .. } => 2,
            Standing::Unjudged | Standing::Usual | Standing::Shut { .. } => 3,
        };
        let least = self.records.iter().enumerate().min_by_key(|(_, record)| (worth(record), record.seen));
        if let Some(at) = least.map(|(at, _)| at) {
            self.records.remove(at);
        }
    }

    fn watched(&self) -> impl Iterator<Item = &Record> {
        let is_watched = |record: &&Record| is_open_to_doubt(record) || record.standing == Standing::Chance;
        self.records.iter().filter(|record| record.kind.is_success()).filter(is_watched)
    }
}

fn is_open_to_doubt(record: &Record) -> bool {
    matches!(record.standing, Standing::Undecided | Standing::Shut { .. } | Standing::Refusal { .. })
}

fn is_trusted(record: &Record) -> bool {
    matches!(record.standing, Standing::Usual | Standing::Real { .. })
}

fn weighs(record: &Record, weight: u64) -> bool {
    record.telling_weight().is_some_and(|own| is_near(own, weight))
}

/// Small pages of one kind may differ in a few words, and so in length.
fn reach(record: &Record) -> u64 {
    if record.is_small { record.weight.saturating_mul(2) } else { near_up_to(record.weight) }
}

/// A kind that is tested again is stored when that has ended.
fn is_worth_saving(before: Standing, after: Standing) -> bool {
    let is_verdict = matches!(after, Standing::Real { .. } | Standing::Chance | Standing::Refusal { .. });
    before != after && (is_verdict || matches!(before, Standing::Refusal { .. }))
}

pub(super) const MAX_KINDS: usize = 24;
/// So many good replies from a folder show what it usually gives.
const DISPLACED_REPLIES: usize = 8;

/// The most that tests add to the clients' requests in the long run.
const TEST_SHARE: f32 = 0.03;
/// In requests: enough to clear two kinds at once.
const MAX_DEBT: f32 = 12.0;
/// Enough on top of that for all the tests of one kind.
const MAX_URGENT_DEBT: f32 = 40.0;
