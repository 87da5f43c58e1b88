//! A site's reply, with what it means.

use std::time::Duration;

use http::header::{CONTENT_TYPE, TRANSFER_ENCODING};
use http::response::Parts;
use http::{Response, StatusCode, Version};
use pace::{Kind, Outcome, Signal};
use signal::{Head, Inspection, MAX_HELD_BYTES, Memory, Retry, Verdict};
use tokio::time::Instant;

use super::attempt::Reply;
use super::{Call, ReplyBody};
use crate::ending::Ending;
use crate::journey::{Journey, Turn};
use crate::receipt::Receipt;
use crate::site::{BlockPage, Permit};
use crate::{clock, fields};

pub struct Answer {
    pub head: Parts,
    pub body: ReplyBody,
    pub ending: Ending,
    /// A block page must not pass for a good one.
    needs_error_status: bool,
}

/// The most of a refusal that is kept in memory while its retry waits.
const LARGEST_PUT_ASIDE: usize = 64 << 10;
const PUT_ASIDE_WITHIN: Duration = Duration::from_secs(1);
/// So many refusals before any good answer suggest that the handshake is what the site dislikes.
const REFUSALS_BEFORE_ADVICE: u8 = 3;

/// Holds back as much of the body as the checks need, and reports the outcome to the origin.
pub async fn classify(journey: &mut Journey, turn: &mut Turn, call: &Call, reply: Reply) -> (Answer, Retry) {
    journey.reached_site(&turn.exit);
    let (head, incoming) = reply.response.into_parts();
    let bytes = call.head_size() + call.upload.bytes_sent() + fields::wire_size(&head.headers);
    let receipt = Receipt::new(journey, turn.exit.clone(), bytes);
    let mut body = ReplyBody::download(incoming, reply.link, receipt, head.status == StatusCode::SWITCHING_PROTOCOLS);

    let mut verdict = inspect(journey, call, &head, &mut body, reply.latency).await;
    verdict.report.latency = reply.latency;
    let (mut ending, mut retry) = (Ending::from(verdict.label), verdict.retry);
    note_trouble(journey, verdict.report.outcome, verdict.evidence.clone(), journey.target.tls && head.status == 403);
    if matches!(ending, Ending::SoftBlock | Ending::Challenge | Ending::Denied) {
        let (at, path) = (journey.now(), call.path.path().chars().take(200).collect());
        let page = BlockPage { at, path, evidence: verdict.evidence, excerpt: verdict.excerpt };
        journey.site.lock().history.last_block_page = Some(Box::new(page));
    }
    // Only the origin knows whether a bare 403 is one of a run.
    if turn.permit.report(&verdict.report)
        && ending == Ending::Ok
        && matches!(verdict.report.outcome, Outcome::Denial(_))
    {
        (ending, retry) = (Ending::Throttled, Retry::Yes);
    }
    body.account_as(ending.is_pushback(), verdict.sample);
    let looks_fine = head.status.is_success() || head.status.is_redirection();
    let may_rewrite = !call.soft_block(&journey.rule.policy).pass && !journey.is_observing();
    (Answer { head, body, ending, needs_error_status: ending.is_pushback() && looks_fine && may_rewrite }, retry)
}

