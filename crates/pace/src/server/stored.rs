//! A server to and from its stored form and an export, and the merging of two instances' copies.

use std::time::Duration;

use schema::{export, records};

use super::trial::Trial;
use super::{Experiment, Server, Standing, Suspect};
use crate::measurements::{NotTaken, checked_rate, date, is_postdated, moment};
use crate::{ClockOffset, Moment, Policy, Rate};

impl Server {
    /// Times are written on the other clock of `clock`.
    pub fn save(&self, clock: ClockOffset) -> records::Server {
        let names = |standing| self.hosts(standing).map(ToString::to_string).collect();
        records::Server {
            serial: self.serial,
            members: names(Standing::Member),
            bystanders: if self.proof.is_some() { names(Standing::Bystander) } else { Vec::new() },
            own_limits: names(Standing::OwnLimit),
            suspect: self.suspect.as_ref().map(|suspect| records::Suspect {
                host: suspect.host.to_string(),
                share: suspect.share,
                at: clock.time(suspect.at),
                number: suspect.number,
            }),
            trial: self.trial().map(|trial| trial.save(clock)),
            proof: self.proof.as_ref().map(|proof| proof.save(clock)),
            tested_knee: self.tested_knee.map(Rate::get),
            settles_at: clock.time(self.settles_at),
            failures: self.failures,
            quiet_until: clock.time(self.quiet_until),
        }
    }

    /// A trial that was under way begins again.
    pub fn restore(stored: &records::Server, now: Moment, clock: ClockOffset) -> Self {
        let restart = |trial| Trial::new(Experiment { started_at: now, ..Experiment::restore(trial, clock) });
        let mut server = Self {
            serial: stored.serial,
            is_joint: !stored.members.is_empty(),
            suspect: stored.suspect.as_ref().map(|suspect| Suspect::restore(suspect, clock)),
            trial: stored.trial.as_ref().map(restart),
            proof: stored.proof.as_ref().map(|proof| Experiment::restore(proof, clock)),
            tested_knee: stored.tested_knee.map(Rate::from),
            settles_at: clock.moment(stored.settles_at),
            failures: stored.failures,
            quiet_until: clock.moment(stored.quiet_until),
            ..Self::default()
        };
        server.enrol(&stored.members, Standing::Member, now);
        server.enrol(&stored.own_limits, Standing::OwnLimit, now);
        server.enrol(&stored.bystanders, Standing::Bystander, now);
        server
    }

    /// Takes in another instance's copy. The later step of the test stands, and copies at the same step pool their
    /// members. Returns whether this copy has something that the other lacks.
    pub fn merge(&mut self, theirs: &records::Server, now: Moment, clock: ClockOffset, policy: &Policy) -> bool {
        let is_ahead = self.combine(theirs, now, clock);
        // Hosts that were refused here may belong with a member that was refused there.
        let members = self.hosts(Standing::Member).count();
        if self.is_joint {
            self.take_in_refused(now, policy);
        }
        is_ahead || self.hosts(Standing::Member).count() > members
    }

    fn combine(&mut self, theirs: &records::Server, now: Moment, clock: ClockOffset) -> bool {
        let ours = self.save(clock);
        if step(&ours) > step(theirs) {
            return true;
        }
        self.is_dirty = true;
        if step(&ours) < step(theirs) {
            let known = std::mem::replace(self, Self::restore(theirs, now, clock));
            self.is_dirty = true;
            self.last_refusal = known.last_refusal;
            self.findings = known.findings;
            if self.is_joint {
                self.keep_observations_of(&known.roster);
            }
            // Both began a test, each with the hosts that it had seen refused.
            let is_same_test = self.is_joint && known.is_joint && known.serial == self.serial;
            if !is_same_test {
                return false;
            }
            self.enrol(&ours.members, Standing::Member, now);
        }
        self.enrol(&theirs.members, Standing::Member, now);
        self.settles_at = self.settles_at.max(clock.moment(theirs.settles_at));
        let latest = |copy: &records::Server| copy.suspect.as_ref().map(|it| (it.number, it.host.clone()));
        if latest(theirs) > latest(&ours) {
            self.suspect = theirs.suspect.as_ref().map(|suspect| Suspect::restore(suspect, clock));
        }
        self.hosts(Standing::Member).count() > theirs.members.len() || latest(&ours) > latest(theirs)
    }

