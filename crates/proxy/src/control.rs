//! What an operator or a scraper can tell the proxy while it runs.

use std::sync::Arc;
use std::time::Duration;

use pace::ExitId;
use serde::{Deserialize, Serialize};

use crate::proxy::Proxy;
use crate::site::{Order, Site};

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

/// What a scraper saw that curtsy could not.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    pub origin: String,
    pub exit: Option<String>,
    pub outcome: FeedbackOutcome,
    /// Seconds, as a number or as the text of a Retry-After field.
    pub retry_after: Option<serde_json::Value>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FeedbackOutcome {
    Throttled,
    SoftBlock,
}

impl Proxy {
    /// An origin can be paused before its first request. Each of these returns the name that it goes by.
    pub async fn pause(&self, origin: &str) -> Result<Arc<str>, ControlError> {
        self.order(self.site_or_new(origin).await?, Order::Pause).await
    }

    pub async fn resume(&self, origin: &str) -> Result<Arc<str>, ControlError> {
        self.order(self.known_site(origin).await?, Order::Resume).await
    }

    pub async fn forget(&self, origin: &str, also_holds: bool) -> Result<Arc<str>, ControlError> {
        self.order(self.known_site(origin).await?, Order::Forget { also_holds }).await
    }

    pub async fn feedback(&self, feedback: Feedback) -> Result<Arc<str>, ControlError> {
        let retry_after = feedback.retry_after.as_ref().map(seconds).transpose()?.filter(|wait| !wait.is_zero());
        let site = self.site_or_new(&feedback.origin).await?;
        let exit = exit_of(&site, feedback.exit.as_deref())?;
        self.order(site, Order::Feedback { exit, retry_after }).await
    }

    pub async fn set_exit_disabled(self: &Arc<Self>, name: &str, disabled: bool) -> Result<(), ControlError> {
        let exit = self.setup.load().all_exits.named(name).cloned();
        let exit = exit.ok_or_else(|| ControlError::NotFound(format!("there is no exit named {name:?}")))?;
        exit.change_health(|health| *health = crate::exit::Health::disabled(disabled));
        self.watch_exit(&exit);
        let text = if disabled { "the exit is disabled" } else { "the exit is enabled" };
        self.services.journal.tell(None, Some(name), text.to_owned());
        self.save().await;
        Ok(())
    }

    /// An order is on disk before it is confirmed.
    async fn order(&self, site: Arc<Site>, order: Order) -> Result<Arc<str>, ControlError> {
        site.order(order).await.map_err(|refused| ControlError::Conflict(refused.to_string()))?;
        self.services.keeper.flush().await;
        Ok(site.name.clone())
    }

    pub(crate) async fn known_site(&self, origin: &str) -> Result<Arc<Site>, ControlError> {
        self.look_at_fleet(Some(origin)).await;
        let setup = self.setup.load_full();
        let (name, rule) = setup.place_named(origin).ok_or_else(|| not_an_origin(origin))?;
        let unknown =
            || ControlError::NotFound(format!("nothing is known about {name}; `curtsy status` lists the origins"));
        self.sites.known(&name, rule).await.ok_or_else(unknown)
    }

    async fn site_or_new(&self, origin: &str) -> Result<Arc<Site>, ControlError> {
        let setup = self.setup.load_full();
        let (name, rule) = setup.place_named(origin).ok_or_else(|| not_an_origin(origin))?;
        Ok(self.sites.get(&name, rule).await)
    }
}

pub(crate) fn exit_of(site: &Site, name: Option<&str>) -> Result<Option<ExitId>, ControlError> {
    let id = |name| {
        let unknown =
            || ControlError::Invalid(format!("{} has no exit named {name:?}; `curtsy exits` lists them", site.name));
        site.lock().rule.exits.named(name).map(|exit| exit.id).ok_or_else(unknown)
    };
    name.map(id).transpose()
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
