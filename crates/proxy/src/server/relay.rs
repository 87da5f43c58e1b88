//! One request from a client, from its head to the head of its reply.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::PROXY_AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use pace::Kind;

use super::client::{Busy, Client, Handover, Tunnel};
use super::record::Record;
use crate::ending::Ending;
use crate::exchange::{Answer, Call, ReplyBody, Upload, exchange};
use crate::fields::Directives;
use crate::journey::Journey;
use crate::refusal::Refusal;
use crate::robots;
use crate::setup::Setup;
use crate::target::Target;

pub async fn respond(busy: Busy, request: Request<Incoming>) -> Result<Response<ReplyBody>, Infallible> {
    let (client, (head, body)) = (&busy.0, request.into_parts());
    let is_http2 = head.version == Version::HTTP_2;
    let mut record = Record::new(client, &head.method, &head.uri);
    let result = if head.method == Method::CONNECT {
        accept_connect(client, &head).map(|()| None)
    } else {
        relay(&busy, head, body, &mut record.journey).await.map(Some)
    };
    let mut response = match result {
        Ok(Some(answer)) => record.close(answer.ending, answer.into_response()),
        Ok(None) => record.skip(),
        Err(refusal) => record.close(refusal.ending, refusal.into_response().map(Into::into)),
    };
    if is_http2 {
        response.body_mut().detach();
    }
    response.body_mut().busy = Some(busy);
    Ok(response)
}

async fn relay(busy: &Busy, head: Parts, body: Incoming, journey: &mut Option<Journey>) -> Result<Answer, Refusal> {
    let (client, proxy) = (&busy.0, &busy.0.proxy);
    let (target, directives) = match &client.tunnel {
        // Whatever the request names, it is the dialled host that is paced.
        Some(tunnel) => (tunnel.target.clone(), tunnel.directives.overlaid(&head.headers)?),
        None => (client.target_of(&head.uri)?, admit_request(client, &proxy.setup.load(), &head)?),
    };
    let journey = journey.insert(Journey::begin(proxy, target, directives, Kind::First).await?);
    if let Some(tunnel) = client.tunnel.as_ref().filter(|tunnel| tunnel.generation != journey.rule.generation) {
        admit(client, &journey.setup, tunnel.login.as_ref()).map_err(Refusal::closing)?;
    }
    let upload = match body.is_end_stream() {
        true => Upload::default(),
        false => Box::pin(Upload::read_ahead(body, &proxy.replay_memory, busy)).await?,
    };
    let owner = client.connection_owner(&head.headers);
    if owner != 0 {
        // A connection that is logged in is of use only through the exit that it was made through.
        journey.directives.session.get_or_insert_with(|| owner.to_string().into());
    }
    let mut call = Call::from_client(head, upload, &journey.target);
    call.owner = owner;
    call.describe_to(journey);
    robots::consult(journey, call.user_agent(), Some(call.path.as_str())).await?;

    let mut answer = exchange(journey, call).await?;
    if answer.head.status == StatusCode::SWITCHING_PROTOCOLS {
        let site = Box::pin(answer.body.take_stream()).await.ok_or_else(|| {
            Refusal::new(Ending::UpstreamError, "The site closed the connection as it switched protocols; ask again.")
        })?;
        *client.handover.lock() = Some(Handover::Splice(Box::new(site)));
    }
    Ok(answer)
}

/// A CONNECT is answered at once. It is the requests inside that wait.
fn accept_connect(client: &Client, head: &Parts) -> Result<(), Refusal> {
    if client.tunnel.is_some() {
        return Err(Refusal::bad_request(
            "A CONNECT inside a tunnel would pass unpaced; list the other proxy under [[exits]] instead.",
        ));
    }
    let setup = client.proxy.setup.load();
    let directives = admit_request(client, &setup, head)?;
    let target = Arc::new(Target::of_connect(&head.uri)?);
    setup.guard.check_target(&target)?;
    // Copied, so that it does not keep the connection's whole read buffer alive.
    let login = head.headers.get(PROXY_AUTHORIZATION).and_then(|login| HeaderValue::from_bytes(login.as_bytes()).ok());
    let tunnel = Tunnel { target, directives, login, generation: setup.defaults.generation };
    *client.handover.lock() = Some(Handover::Connect(Box::new(tunnel)));
    Ok(())
}

fn admit_request(client: &Client, setup: &Setup, head: &Parts) -> Result<Directives, Refusal> {
    let session = admit(client, setup, head.headers.get(PROXY_AUTHORIZATION))?;
    Directives { session, ..Directives::default() }.overlaid(&head.headers)
}

/// Asked again on a connection that is open, since a reload may have shut its client out. Returns the session.
fn admit(client: &Client, setup: &Setup, login: Option<&HeaderValue>) -> Result<Option<Box<str>>, Refusal> {
    setup.access.admit_client(client.peer.ip())?;
    setup.access.admit_user(login)
}
