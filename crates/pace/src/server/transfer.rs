//! A server whose limit has proved shared, to and from an export.

use std::time::Duration;

use schema::export;

use super::{Experiment, Server, Standing};
use crate::measurements::{NotTaken, checked_rate, date, is_postdated, moment};
use crate::{ClockOffset, Moment};

impl Server {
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
