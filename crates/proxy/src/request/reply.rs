//! A site's reply, with what it means.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{Response, StatusCode, Version};
use hyper::body::Incoming;
use pace::{Outcome, RequestKind};
use signal::{Doubt, Head, Inspection, MAX_BUFFERED_BYTES, RetryAdvice, Sender, Verdict};
use tokio::time::Instant;

use super::context::RequestContext;
use super::download::ReplyBody;
use super::failover;
use super::forward::note_signal;
use super::meter::ByteMeter;
use super::upstream::UpstreamRequest;
use super::wait::Attempt;
use crate::base::kept_request::Memory;
use crate::base::outcome::RequestOutcome;
use crate::base::{clock, headers};
use crate::egress::Connection;
use crate::origin::{BlockPage, Permit};

pub struct SiteReply {
    pub head: Parts,
    pub body: ReplyBody,
    pub outcome: RequestOutcome,
    /// Set if its kind has to be tested before the client gets it.
    pub doubt: Option<Doubt>,
    pub is_cached: bool,
    /// A block page must not pass for a good one.
    needs_error_status: bool,
}

/// A reply whose body has not been looked at.
pub struct ReplyHead {
    pub response: Response<Incoming>,
    pub connection: Box<Connection>,
    pub latency: Option<Duration>,
}

/// Buffers as much of the body as the checks need, and reports the outcome to the origin.
pub async fn classify(
    context: &mut RequestContext,
    attempt: &mut Attempt,
    request: &mut UpstreamRequest,
    reply: ReplyHead,
) -> (SiteReply, RetryAdvice) {
    failover::reached_site(context, &attempt.exit);
    let (head, incoming) = reply.response.into_parts();
    let bytes = request.head_size() + request.upload.bytes_sent() + headers::wire_size(&head.headers);
    let meter = ByteMeter::new(context, attempt.exit.clone(), bytes);
    let mut body =
        ReplyBody::download(incoming, reply.connection, meter, head.status == StatusCode::SWITCHING_PROTOCOLS);

    let mut verdict =
        inspect(context, request, request.sender(context, &attempt.exit), &head, &mut body, reply.latency).await;
    verdict.report.latency = reply.latency;
    let (mut outcome, mut advice) = (RequestOutcome::from(verdict.label), verdict.retry);
    let is_bare_refusal = !verdict.report.asks_to_wait() && !matches!(verdict.report.outcome, Outcome::Failure(_));
    note_signal(context, verdict.report.outcome, verdict.evidence.clone(), is_bare_refusal);
    if matches!(outcome, RequestOutcome::SoftBlock | RequestOutcome::Challenge | RequestOutcome::Denied) {
        let (at, path) = (context.now(), request.path.path().chars().take(200).collect());
        context.origin.note_block_page(BlockPage { at, path, evidence: verdict.evidence, excerpt: verdict.excerpt });
    }
    let was_pushback = attempt.permit.report(&verdict.report);
    request.is_shut_out = was_pushback && !verdict.report.asks_to_wait();
    // Only the origin knows whether a 403 that no control can test is one of a run.
    if was_pushback && outcome == RequestOutcome::Ok && matches!(verdict.report.outcome, Outcome::Denial(_)) {
        outcome = RequestOutcome::Throttled;
        advice = RetryAdvice::Yes;
        verdict.doubt = None;
    }
    if let Some(slot) = verdict.control
        && let Some(kept) = request.keep(context)
    {
        body.keep_as_control(slot, kept);
    }
    // A 403 withholds the page even if it does not depend on the rate.
    if context.is_for_a_client() && (outcome.is_pushback() || head.status == StatusCode::FORBIDDEN) {
        context.count_for_run(|counts| counts.refusals += 1);
    }
    body.account_as(outcome.is_pushback(), verdict.sample);
    let looks_fine = head.status.is_success() || head.status.is_redirection();
    let may_rewrite = !request.soft_block(&context.rule.policy).pass && !context.is_observing();
    if was_pushback || verdict.report.asks_to_wait() {
        Box::pin(context.secure_hold()).await;
    }
    let needs_error_status = outcome.is_pushback() && looks_fine && may_rewrite;
    (
        SiteReply { head, body, outcome, doubt: verdict.doubt, is_cached: verdict.report.cached, needs_error_status },
        advice,
    )
}

