//! Requests that a scraper makes to its own tools on this machine. They are passed on at once, and are no site's traffic.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use configuration::Host;
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::request::Parts;
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::client::Client;
use crate::base::headers;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;
use crate::request::ReplyBody;

/// Where the request goes, if it is a WebDriver command or feedback for the admin port.
pub fn tool_for(client: &Client, head: &Parts) -> Option<Vec<SocketAddr>> {
    let is_feedback = head.method == Method::POST && head.uri.path() == "/v1/feedback";
    if !is_feedback && !is_driver_command(head) {
        return None;
    }
    let (setup, target) = (client.server.setup(), Target::of(&head.uri).ok()?);
    let (guard, addresses) = (&setup.network.guard, on_loopback(&target)?);
    // The admin port trusts whoever calls from loopback, so only such a client may reach it this way.
    let is_local = client.peer.ip().to_canonical().is_loopback() && client.tunnel.is_none();
    let is_allowed =
        |&address: &SocketAddr| if is_feedback { guard.is_own(address) } else { guard.check(address).is_ok() };
    let addresses: Vec<_> = addresses.into_iter().filter(is_allowed).collect();
    (is_local && !addresses.is_empty()).then_some(addresses)
}

pub async fn pass_on(client: &Client, tool: &[SocketAddr], head: Parts, body: Incoming) -> Response<ReplyBody> {
    let user = client.authorize(&client.server.setup(), head.headers.get(PROXY_AUTHORIZATION));
    let reply = match user {
        Ok(_) => exchange(tool, head, body).await.map_err(|error| {
            LocalReply::new(RequestOutcome::UpstreamError, format!("The local server did not answer ({error})."))
        }),
        Err(reply) => Err(reply),
    };
    reply.unwrap_or_else(|reply| reply.into_response().map(Into::into))
}

async fn exchange(tool: &[SocketAddr], mut head: Parts, body: Incoming) -> Result<Response<ReplyBody>, BoxError> {
    let socket = TcpStream::connect(tool).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    head.headers = headers::end_to_end(head.headers, false);
    let (mut head, body) = sender.send_request(Request::from_parts(head, body)).await?.into_parts();
    head.headers = headers::end_to_end(head.headers, false);
    Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY).collect().await?.to_bytes().into()))
}

/// A site on loopback may have these paths too, but the User-Agent of Selenium's own client is not a scraper's.
fn is_driver_command(head: &Parts) -> bool {
    let path = head.uri.path();
    let path = path.strip_prefix("/wd/hub").unwrap_or(path);
    let is_command = path == "/status" || path == "/session" || path.starts_with("/session/");
    let agent_is = |name: &[u8]| head.headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(name));
    // Selenium for Python stops its driver with a plain `urlopen`.
    is_command && agent_is(b"selenium/") || path == "/shutdown" && agent_is(b"Python-urllib/")
}

fn on_loopback(target: &Target) -> Option<Vec<SocketAddr>> {
    let addresses = match &target.host {
        _ if target.tls => return None,
        Host::Address(address) if address.to_canonical().is_loopback() => vec![*address],
        Host::Name(name) if &**name == "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        _ => return None,
    };
    Some(addresses.into_iter().map(|address| SocketAddr::new(address, target.port)).collect())
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Room for the screenshot of a long page.
const MAX_REPLY: usize = 256 << 20;
