//! Every request is counted and logged exactly once, also when its client hangs up.

use http::{HeaderValue, Method, Response, Uri};
use tokio::time::Instant;

use super::client::Client;
use crate::ending::Ending;
use crate::exchange::ReplyBody;
use crate::fields;
use crate::journey::Journey;

pub struct Record<'a> {
    client: &'a Client,
    pub journey: Option<Journey>,
    /// `None` for a CONNECT that was accepted, which is no request to a site.
    ending: Option<Ending>,
    status: Option<u16>,
    line: Option<Box<(Method, String, Instant)>>,
}

/// The log target of the access log.
pub const ACCESS: &str = "curtsy::access";

impl<'a> Record<'a> {
    pub fn new(client: &'a Client, method: &Method, url: &Uri) -> Self {
        // The query is left out, since it often holds a key.
        let line = || Box::new((method.clone(), url.path().escape_debug().to_string(), Instant::now()));
        let line = client.proxy.setup.load().access_log.then(line);
        Self { client, journey: None, ending: Some(Ending::Abandoned), status: None, line }
    }

    pub fn end(&mut self, ending: Ending) {
        self.ending = Some(ending);
    }

    /// Adds to the reply how it came about.
    pub fn close(mut self, ending: Ending, mut response: Response<ReplyBody>) -> Response<ReplyBody> {
        (self.ending, self.status) = (Some(ending), Some(response.status().as_u16()));
        let (journey, headers) = (self.journey.as_ref(), response.headers_mut());
        if let Some(exit) = journey.and_then(|journey| journey.exit.as_ref()) {
            headers.insert(fields::EXIT, exit.name_field.clone());
        }
        let attempts = match journey.map_or(0, |journey| journey.attempts) {
            1 => HeaderValue::from_static("1"),
            attempts => attempts.into(),
        };
        headers.insert(fields::ATTEMPTS, attempts);
        let wait = match journey.map_or(0, |journey| journey.waited().as_millis()) {
            0 => None,
            millis => format!("{}.{:03}", millis / 1000, millis % 1000).try_into().ok(),
        };
        headers.insert(fields::WAIT, wait.unwrap_or(HeaderValue::from_static("0.000")));
        response
    }

    pub fn skip(mut self) -> Response<ReplyBody> {
        self.ending = None;
        Response::default()
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let Some(ending) = self.ending else { return };
        let (services, journey) = (&self.client.proxy.services, self.journey.as_ref());
        let waited = journey.map(Journey::waited).unwrap_or_default();
        let series = journey.map(|journey| journey.site.series(&mut journey.site.lock()));
        series.as_ref().unwrap_or(&services.metrics.other).count_request(ending, waited);
        if let Some(journey) = journey.filter(|journey| ending == Ending::Abandoned && journey.is_waiting()) {
            services.journal.client_gave_up(&journey.site.name, waited, journey.now());
        }
        if let Some((method, path, start)) = self.line.as_deref() {
            tracing::info!(
                target: ACCESS,
                client = %self.client.peer.ip(),
                %method,
                origin = journey.map(|journey| journey.target.origin()),
                path = path.as_str(),
                status = self.status,
                outcome = ending.name(),
                exit = journey.and_then(|journey| journey.exit.as_ref()).map(|exit| &*exit.name),
                attempts = journey.map(|journey| journey.attempts),
                wait_ms = waited.as_millis() as u64,
                total_ms = start.elapsed().as_millis() as u64,
                "request"
            );
        }
    }
}
