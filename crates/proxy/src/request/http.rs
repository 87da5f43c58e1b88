//! Writing an HTTP request once, and getting the head of its answer.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use http::StatusCode;
use pace::{Outcome, Signal};

use super::context::RequestContext;
use super::control;
use super::exit_doubts::{self, Liveness};
use super::forward::{Outbound, Sent};
use super::reply::{self, ReplyHead, SiteReply};
use super::retry::Replay;
use super::silence::{Silence, note_connect_timeout};
use super::upstream::UpstreamRequest;
use super::wait::{self, Attempt};
use crate::base::batch::BatchGate;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::egress::{Connection, Exit, Failure, Penalty, PoolKey, SendError, Unprocessed, is_tls_error, unprocessed};
use crate::origin::{self, Obstacle, Permit};

/// What the wait for an answer that never came has shown.
struct Waited {
    has_stalled: bool,
    is_dropped: bool,
}

impl Outbound for UpstreamRequest {
    type Reply = SiteReply;

    async fn send(&mut self, context: &mut RequestContext, attempt: &mut Attempt) -> Sent<SiteReply> {
        self.is_shut_out = false;
        self.may_be_running = false;
        let mut connection = match connect(self, context, attempt).await {
            Ok(Some(connection)) => connection,
            Ok(None) => return Sent::Deferred,
            Err(failure) => {
                if failure.outcome() == Outcome::Failure(Signal::Timeout) {
                    note_connect_timeout(context, attempt);
                }
                return Sent::Failed(failure);
            }
        };
        let request = match self.request_for(&connection, attempt.exit.settings.via.as_ref()) {
            Ok(request) => request,
            Err(reply) => return Sent::Failed(Failure::Local(reply)),
        };
        self.was_written = true;
        let mut silence = Silence::begin(context, self);
        let sent = if connection.is_to_exit {
            let (exit, may_resend) = (attempt.exit.clone(), self.replay(context).may_resend());
            let sending = connection.send(request, |cx, alarm| silence.poll_give_up(cx, alarm, attempt));
            match Box::pin(send_to_exit(context, &exit, may_resend, sending)).await {
                Some(sent) => sent,
                None => return Sent::Deferred,
            }
        } else {
            connection.send(request, |cx, alarm| silence.poll_give_up(cx, alarm, attempt)).await
        };
        let (has_stalled, is_dropped) = (silence.has_stalled(), silence.is_dropped());
        let response = match sent {
            Ok(response) => response,
            Err(error) => {
                drop(silence);
                return unanswered(self, context, *error, &connection, Waited { has_stalled, is_dropped });
            }
        };
        let latency = silence.end_with_answer();
        self.was_slow = has_stalled;
        if connection.asked_for_certificate && NO_CERTIFICATE.contains(&response.status().as_u16()) {
            context.origin.note_obstacle(Obstacle::ClientCertificate);
        }
        let is_timed = self.upload.length().is_some_and(|length| length <= MAX_TIMED_UPLOAD);
        let head = ReplyHead { response, connection, latency: is_timed.then_some(latency) };
        if let Err(failure) = check_upgrade(&head) {
            return Sent::Failed(failure);
        }
        if head.connection.is_to_exit {
            let (status, headers) = (head.response.status(), head.response.headers());
            if let Some(failure) = Box::pin(exit_doubts::own_error(context, &attempt.exit, status, headers)).await {
                return Sent::Failed(failure);
            }
        }
        // A refusal is judged at once, since it may stop other requests.
        if head.response.status().is_success() {
            BatchGate::default().pass().await;
        }
        let (reply, advice) = reply::classify(context, attempt, self, head).await;
        let is_good = reply.outcome == RequestOutcome::Ok && reply.head.status.is_success();
        if is_good && context.target.tls && context.is_for_a_client() {
            context.origin.clear_obstacle();
        }
        Sent::Answered(reply, advice)
    }

    fn replay(&self, context: &RequestContext) -> Replay {
        let is_safe = self.is_safe_to_repeat(&context.rule.policy);
        Replay { is_available: self.upload.is_available(), may_have_arrived: self.was_written, is_safe }
    }

    fn retries_failures(&self) -> bool {
        !self.may_be_running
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

/// A connection that is ready to be written to. `None` if the request has to wait for another permit.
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
            None => match Box::pin(open_first(request, context, &attempt.exit, key)).await {
                Some(opened) => opened?,
                None => return Ok(None),
            },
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
        offers_http2: request.offers_http2
            && request.owner == 0
            && !context.forwarder.connections.needs_http1(&context.target),
        is_upgrade: request.is_upgrade,
        owner: request.owner,
    }
}

/// `None` if the request is to take a better exit.
async fn open_first(
    request: &UpstreamRequest,
    context: &RequestContext,
    exit: &Exit,
    key: PoolKey,
) -> Option<Result<Box<Connection>, Failure>> {
    let has_one_chance = !Replay { may_have_arrived: true, ..request.replay(context) }.may_resend();
    let may_have_arrived = context.exit_failures.as_ref().is_some_and(|failures| failures.maybe_delivered > 0);
    let opening = async {
        if (has_one_chance || may_have_arrived) && !key.is_upgrade {
            Box::pin(exit_doubts::check_before_writing(context, exit)).await?;
        }
        open(context, exit, key).await
    };
    exit_doubts::unless_overtaken(context, exit, pin!(opening)).await
}

