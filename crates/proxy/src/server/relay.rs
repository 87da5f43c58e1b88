//! One request from a client, from its head to the head of its reply.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::{CONNECTION, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use pace::RequestKind;

use super::auth::User;
use super::client::{Client, Handover, Tunnel};
use super::interim;
use super::local;
use super::record::Record;
use crate::base::activity::ActiveRequest;
use crate::base::headers::Directives;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;
use crate::base::upload::{Progress, Upload};
use crate::request::heartbeat::Heartbeat;
use crate::request::{ReplyBody, RequestContext, SiteReply, UpstreamRequest, fetch};
use crate::setup::Setup;

pub async fn respond(
    client: Arc<Client>,
    active: ActiveRequest,
    request: Request<Incoming>,
) -> Result<Response<ReplyBody>, Infallible> {
    let (client, (head, body)) = (&*client, request.into_parts());
    if let Some(tool) = local::tool_for(client, &head) {
        let mut response = Box::pin(local::pass_on(client, &tool, head, body)).await;
        response.body_mut().active = Some(active);
        return Ok(response);
    }
    let is_http2 = head.version == Version::HTTP_2;
    let mut record = Record::new(client, &head.method, &head.uri);
    let mut streamed = None;
    let result = if head.method == Method::CONNECT {
        accept_connect(client, &head).map(|()| None)
    } else {
        relay(client, &active, head, body, &mut record.context, &mut streamed).await.map(Some)
    };
    let mut response = match result {
        Ok(Some(reply)) => record.close(reply.outcome, reply.into_response()),
        Ok(None) => record.skip(),
        Err(reply) => record.close(reply.outcome, reply.into_response().map(Into::into)),
    };
    if is_http2 {
        response.body_mut().spawn_download();
    } else if streamed.is_some_and(|upload| !upload.has_ended()) {
        // The rest of the body may never be read, which ends the connection. The client must not count on it.
        response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    }
    response.body_mut().active = Some(active);
    Ok(response)
}

async fn relay(
    client: &Client,
    active: &ActiveRequest,
    head: Parts,
    body: Incoming,
    context: &mut Option<RequestContext>,
    streamed: &mut Option<Arc<Progress>>,
) -> Result<SiteReply, LocalReply> {
    let server = &client.server;
    let (target, directives) = match &client.tunnel {
        // Whatever the request names, it is the dialled host that is paced.
        Some(tunnel) => {
            let directives = tunnel.directives.overlaid(&head.headers)?;
            // A CONNECT seldom has the User-Agent of the requests inside.
            (tunnel.target.clone(), Directives { client: client.identify(tunnel.user, &head.headers), ..directives })
        }
        None => (client.target_of(&head.uri)?, authorize_request(client, &client.server.setup(), &head)?.0),
    };
    let context =
        context.insert(RequestContext::begin(&server.forwarder, target, directives, RequestKind::First).await?);
    if let Some(tunnel) = &client.tunnel
        && tunnel.generation != context.rule.generation
    {
        client.authorize(&context.setup, tunnel.login.as_ref()).map_err(LocalReply::closing)?;
    }
    let arrived = context.now();
    let upload = if body.is_end_stream() {
        Upload::default()
    } else {
        Box::pin(Upload::read_ahead(body, &server.replay_memory, active)).await?
    };
    *streamed = upload.progress().cloned();
    // A client that names its longest wait has planned for it.
    if context.rule.policy.interim_responses && context.directives.max_wait.is_none() && interim::suits(&head, &upload)
    {
        context.heartbeat = Some(Heartbeat { connection: client.activity.clone(), arrived });
    }
    let owner = client.connection_owner(&head.headers);
    if owner != 0 {
        // A connection that is logged in is of use only through the exit that it was made through.
        context.directives.session.get_or_insert_with(|| owner.to_string().into());
    }
    let mut request = UpstreamRequest::from_client(head, upload, &context.target);
    request.owner = owner;
    request.describe_to(context);
    server.robots.consult(context, request.user_agent(), Some(request.path.as_str())).await?;

    let mut reply = fetch(context, request).await?;
    if reply.head.status == StatusCode::SWITCHING_PROTOCOLS {
        let site = Box::pin(reply.body.take_stream()).await.ok_or_else(|| {
            LocalReply::new(
                RequestOutcome::UpstreamError,
                "The site closed the connection as it switched protocols; ask again.",
            )
        })?;
        *client.handover.lock() = Some(Handover::Upgrade(Box::new(site)));
    }
    Ok(reply)
}

/// A CONNECT is answered at once. It is the requests inside that wait.
fn accept_connect(client: &Client, head: &Parts) -> Result<(), LocalReply> {
    if client.tunnel.is_some() {
        return Err(LocalReply::bad_request(
            "A CONNECT inside a tunnel would pass unpaced; list the other proxy under [[exits]] instead.",
        ));
    }
    let setup = client.server.setup();
    let (directives, user) = authorize_request(client, &setup, head)?;
    let target = Arc::new(Target::of_connect(&head.uri)?);
    setup.network.guard.check_target(&target)?;
    // Copied, so that it does not keep the connection's whole read buffer alive.
    let login = head.headers.get(PROXY_AUTHORIZATION).and_then(|login| HeaderValue::from_bytes(login.as_bytes()).ok());
    let tunnel =
        Tunnel { target, directives, login, generation: setup.defaults.generation, is_from_undici: false, user };
    *client.handover.lock() = Some(Handover::Connect(Box::new(tunnel)));
    Ok(())
}

/// Also returns the hash of the user's name.
fn authorize_request(client: &Client, setup: &Setup, head: &Parts) -> Result<(Directives, u64), LocalReply> {
    let User { name, session } = client.authorize(setup, head.headers.get(PROXY_AUTHORIZATION))?;
    let directives = Directives {
        session,
        client: client.identify(name, &head.headers),
        run: client.run.clone(),
        ..Directives::default()
    };
    Ok((directives.overlaid(&head.headers)?, name))
}
