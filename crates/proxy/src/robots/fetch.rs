//! Getting a robots.txt: from its site, or from the instance of a fleet that has fetched it.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_ENCODING, LOCATION};
use http::{HeaderValue, StatusCode, Uri};
use pace::RequestKind;
use signal::{ROBOTS_MAX_BYTES, Robots};
use store::{Step, StepReply};

use crate::base::headers::Directives;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;
use crate::fleet_link::{Command, FleetLink};
use crate::request::{Forwarder, RequestContext, SiteReply, UpstreamRequest, forward};

/// Runs `fetch` unless another instance has done so, or is doing so.
pub async fn once_per_fleet(
    fleet: Option<&FleetLink>,
    target: &Target,
    fetch: impl Future<Output = Result<Vec<u8>, LocalReply>>,
) -> Result<Vec<u8>, LocalReply> {
    let Some(fleet) = fleet else { return fetch.await };
    let name = format!("{target}/robots.txt");
    loop {
        match fleet.ask(Step::Borrow { name: name.clone() }).await {
            Some(StepReply::File(text)) => return Ok(text),
            Some(StepReply::Done(false)) => tokio::time::sleep(ASK_AGAIN_AFTER).await,
            _ => break,
        }
    }
    let fetched = fetch.await;
    let file = fetched.as_ref().ok().cloned();
    fleet.send(Command::Step(Step::Lend { name, file, keep_for: SHARED_FOR }, None));
    fetched
}

/// The lines of the file that count, of which there are none where a site has no file.
pub async fn from_site(
    forwarder: &Arc<Forwarder>,
    target: &Arc<Target>,
    directives: &Directives,
    user_agent: Option<&HeaderValue>,
) -> Result<Vec<u8>, LocalReply> {
    let unreadable = |why: &str| {
        let sentence =
            format!("The robots.txt of {} {why}, which disallows everything; ask again later.", target.origin());
        LocalReply::new(RequestOutcome::Disallowed, sentence)
    };
    let (mut url, mut at) = (format!("{target}/robots.txt"), target.clone());
    for redirects in 0..=MAX_REDIRECTS {
        let Ok(uri) = url.parse::<Uri>() else { break };
        let Ok(next) = Target::of(&uri) else { break };
        if (next.tls, &next.host, next.port) != (at.tls, &at.host, at.port) {
            at = Arc::new(next);
        }
        let answer = get(forwarder, &uri, &at, directives, user_agent).await.map_err(|reply| match redirects {
            0 => reply,
            _ => unreadable(&format!("redirects to {}, and that ended as {}", at.origin(), reply.outcome.name())),
        })?;
        let (status, headers) = (answer.head.status, &answer.head.headers);
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Err(LocalReply::new(RequestOutcome::Throttled, unreadable("keeps answering 429").to_string()));
        }
        if status.is_server_error() || answer.outcome == RequestOutcome::Throttled {
            return Err(unreadable(&format!("answers {status}")));
        }
        let body = tokio::time::timeout(BODY_WITHIN, answer.body.collect_up_to(ROBOTS_MAX_BYTES)).await.ok().flatten();
        if status.is_success() {
            let body = body.ok_or_else(|| unreadable("broke off"))?;
            let text = signal::decode(headers.get(CONTENT_ENCODING), &body, ROBOTS_MAX_BYTES);
            return Ok(Robots::essentials(&text).into_owned());
        }
        let location = headers.get(LOCATION).filter(|_| status.is_redirection()).and_then(|value| value.to_str().ok());
        let Some(next) = location.and_then(|location| url::Url::parse(&url).ok()?.join(location).ok()) else { break };
        url = next.into();
    }
    Ok(Vec::new())
}

async fn get(
    forwarder: &Arc<Forwarder>,
    url: &Uri,
    target: &Arc<Target>,
    directives: &Directives,
    user_agent: Option<&HeaderValue>,
) -> Result<SiteReply, LocalReply> {
    let mut context = RequestContext::begin(forwarder, target.clone(), directives.clone(), RequestKind::Robots).await?;
    let mut request = UpstreamRequest::own(url, target, user_agent.cloned());
    request.soft_block = Some(Arc::default());
    forward(&mut context, request).await
}

/// RFC 9309 sets this.
const MAX_REDIRECTS: usize = 5;
const BODY_WITHIN: Duration = Duration::from_secs(30);
/// An instance that reads a shared file keeps it for a day of its own, so the shared one is kept for less.
const SHARED_FOR: Duration = Duration::from_secs(3600);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);
