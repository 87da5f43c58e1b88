//! What an operator or a scraper can tell the proxy while it runs.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use fleet::Order;
use pace::ExitId;
use serde::Deserialize;
use store::{Step, StepReply};

use crate::egress::{ExitRecords, Supervisor};
use crate::fleet_link::stored_texts;
use crate::origin::{OriginHandle, OriginTable, Regrouper, Servers};
use crate::persist::OpenError;
use crate::services::Services;
use crate::setup::{ServerName, Setup};

pub struct Control {
    pub(crate) setup: Arc<ArcSwap<Setup>>,
    pub(crate) origins: Arc<OriginTable>,
    pub(crate) regrouper: Arc<Regrouper>,
    pub(crate) servers: Arc<Servers>,
    pub(crate) supervisor: Arc<Supervisor>,
    pub(crate) exit_records: Arc<ExitRecords>,
    pub(crate) services: Arc<Services>,
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// It makes sense, but not at the moment.
    #[error("{0}")]
    Conflict(String),
}

impl From<OpenError> for ControlError {
    fn from(error: OpenError) -> Self {
        Self::Conflict(error.to_string())
    }
}

/// What a scraper saw that curtsy could not.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    pub origin: String,
    pub exit: Option<String>,
    /// Only checked, since both count as the same pushback.
    pub outcome: FeedbackOutcome,
    /// Seconds, as a number or as text, or a duration such as "2m".
    pub retry_after: Option<serde_json::Value>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FeedbackOutcome {
    Throttled,
    SoftBlock,
}

impl Control {
    /// An origin can be paused before its first request. Each of these returns the name that it goes by.
    pub async fn pause(&self, origin: &str) -> Result<Arc<str>, ControlError> {
        let origin = self.origin_or_new(origin).await?;
        // Hosts come and go, so such a pause would not hold.
        if ServerName::parse(&origin.name).is_some() {
            let sentence = format!("{0} is a server; pause the hosts that `curtsy explain {0}` lists", origin.name);
            return Err(ControlError::Invalid(sentence));
        }
        self.order(origin, Order::Pause).await
    }

    pub async fn resume(&self, origin: &str) -> Result<Arc<str>, ControlError> {
        self.regrouper.resume_former_group(&origin.trim().to_lowercase());
        self.order(self.known_origin(origin).await?, Order::Resume).await
    }

    pub async fn forget(&self, origin: &str, also_holds: bool) -> Result<Arc<str>, ControlError> {
        let origin = self.known_origin(origin).await?;
        // The server goes first, since its hosts take over whatever hold it has left.
        if let Some(controller) = self.servers.view(&origin.name).map(|server| server.controller) {
            controller.order(Order::Forget { also_holds }).await?;
        }
        self.servers.forget(&origin.name);
        self.order(origin, Order::Forget { also_holds }).await
    }

    pub async fn feedback(&self, feedback: Feedback) -> Result<Arc<str>, ControlError> {
        let retry_after = feedback.retry_after.as_ref().map(seconds).transpose()?.filter(|wait| !wait.is_zero());
        let origin = self.origin_or_new(&feedback.origin).await?;
        let exit = exit_of(&origin, feedback.exit.as_deref())?;
        origin.order(Order::Feedback { exit, retry_after }).await?;
        // A member's own controller only holds. The rate to cut is the server's.
        if let Some(controller) = origin.view(|view| view.server.cloned()) {
            controller.order(Order::Feedback { exit, retry_after: None }).await?;
        }
        Ok(origin.name.clone())
    }

    pub async fn set_exit_disabled(&self, name: &str, disabled: bool) -> Result<(), ControlError> {
        let exits = self.setup.load().all_exits.clone();
        let exit =
            exits.named(name).ok_or_else(|| ControlError::NotFound(format!("there is no exit named {name:?}")))?;
        self.supervisor.set_disabled(exit, disabled);
        self.exit_records.save(&exits);
        self.services.store.checkpoint().await;
        Ok(())
    }

