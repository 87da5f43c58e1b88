//! What happens to curtsy, its exits and its disk while the traffic runs.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use rustix::process::{Signal, kill_process};
use tokio::time::sleep;

use super::config::Config;
use super::disk::{self, Disk};
use super::exit::Exit;
use super::record::{Edit, Fault, Recorder};
use super::sites::{Cue, Scene};
use crate::rig::Instance;

pub struct Faults {
    /// Before `curtsy`, so that it is unmounted before its folder is removed.
    pub disk: Disk,
    pub curtsy: Instance,
    pub exits: Vec<Exit>,
    pub config: Config,
    pub cue: Cue,
    pub recorder: Recorder,
    pub dice: Rng,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Reload,
    BadReload,
    ExitDeath,
    FullDisk,
    Kill,
    KillInHold,
    KillOnFullDisk,
    StalledDisk,
    Edit(Edit, Occasion),
}

/// How an edit comes into force.
#[derive(Clone, Copy)]
pub enum Occasion {
    Reload,
    Restart,
}

const WAIT_FOR_A_HOLD: Duration = Duration::from_secs(8);
const SAVES_AGAIN_WITHIN: Duration = Duration::from_secs(30);

impl Faults {
    /// Deals the kinds in shuffled rounds, and completes the first round even if time is up.
    pub async fn inflict(&mut self, kinds: &[Kind], until: Duration) -> Result<()> {
        let mut deck = kinds.to_vec();
        for round in 0.. {
            self.dice.shuffle(&mut deck);
            for kind in &deck {
                if round > 0 && self.recorder.now() >= until {
                    return Ok(());
                }
                self.pause(300..1500).await;
                self.curtsy.check_alive()?;
                self.inflict_one(*kind).await?;
            }
        }
        Ok(())
    }

    async fn inflict_one(&mut self, kind: Kind) -> Result<()> {
        let start = self.recorder.now();
        let fault = match kind {
            Kind::Reload => {
                self.config.change_pace();
                self.reload(&self.config.to_string())?
            }
            Kind::BadReload => {
                self.reload("[defaults]\nrate = 'fast'")?;
                self.pause(200..300).await;
                self.reload(&self.config.to_string())?
            }
            Kind::ExitDeath => {
                let index = self.dice.usize(..self.exits.len());
                self.exits[index].die().await;
                self.pause(100..1500).await;
                self.exits[index].revive()?;
                Fault::ExitDeath(self.exits[index].source)
            }
            Kind::Kill => return self.kill().await,
            Kind::KillInHold => {
                while !self.is_in_mid_hold(start) && self.recorder.now() < start + WAIT_FOR_A_HOLD {
                    sleep(Duration::from_millis(50)).await;
                }
                return self.kill().await;
            }
            Kind::FullDisk => self.run_out_of_disk(false).await?,
            Kind::KillOnFullDisk => self.run_out_of_disk(true).await?,
            Kind::StalledDisk => return self.stall_disk().await,
            Kind::Edit(edit, occasion) => return self.edit(edit, occasion).await,
        };
        self.recorder.lock().faults.push((fault, start..self.recorder.now()));
        Ok(())
    }

    /// Whether a hold that began since the last fault is old enough to be saved, and will outlast a restart.
    fn is_in_mid_hold(&self, since: Duration) -> bool {
        let (record, now, margin) = (self.recorder.lock(), self.recorder.now(), Duration::from_millis(1500));
        record.visits.iter().rev().take_while(|visit| visit.at > since).any(|visit| {
            let start = visit.answered_at();
            visit.act.retry_after().is_some_and(|hold| start + margin < now && now + margin < start + hold)
        })
    }

    fn reload(&self, config: &str) -> Result<Fault> {
        self.curtsy.configure(config)?;
        kill_process(self.curtsy.process.pid(), Signal::HUP)?;
        Ok(Fault::Reload)
    }

    async fn kill(&mut self) -> Result<()> {
        self.curtsy.check_alive()?;
        let start = self.recorder.now();
        self.curtsy.restart().await?;
        self.recorder.lock().faults.push((Fault::Kill, start..self.recorder.now()));
        Ok(())
    }

    /// It comes during holds that have had time to be saved.
    async fn edit(&mut self, edit: Edit, occasion: Occasion) -> Result<()> {
        self.cue.set(Some(Scene::Refusals));
        self.pause(600..700).await;
        self.cue.set(None);
        self.pause(800..900).await;
        self.config.edit(edit);
        let start = self.recorder.now();
        match occasion {
            Occasion::Reload => {
                // Through the API, which fails the soak if the edit is not accepted.
                self.curtsy.reload(&self.config.to_string()).await?;
                self.recorder.lock().faults.push((Fault::Reload, start..self.recorder.now()));
            }
            Occasion::Restart => {
                self.curtsy.configure(&self.config.to_string())?;
                self.kill().await?;
            }
        }
        self.recorder.lock().faults.push((Fault::Edit(edit), start..self.recorder.now()));
        Ok(())
    }

    /// The stall begins while a refusal is on its way, and ends inside the hold that follows.
    async fn stall_disk(&mut self) -> Result<()> {
        self.cue.set(Some(Scene::LateRefusal));
        let deadline = self.recorder.now() + WAIT_FOR_A_HOLD;
        while self.cue.is_set() && self.recorder.now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
        let start = self.recorder.now();
        let lock = self.disk.stall()?;
        self.pause(2500..3500).await;
        drop(lock);
        self.until_saving().await?;
        self.recorder.lock().faults.push((Fault::StalledDisk, start..self.recorder.now()));
        Ok(())
    }

    async fn run_out_of_disk(&mut self, kills: bool) -> Result<Fault> {
        let fills = self.disk.can_be_filled && (kills || self.dice.bool());
        if fills { self.disk.fill() } else { disk::allow_writes(&self.curtsy.process, false) }?;
        self.pause(1000..2000).await;
        if kills {
            self.kill().await?;
            self.pause(300..600).await;
        }
        if fills { self.disk.empty() } else { disk::allow_writes(&self.curtsy.process, true) }?;
        self.until_saving().await?;
        Ok(Fault::FullDisk)
    }

    async fn until_saving(&mut self) -> Result<()> {
        let deadline = self.recorder.now() + SAVES_AGAIN_WITHIN;
        loop {
            self.pause(200..300).await;
            if self.curtsy.metric("curtsy_state_saving").await? > 0.0 {
                return Ok(());
            }
            ensure!(self.recorder.now() < deadline, "curtsy does not save again, though its disk works");
        }
    }

    async fn pause(&mut self, milliseconds: std::ops::Range<u64>) {
        sleep(Duration::from_millis(self.dice.u64(milliseconds))).await;
    }
}
