//! Every request is counted and logged exactly once, also when its client hangs up.

use http::{HeaderValue, Method, Response, StatusCode, Uri};
use tokio::time::Instant;

use super::client::Client;
use crate::base::headers;
use crate::base::outcome::RequestOutcome;
use crate::base::run::Run;
use crate::origin::Blocker;
use crate::request::ReplyBody;
use crate::request::RequestContext;

pub struct Record<'a> {
    client: &'a Client,
    pub context: Option<RequestContext>,
    /// `None` for a CONNECT that was accepted, which is no request to a site.
    outcome: Option<RequestOutcome>,
    status: Option<StatusCode>,
    line: Option<Box<(Method, String, Instant)>>,
}

/// The log target of the access log.
pub const ACCESS: &str = "curtsy::access";

impl<'a> Record<'a> {
    pub fn new(client: &'a Client, method: &Method, url: &Uri) -> Self {
        // The query is left out, since it often holds a key.
        let line = || Box::new((method.clone(), url.path().escape_debug().to_string(), Instant::now()));
        let line = client.server.setup().access_log.then(line);
        if let Some(run) = &client.run {
            run.begin_request();
        }
        Self { client, context: None, outcome: Some(RequestOutcome::Abandoned), status: None, line }
    }

    pub fn end(&mut self, outcome: RequestOutcome) {
        self.outcome = Some(outcome);
    }

    /// Adds to the reply how it came about.
    pub fn close(mut self, outcome: RequestOutcome, mut response: Response<ReplyBody>) -> Response<ReplyBody> {
        self.outcome = Some(outcome);
        self.status = Some(response.status());
        response.body_mut().expect_to_end();
        let (context, fields) = (self.context.as_ref(), response.headers_mut());
        if let Some(exit) = context.and_then(|context| context.exit.as_ref()) {
            fields.insert(headers::EXIT, exit.name_field.clone());
        }
        let attempts = match context.map_or(0, |context| context.attempts) {
            1 => HeaderValue::from_static("1"),
            attempts => attempts.into(),
        };
        fields.insert(headers::ATTEMPTS, attempts);
        let wait = match context.map_or(0, |context| context.waited().as_millis()) {
            0 => None,
            millis => format!("{}.{:03}", millis / 1000, millis % 1000).try_into().ok(),
        };
        fields.insert(headers::WAIT, wait.unwrap_or(HeaderValue::from_static("0.000")));
        response
    }

    pub fn skip(mut self) -> Response<ReplyBody> {
        self.outcome = None;
        Response::default()
    }

    fn count_for(&self, run: &Run) {
        let origin = self.context.as_ref().map(|context| &context.origin.name);
        run.end_request(origin, |counts| {
            if let Some(outcome) = self.outcome {
                counts.count_request(outcome, self.status);
            }
        });
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if let Some(run) = &self.client.run {
            // Its wait is counted first, since the run may ask for its report as soon as no request is pending.
            self.context.iter_mut().for_each(RequestContext::stop_counting_as_waiting);
            self.count_for(run);
        }
        let Some(outcome) = self.outcome else { return };
        let (services, context) = (self.client.server.services(), self.context.as_ref());
        let waited = context.map(RequestContext::waited).unwrap_or_default();
        match context {
            Some(context) => context.origin.count_request(outcome, waited),
            None => services.metrics.other.count_request(outcome, waited),
        }
        if let Some(context) = context.filter(|context| outcome == RequestOutcome::Abandoned && context.is_waiting())
            && !is_stopped(context)
        {
            services.notices.client_gave_up(&context.origin.name, waited, context.now());
        }
        if let Some((method, path, start)) = self.line.as_deref() {
            tracing::info!(
                target: ACCESS,
                client = %self.client.peer.ip(),
                %method,
                origin = context.map(|context| context.target.origin()),
                path = path.as_str(),
                status = self.status.map(u16::from),
                outcome = outcome.name(),
                exit = context.and_then(|context| context.exit.as_ref()).map(|exit| &*exit.name),
                attempts = context.map(|context| context.attempts),
                wait_ms = waited.as_millis() as u64,
                total_ms = start.elapsed().as_millis() as u64,
                "request"
            );
        }
    }
}

/// Then no timeout would have been long enough, and the log names the cause.
fn is_stopped(context: &RequestContext) -> bool {
    let blocker = context.origin.view(|view| Blocker::in_force(view, &context.forwarder.budgets));
    blocker.is_some_and(|blocker| blocker.stops_all())
}