/// Waits for the answer to a plain request, while making sure that the exit is alive. `None` if the request is to take
/// a better exit.
async fn send_to_exit<T>(
    context: &RequestContext,
    exit: &Arc<Exit>,
    may_resend: bool,
    sending: impl Future<Output = Result<T, Box<SendError>>>,
) -> Option<Result<T, Box<SendError>>> {
    const SILENT: &str = "it does not answer";
    let is_timeout =
        |sent: &Result<T, Box<SendError>>| matches!(sent, Err(error) if matches!(error.failure, Failure::Timeout));
    let silent = || Err(Box::new(SendError { failure: Failure::ExitDown(SILENT.into()), unsent: None }));
    let (sent, liveness) = match select(pin!(sending), pin!(exit_doubts::liveness(context, exit, may_resend))).await {
        Either::Left((sent, _)) if !is_timeout(&sent) => return Some(sent),
        Either::Left((sent, liveness)) => (sent, liveness.await),
        Either::Right((Liveness::Overtaken, _)) => return None,
        // One that has worked may only be full.
        Either::Right((Liveness::Silent, _)) if may_resend && !exit.health().has_worked => return Some(silent()),
        Either::Right((liveness, sending)) => {
            if liveness == Liveness::Silent && context.rule.exits.members.len() > 1 {
                context.forwarder.supervisor.on_failure(exit, SILENT, Penalty::Demotion);
            }
            (sending.await, liveness)
        }
    };
    match liveness {
        Liveness::Overtaken => None,
        Liveness::Silent if is_timeout(&sent) => Some(silent()),
        Liveness::Silent | Liveness::Answers => Some(sent),
    }
}

async fn open(context: &RequestContext, exit: &Exit, key: PoolKey) -> Result<Box<Connection>, Failure> {
    let connection = Connection::open(context.dialer(exit), key, context.rule.policy.verify_tls).await?;
    context.forwarder.connections.opened(&connection, context.now());
    Ok(connection)
}

fn unanswered(
    request: &mut UpstreamRequest,
    context: &RequestContext,
    error: SendError,
    connection: &Connection,
    waited: Waited,
) -> Sent<SiteReply> {
    let cause = match error.failure {
        Failure::Broken(cause) => cause,
        Failure::Timeout if request.upload.is_starved() => {
            let reply = LocalReply::bad_request("The request's body stopped coming; send it again.");
            return Sent::Failed(Failure::Local(reply.status(StatusCode::REQUEST_TIMEOUT)));
        }
        failure => {
            request.may_be_running = !waited.is_dropped;
            // A configured timeout says that the client would rather hear of a failure than wait for a ban to end.
            request.is_shut_out = waited.is_dropped && context.rule.policy.timeouts.header.is_none();
            return Sent::Failed(failure);
        }
    };
    let promise = unprocessed(&cause);
    if promise == Some(Unprocessed::NeedsHttp1) {
        request.offers_http2 = false;
        context.forwarder.connections.note_needs_http1(context.target.clone());
    } else if connection.asked_for_certificate && !waited.has_stalled && !cause.is_parse() && !cause.is_user() {
        // A site to which the certificate is optional can lose a connection like any other.
        if is_tls_error(&cause) || !context.origin.view(|view| view.history.has_answered) {
            return Sent::Failed(Failure::NoClientCertificate);
        }
    }
    request.was_written = error.unsent.is_none() && promise.is_none();
    if let Some(unsent) = error.unsent {
        request.upload.take_back(unsent.into_body());
    }
    // A kept connection can close just as we write. That is nobody's fault.
    let went_stale = connection.is_reused
        && !waited.has_stalled
        && !cause.is_parse()
        && request.method().is_idempotent()
        && !request.is_signed_once();
    let failure = if connection.is_to_exit && !cause.is_user() {
        // A proxy that loses the site says so in a reply, so this is the exit's own failure.
        Failure::exit_missed(format!("it sent no whole answer: {cause}"))
    } else {
        Failure::Broken(cause)
    };
    if went_stale || !request.was_written { Sent::ConnectionLost(failure) } else { Sent::Failed(failure) }
}

fn check_upgrade(head: &ReplyHead) -> Result<(), Failure> {
    if head.response.status() == StatusCode::SWITCHING_PROTOCOLS && !head.connection.key.is_upgrade {
        let sentence = "The site switched protocols without being asked to; check that it is a web server.";
        return Err(Failure::Local(
            LocalReply::new(RequestOutcome::UpstreamError, sentence).error_type("http_protocol_error"),
        ));
    }
    Ok(())
}

/// How servers that finish the handshake without a client certificate then refuse the request.
const NO_CERTIFICATE: [u16; 3] = [400, 403, 496];
/// A larger body takes long enough to write that the time to the first byte says little about the site.
const MAX_TIMED_UPLOAD: u64 = 16 << 10;