async fn inspect(
    journey: &Journey,
    call: &Call,
    head: &Parts,
    body: &mut ReplyBody,
    latency: Option<Duration>,
) -> Verdict {
    let seen = Head {
        method: call.method(),
        host: journey.target.host_text(),
        path_and_query: call.path.as_str(),
        url: journey.want.url,
        status: head.status,
        headers: &head.headers,
        now: clock::wall(),
        may_look_again: journey.is_for_a_client()
            && !call.has_looked_again
            && !journey.is_observing()
            && call.is_safe_to_repeat(journey),
    };
    // robots.txt is not one of the site's pages, and must neither be judged by them nor count among them.
    let mut apart = (journey.want.kind == Kind::Robots).then(Memory::default);
    let usual = {
        let mut state = journey.site.lock();
        latency.into_iter().for_each(|latency| journey.site.series(&mut state).count_latency(latency));
        apart.as_ref().unwrap_or(&state.memory).usual()
    };
    let mut inspection = Inspection::start(&seen, &call.soft_block(&journey.rule.policy).checks, usual);
    let mut deadline = None;
    while inspection.wants_more() && body.held_bytes() < MAX_HELD_BYTES {
        let Some(data) = body.hold_more(*deadline.get_or_insert_with(|| Instant::now() + inspection.patience())).await
        else {
            break;
        };
        inspection.feed(&data);
    }
    let mut state = journey.site.lock();
    let verdict = inspection.finish(&seen, body.is_held_whole(), apart.as_mut().unwrap_or(&mut state.memory));
    if let Some(warning) = state.memory.take_warning() {
        journey.proxy.services.journal.warn(Some(&journey.site.name), None, warning);
    }
    state.history.has_answered |= verdict.report.outcome == Outcome::Clean && apart.is_none();
    verdict
}

/// Keeps the evidence for `explain`. `may_be_our_handshake` marks refusals that a TLS fingerprint would explain.
pub fn note_trouble(journey: &Journey, outcome: Outcome, evidence: Option<String>, may_be_our_handshake: bool) {
    let signal = match outcome {
        Outcome::Pushback(signal) | Outcome::Failure(signal) | Outcome::Denial(signal) | Outcome::Unrelated(signal) => {
            signal
        }
        Outcome::Clean | Outcome::SecondLook | Outcome::Unknown => return,
    };
    let mut state = journey.site.lock();
    let history = &mut state.history;
    history.sight(signal, journey.now(), evidence);
    if !history.has_answered && (may_be_our_handshake || journey.target.tls && signal == Signal::Challenge) {
        history.refused_from_the_start = history.refused_from_the_start.saturating_add(1);
        if history.refused_from_the_start == REFUSALS_BEFORE_ADVICE {
            let advice = "The site has refused every intercepted connection. If it answers without curtsy, it may dislike \
                          our TLS handshake: set `intercept = false` for it.";
            journey.proxy.services.journal.warn(Some(&journey.site.name), None, advice.to_owned());
        }
    }
}

impl Answer {
    /// A download counts as in flight until it ends. A stream that is not meant to end does not.
    pub fn holding(mut self, permit: Permit) -> Self {
        let kind = self.head.headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        let streams = ["text/event-stream", "application/grpc", "multipart/x-mixed-replace"];
        if self.head.status != StatusCode::SWITCHING_PROTOCOLS
            && !streams.iter().any(|name| kind.starts_with(name.as_bytes()))
        {
            self.body.hold_permit(permit);
        }
        self
    }

    /// Reads the body to its end, which frees the connection. `None` if it is too large or too slow to keep.
    pub async fn put_aside(mut self) -> Option<Self> {
        let deadline = Instant::now() + PUT_ASIDE_WITHIN;
        while self.body.held_bytes() <= LARGEST_PUT_ASIDE && self.body.hold_more(deadline).await.is_some() {}
        self.body.set_apart().then_some(self)
    }

    pub fn into_response(self) -> Response<ReplyBody> {
        let Self { mut head, body, ending, needs_error_status } = self;
        head.headers = fields::end_to_end(head.headers, head.status == StatusCode::SWITCHING_PROTOCOLS);
        // `identity` is not a coding that clients know, and it leaves the length open.
        if head.headers.get(TRANSFER_ENCODING).is_some_and(|coding| coding.as_bytes().eq_ignore_ascii_case(b"identity"))
        {
            head.headers.insert(TRANSFER_ENCODING, http::HeaderValue::from_static("chunked"));
        }
        head.headers.insert(fields::OUTCOME, http::HeaderValue::from_static(ending.name()));
        head.version = Version::HTTP_11;
        if needs_error_status {
            head.status = StatusCode::SERVICE_UNAVAILABLE;
            head.extensions.remove::<hyper::ext::ReasonPhrase>();
        }
        Response::from_parts(head, body)
    }
}
