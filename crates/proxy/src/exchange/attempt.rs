//! Writing a request once, and getting the head of its answer.

use std::time::Duration;

use futures_util::FutureExt;
use http::{Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::Call;
use crate::ending::Ending;
use crate::exit::refusal_by_status;
use crate::failure::Failure;
use crate::journey::{Journey, Turn};
use crate::refusal::Refusal;
use crate::upstream::{Key, Link, may_be_sent_again};

pub struct Reply {
    pub response: Response<Incoming>,
    pub link: Box<Link>,
    pub latency: Option<Duration>,
}

/// A larger body takes long enough to write that the time to the first byte says little about the site.
const LARGEST_TIMED_UPLOAD: u64 = 16 << 10;

/// `None` if a hold or a pause came in between, and the request needs another turn.
pub async fn send(journey: &mut Journey, turn: &mut Turn, call: &mut Call) -> Result<Option<Reply>, Failure> {
    call.was_written = false;
    let mut link = match journey.proxy.pool.take(&key(journey, turn, call), journey.now()) {
        Some(link) => link,
        None => Box::pin(open(journey, turn, call)).await?,
    };
    if !journey.depart(turn).await {
        journey.proxy.pool.put_back(link, journey.now());
        return Ok(None);
    }
    let mut may_redial = true;
    loop {
        let request = call.request_for(&link, turn.exit.settings.via.as_ref()).map_err(Failure::Refused)?;
        let (start, timeouts) = (Instant::now(), &journey.rule.policy.timeouts);
        call.was_written = true;
        let upload = &call.upload;
        let error = match link.send(request, || upload.deadline(start, timeouts)).await {
            Ok(response) => {
                let is_timed = upload.length().is_some_and(|length| length <= LARGEST_TIMED_UPLOAD);
                return from_the_site(Reply { response, link, latency: is_timed.then(|| start.elapsed()) }).map(Some);
            }
            Err(error) => *error,
        };
        let Failure::Broken(cause) = &error.failure else { return Err(assign(error.failure, &link, call)) };
        let needs_http1 = may_be_sent_again(cause);
        call.offers_http2 &= needs_http1 != Some(true);
        call.was_written = error.unsent.is_none() && needs_http1.is_none();
        error.unsent.into_iter().for_each(|request| call.upload.take_back(request.into_body()));
        // A kept connection can close just as we write. That is nobody's fault, so it is tried once more, unreported.
        let went_stale = link.is_reused && !cause.is_parse() && call.method().is_idempotent() && !call.is_signed_once();
        if !(std::mem::take(&mut may_redial) && call.upload.is_available() && (went_stale || !call.was_written)) {
            return Err(assign(error.failure, &link, call));
        }
        link = Box::pin(open(journey, turn, call)).await?;
        if journey.site.until_unheld(turn.exit.id).now_or_never().is_none() {
            journey.proxy.pool.put_back(link, journey.now());
            return Ok(None);
        }
    }
}

fn key(journey: &Journey, turn: &Turn, call: &Call) -> Key {
    Key {
        target: journey.target.clone(),
        exit: turn.exit.serial,
        generation: journey.rule.generation,
        offers_http2: call.offers_http2 && call.owner == 0,
        is_upgrade: call.is_upgrade,
        owner: call.owner,
    }
}

async fn open(journey: &Journey, turn: &Turn, call: &Call) -> Result<Box<Link>, Failure> {
    let link = Link::open(journey.dialer(&turn.exit), key(journey, turn, call), journey.rule.policy.verify_tls).await?;
    journey.proxy.pool.opened(&link, journey.now());
    Ok(link)
}

/// A failure on the way to a site is not always the site's.
fn assign(failure: Failure, link: &Link, call: &Call) -> Failure {
    match failure {
        Failure::Timeout if call.upload.is_starved() => Failure::Refused(
            Refusal::bad_request("The request's body stopped coming; send it again.")
                .status(StatusCode::REQUEST_TIMEOUT),
        ),
        // A proxy that loses the site says so in a reply.
        Failure::Broken(error) if link.is_to_exit && !error.is_user() => {
            Failure::ExitRefused { why: format!("it sent no whole answer: {error}"), site_may_be_down: true }
        }
        failure => failure,
    }
}

fn from_the_site(reply: Reply) -> Result<Reply, Failure> {
    let (status, headers) = (reply.response.status(), reply.response.headers());
    if status == StatusCode::SWITCHING_PROTOCOLS && !reply.link.key.is_upgrade {
        let sentence = "The site switched protocols without being asked to; check that it is a web server.";
        return Err(Failure::Refused(Refusal::new(Ending::UpstreamError, sentence).error_type("http_protocol_error")));
    }
    match reply.link.is_to_exit.then(|| signal::exit_error(status, headers)).flatten() {
        Some(mark) => Err(refusal_by_status(status, &format!("the request, marked {mark},"))),
        None => Ok(reply),
    }
}