    fn enrol(&mut self, names: &[String], standing: Standing, now: Moment) {
        for name in names {
            if let Some(host) = self.roster.entry(name) {
                host.standing = standing;
                host.last_seen = host.last_seen.max(now);
            }
        }
    }

    /// What this instance has seen of each host is not in any stored copy.
    fn keep_observations_of(&mut self, known: &super::roster::Roster) {
        for (name, seen) in known.iter() {
            let is_relevant = self.roster.get(name).is_some() || self.proof.is_none();
            if is_relevant && let Some(host) = self.roster.entry(name) {
                *host = super::roster::Host { standing: host.standing, ..seen.clone() };
            }
        }
    }

    /// `None` until the limit has proved shared. Times are written on the other clock of `clock`.
    pub fn export(&self, clock: ClockOffset) -> Option<export::Server> {
        let proof = self.proof.as_ref().filter(|_| self.is_joint)?;
        let others = self.hosts(Standing::Bystander).chain(self.hosts(Standing::OwnLimit));
        Some(export::Server {
            hosts: self.hosts(Standing::Member).map(ToString::to_string).collect(),
            other_hosts: others.map(ToString::to_string).collect(),
            proof: export::Proof {
                host: proof.host.to_string(),
                refused_at_rate: proof.refused_at_rate.get(),
                served_at_rate: proof.rate.get(),
                window: proof.memory.as_secs().try_into().unwrap_or(u32::MAX),
                tested_at: date(proof.started_at, clock),
            },
        })
    }

    /// Makes `hosts` take turns on the strength of a trial that was run elsewhere, unless they have been tested here.
    pub fn import(
        &mut self,
        now: Moment,
        proof: &Experiment,
        hosts: &[String],
        other_hosts: &[String],
    ) -> Result<(), NotTaken> {
        if is_postdated(proof.started_at, now) {
            return Err(NotTaken::Postdated);
        }
        if self.is_joint && self.proof.is_none() {
            return Err(NotTaken::BeingMeasured);
        }
        let has_failed_since = self.failures > 0 && self.quiet_until > proof.started_at;
        if self.is_joint || has_failed_since {
            return Err(NotTaken::NotNewer);
        }
        *self = Self { serial: self.serial, is_joint: true, proof: Some(proof.clone()), ..Self::default() };
        self.enrol(hosts, Standing::Member, now);
        let outside: Vec<_> = other_hosts.iter().filter(|host| self.standing(host).is_none()).cloned().collect();
        self.enrol(&outside, Standing::Bystander, now);
        self.advance();
        Ok(())
    }
}

impl Suspect {
    fn restore(stored: &records::Suspect, clock: ClockOffset) -> Self {
        let records::Suspect { share, number, .. } = *stored;
        Self { host: stored.host.as_str().into(), share, at: clock.moment(stored.at), number }
    }
}

/// Orders copies. Where two instances took different steps at once, a refusal outweighs a pass.
fn step(copy: &records::Server) -> impl Ord {
    let trial = copy.trial.as_ref().map(|trial| &trial.host);
    (copy.serial, copy.members.is_empty(), copy.own_limits.len(), copy.proof.is_some(), trial)
}

impl Experiment {
    /// Times are read on the other clock of `clock`. The error names the value that is wrong.
    pub fn import(proof: &export::Proof, clock: ClockOffset) -> Result<Self, String> {
        let refused_at_rate = checked_rate(proof.refused_at_rate)?;
        Ok(Self {
            host: proof.host.as_str().into(),
            refused_at_rate,
            rate: checked_rate(proof.served_at_rate)?,
            memory: Duration::from_secs(proof.window.into()),
            started_at: moment(proof.tested_at, clock),
            // These two only steer a trial that is under way.
            others_rate: refused_at_rate,
            takes_turns: true,
        })
    }
}
