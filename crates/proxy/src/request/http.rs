//! Writing an HTTP request once, and getting the head of its answer.

use http::StatusCode;
use tokio::time::Instant;

use super::context::RequestContext;
use super::control;
use super::forward::{Outbound, Sent};
use super::reply::{self, ReplyHead, SiteReply};
use super::retry::Replay;
use super::upstream::UpstreamRequest;
use super::wait::{self, Attempt};
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::egress::{Connection, Exit, Failure, PoolKey, SendError, Unprocessed, failure_by_status, unprocessed};
use crate::origin::{self, Permit};

impl Outbound for UpstreamRequest {
    type Reply = SiteReply;

    async fn send(&mut self, context: &mut RequestContext, attempt: &mut Attempt) -> Sent<SiteReply> {
        self.is_shut_out = false;
        let mut connection = match connect(self, context, attempt).await {
            Ok(Some(connection)) => connection,
            Ok(None) => return Sent::Deferred,
            Err(failure) => return Sent::Failed(failure),
        };
        let request = match self.request_for(&connection, attempt.exit.settings.via.as_ref()) {
            Ok(request) => request,
            Err(reply) => return Sent::Failed(Failure::Local(reply)),
        };
        self.was_written = true;
        let (start, upload) = (Instant::now(), &self.upload);
        let response = match connection.send(request, || upload.deadline(start, &context.rule.policy.timeouts)).await {
            Ok(response) => response,
            Err(error) => return unanswered(self, *error, &connection),
        };
        let is_timed = upload.length().is_some_and(|length| length <= MAX_TIMED_UPLOAD);
        let head = ReplyHead { response, connection, latency: is_timed.then(|| start.elapsed()) };
        if let Err(failure) = check_is_the_sites(&head) {
            return Sent::Failed(failure);
        }
        let (reply, advice) = reply::classify(context, attempt, self, head).await;
        Sent::Answered(reply, advice)
    }

    fn replay(&self, context: &RequestContext) -> Replay {
        let is_safe = self.is_safe_to_repeat(&context.rule.policy);
        Replay { is_available: self.upload.is_available(), may_have_arrived: self.was_written, is_safe }
    }

    fn retries_failures(&self) -> bool {
        true
    }

    async fn buffer(reply: SiteReply) -> Option<SiteReply> {
        reply.buffer().await
    }

    async fn before_last_retry(&self, context: &mut RequestContext) {
        if self.is_shut_out {
            control::await_reopening(context, self).await;
        }
    }

    fn finish(reply: SiteReply, permit: Permit) -> SiteReply {
        reply.keep_permit(permit)
    }
}

/// A connection that is ready to be written to. `None` if a hold, a pause or a spent budget has come in between.
async fn connect(
    request: &mut UpstreamRequest,
    context: &mut RequestContext,
    attempt: &mut Attempt,
) -> Result<Option<Box<Connection>>, Failure> {
    let key = pool_key(request, context, &attempt.exit);
    let (connection, may_write) = if attempt.has_departed {
        // A redial. The permit has had its turn, but a hold may have begun since.
        let connection = Box::pin(open(context, &attempt.exit, key)).await?;
        (connection, !origin::is_held(&context.origin, attempt.exit.id, context.info.template))
    } else {
        request.was_written = false;
        let connection = match context.forwarder.connections.take(&key, context.now()) {
            Some(connection) => connection,
            None => Box::pin(open(context, &attempt.exit, key)).await?,
        };
        attempt.permit.note_address(connection.address);
        (connection, wait::depart(context, attempt).await.map_err(Failure::Local)?)
    };
    if !may_write {
        context.forwarder.connections.put_back(connection, context.now());
        return Ok(None);
    }
    Ok(Some(connection))
}

fn pool_key(request: &UpstreamRequest, context: &RequestContext, exit: &Exit) -> PoolKey {
    PoolKey {
        target: context.target.clone(),
        exit: exit.serial,
        generation: context.rule.generation,
        offers_http2: request.offers_http2 && request.owner == 0,
        is_upgrade: request.is_upgrade,
        owner: request.owner,
    }
}

async fn open(context: &RequestContext, exit: &Exit, key: PoolKey) -> Result<Box<Connection>, Failure> {
    let connection = Connection::open(context.dialer(exit), key, context.rule.policy.verify_tls).await?;
    context.forwarder.connections.opened(&connection, context.now());
    Ok(connection)
}

fn unanswered(request: &mut UpstreamRequest, error: SendError, connection: &Connection) -> Sent<SiteReply> {
    let cause = match error.failure {
        Failure::Broken(cause) => cause,
        Failure::Timeout if request.upload.is_starved() => {
            let reply = LocalReply::bad_request("The request's body stopped coming; send it again.");
            return Sent::Failed(Failure::Local(reply.status(StatusCode::REQUEST_TIMEOUT)));
        }
        failure => return Sent::Failed(failure),
    };
    let promise = unprocessed(&cause);
    if promise == Some(Unprocessed::NeedsHttp1) {
        request.offers_http2 = false;
    }
    request.was_written = error.unsent.is_none() && promise.is_none();
    if let Some(unsent) = error.unsent {
        request.upload.take_back(unsent.into_body());
    }
    // A kept connection can close just as we write. That is nobody's fault.
    let went_stale =
        connection.is_reused && !cause.is_parse() && request.method().is_idempotent() && !request.is_signed_once();
    let failure = if connection.is_to_exit && !cause.is_user() {
        // A proxy that loses the site says so in a reply, so this is the exit's own failure.
        Failure::ExitRefused { why: format!("it sent no whole answer: {cause}"), site_may_be_down: true }
    } else {
        Failure::Broken(cause)
    };
    if went_stale || !request.was_written { Sent::ConnectionLost(failure) } else { Sent::Failed(failure) }
}

/// An exit that takes whole URLs can answer in the site's place.
fn check_is_the_sites(head: &ReplyHead) -> Result<(), Failure> {
    let (status, headers) = (head.response.status(), head.response.headers());
    if status == StatusCode::SWITCHING_PROTOCOLS && !head.connection.key.is_upgrade {
        let sentence = "The site switched protocols without being asked to; check that it is a web server.";
        return Err(Failure::Local(
            LocalReply::new(RequestOutcome::UpstreamError, sentence).error_type("http_protocol_error"),
        ));
    }
    if head.connection.is_to_exit
        && let Some(mark) = signal::exit_error(status, headers)
    {
        return Err(failure_by_status(status, &format!("the request, marked {mark},")));
    }
    Ok(())
}

/// A larger body takes long enough to write that the time to the first byte says little about the site.
const MAX_TIMED_UPLOAD: u64 = 16 << 10;