async fn inspect(
    context: &RequestContext,
    request: &UpstreamRequest,
    sender: Sender,
    head: &Parts,
    body: &mut ReplyBody,
    latency: Option<Duration>,
) -> Verdict {
    let seen = Head {
        method: request.method(),
        host: context.target.host_text(),
        path_and_query: request.path.as_str(),
        url: context.info.url,
        status: head.status,
        headers: &head.headers,
        now: clock::wall(),
        sender,
        role: request.role,
    };
    // robots.txt is not one of the site's pages, and must neither be judged by them nor count among them.
    let is_a_page = context.info.kind != RequestKind::Robots;
    let checks = &request.soft_block(&context.rule.policy).checks;
    let mut inspection = context.origin.begin_inspection(latency, |pages| {
        if is_a_page {
            Inspection::start(&seen, checks, pages)
        } else {
            Inspection::start(&seen, checks, &mut Memory::default())
        }
    });
    let mut deadline = None;
    while inspection.wants_more() && body.buffered_bytes() < MAX_BUFFERED_BYTES {
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + inspection.patience());
        let Some(data) = body.read_ahead(deadline).await else { break };
        inspection.feed(&data);
    }
    let examined = inspection.end(&seen, body.is_buffered_whole());
    let judge = |pages: &mut Memory| examined.judge(&seen, pages);
    if is_a_page { context.origin.finish_inspection(judge) } else { judge(&mut Memory::default()) }
}

impl SiteReply {
    /// A download counts as in flight until it ends. A stream that is not meant to end does not.
    pub fn keep_permit(mut self, permit: Permit) -> Self {
        let kind = self.head.headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        let streams = ["text/event-stream", "application/grpc", "multipart/x-mixed-replace"];
        if self.head.status != StatusCode::SWITCHING_PROTOCOLS
            && !streams.iter().any(|name| signal::starts_with(kind, name))
        {
            self.body.keep_permit(permit);
        }
        self
    }

    /// Reads the body to its end, which frees the connection. `None` if it is too large or too slow to keep.
    pub async fn buffer(mut self) -> Option<Self> {
        self.read_up_to(MAX_BUFFERED).await.then_some(self)
    }

    /// The same for a reply that the client may yet get. If it returns `false`, the rest can still be streamed.
    pub async fn read_whole(&mut self) -> bool {
        self.read_up_to(MAX_TESTED).await
    }

    async fn read_up_to(&mut self, bytes: usize) -> bool {
        let deadline = Instant::now() + BUFFER_WITHIN;
        while self.body.buffered_bytes() <= bytes && self.body.read_ahead(deadline).await.is_some() {}
        self.body.detach_if_buffered()
    }

    pub fn into_response(self) -> Response<ReplyBody> {
        let Self { mut head, body, outcome, needs_error_status, .. } = self;
        head.headers = headers::end_to_end(head.headers, head.status == StatusCode::SWITCHING_PROTOCOLS);
        head.headers.insert(headers::OUTCOME, http::HeaderValue::from_static(outcome.name()));
        head.version = Version::HTTP_11;
        if needs_error_status {
            head.status = StatusCode::SERVICE_UNAVAILABLE;
            head.extensions.remove::<hyper::ext::ReasonPhrase>();
        }
        Response::from_parts(head, body)
    }
}

/// The most of a refusal that is kept in memory while its retry waits.
const MAX_BUFFERED: usize = 64 << 10;
/// And of a doubtful reply while it is tested.
const MAX_TESTED: usize = 1 << 20;
const BUFFER_WITHIN: Duration = Duration::from_secs(1);