    /// Brings the origins that the fleet used last, or the one that is named, into this instance's reports.
    pub async fn look_at_fleet(&self, origin: Option<&str>) {
        let Some(fleet) = &self.services.fleet else { return };
        let setup = self.setup.load_full();
        let names = match origin {
            Some(origin) => Vec::from_iter(setup.lookup_name(origin).map(|(name, _)| name.to_string())),
            None => match fleet.ask(Step::Recent { count: MAX_LOOKED_UP }).await {
                Some(StepReply::Names(names)) => names,
                _ => return,
            },
        };
        // All are asked for before any is awaited, so that they share a round trip.
        let mut replies = Vec::new();
        for name in names {
            let is_current =
                self.origins.resident(&name).is_some_and(|origin| origin.view(|view| view.replica.has_role()));
            if !is_current {
                replies.push((fleet.ask(Step::Load { origin: name.as_str().into() }), name));
            }
        }
        for (reply, name) in replies {
            if let Some(StepReply::Stored(stored)) = reply.await
                && !stored.state.is_empty()
                && let Some(rule) = setup.rule_named(&name)
                && let Ok(origin) = self.origins.get(&name, rule).await
            {
                origin.fleet_input(|replica, cx| replica.on_loaded(&stored_texts(stored), cx));
            }
        }
    }

    pub(crate) async fn known_origin(&self, origin: &str) -> Result<Arc<OriginHandle>, ControlError> {
        self.look_at_fleet(Some(origin)).await;
        let setup = self.setup.load_full();
        let (name, rule) = setup.lookup_name(origin).ok_or_else(|| not_an_origin(origin))?;
        let unknown =
            || ControlError::NotFound(format!("nothing is known about {name}; `curtsy status` lists the origins"));
        let origin = match self.origins.known(&name, rule).await? {
            None if self.servers.view(&name).is_some() => self.origins.get(&name, rule).await?,
            origin => origin.ok_or_else(unknown)?,
        };
        self.servers.seat(&origin);
        Ok(origin)
    }

    async fn origin_or_new(&self, origin: &str) -> Result<Arc<OriginHandle>, ControlError> {
        let setup = self.setup.load_full();
        let (name, rule) = setup.lookup_name(origin).ok_or_else(|| not_an_origin(origin))?;
        Ok(self.origins.get(&name, rule).await?)
    }

    async fn order(&self, origin: Arc<OriginHandle>, order: Order) -> Result<Arc<str>, ControlError> {
        origin.order(order).await?;
        // A command that runs without a daemon ends next.
        self.services.store.checkpoint().await;
        Ok(origin.name.clone())
    }
}

impl From<pace::ProbeRefused> for ControlError {
    fn from(refused: pace::ProbeRefused) -> Self {
        use pace::ProbeRefused::{Busy, NoExit, Paused};
        match refused {
            Paused | Busy | NoExit => Self::Conflict(refused.to_string()),
            _ => Self::Invalid(refused.to_string()),
        }
    }
}

pub(crate) fn exit_of(origin: &OriginHandle, name: Option<&str>) -> Result<Option<ExitId>, ControlError> {
    let Some(name) = name else { return Ok(None) };
    match origin.view(|view| view.rule.exits.named(name).map(|exit| exit.id)) {
        Some(id) => Ok(Some(id)),
        None => {
            Err(ControlError::Invalid(format!("{} has no exit named {name:?}; `curtsy exits` lists them", origin.name)))
        }
    }
}

fn not_an_origin(text: &str) -> ControlError {
    ControlError::Invalid(format!("{text:?} is not an origin; give a host such as example.com or example.com:8443"))
}

fn seconds(value: &serde_json::Value) -> Result<Duration, ControlError> {
    let text = value.as_str().map(str::trim);
    let number = value.as_f64().or_else(|| text?.parse().ok()).filter(|seconds| *seconds >= 0.0);
    let span = number.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    span.or_else(|| humantime::parse_duration(text?).ok()).ok_or_else(|| {
        ControlError::Invalid("retry_after must be a number of seconds, or a duration such as \"2m\"".into())
    })
}

const MAX_LOOKED_UP: usize = 1000;
