//! Fetching robots.txt, once per site, and applying it to each request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::{CONTENT_ENCODING, LOCATION};
use http::{HeaderValue, Uri};
use pace::{Kind, Moment};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use signal::{ROBOTS_MAX_BYTES, Robots};
use tokio::sync::SetOnce;

use crate::clock;
use crate::ending::Ending;
use crate::exchange::{Call, OWN_USER_AGENT, exchange};
use crate::fields::Directives;
use crate::journey::Journey;
use crate::proxy::Proxy;
use crate::refusal::Refusal;
use crate::site::Site;
use crate::target::Target;

pub struct RobotsFiles(Cache<Arc<Target>, Arc<Slot>, BySize>);

#[derive(Default)]
struct Slot {
    file: SetOnce<File>,
    is_being_fetched: AtomicBool,
}

#[derive(Clone)]
struct File {
    /// `Err` while the site has never let us read it.
    rules: Result<Arc<Robots>, Refusal>,
    size: usize,
    expires: Moment,
}

#[derive(Clone)]
struct BySize;

const MOST_BYTES: u64 = 64 << 20;
/// What an entry takes beside its rules.
const OVERHEAD: u64 = 512;
/// RFC 9309 sets these two.
const FRESH_FOR: Duration = Duration::from_secs(24 * 3600);
const MOST_REDIRECTS: usize = 5;
const RETRY_AFTER: Duration = Duration::from_secs(300);
/// How long a request waits for a file that can only lower its rate. The fetch goes on without it.
const WORTH_WAITING: Duration = Duration::from_secs(3);
const BODY_WITHIN: Duration = Duration::from_secs(30);

impl RobotsFiles {
    pub fn new() -> Self {
        Self(Cache::with_weighter(1000, MOST_BYTES, BySize))
    }
}

/// Lowers the origin's ceiling to what the file asks of this client, and refuses a `path` that it disallows.
pub async fn consult(
    journey: &mut Journey,
    user_agent: Option<&HeaderValue>,
    path: Option<&str>,
) -> Result<(), Refusal> {
    let policy = &journey.rule.policy;
    let path = path.filter(|path| policy.obey_disallow && *path != "/robots.txt");
    if !policy.robots {
        journey.site.step(|state, now| state.limit_by_robots(None, now));
    }
    if !policy.robots && path.is_none() || journey.is_observing() {
        return Ok(());
    }
    let new = || Ok::<_, Refusal>(Arc::default());
    let slot = journey.proxy.robots.0.get_or_insert_with(&journey.target, new)?;
    if slot.file.get().is_none_or(|file| file.expires <= journey.now()) && !slot.is_being_fetched.swap(true, Relaxed) {
        let directives = Directives { max_wait: None, ..journey.directives.clone() };
        let (proxy, site, target) = (journey.proxy.clone(), journey.site.clone(), journey.target.clone());
        tokio::spawn(refresh(proxy, site, target, directives, user_agent.cloned(), slot.clone()));
    }
    if !slot.file.initialized() {
        Box::pin(wait_for(&slot, journey, path.is_some())).await?;
    }
    let Some(file) = slot.file.get() else { return Ok(()) };
    apply_limit(&journey.site, file, user_agent);
    let site = journey.target.origin();
    match (&file.rules, path) {
        (Ok(rules), Some(path)) if !rules.allows(agent(user_agent), path) => {
            let sentence =
                format!("The robots.txt of {site} disallows this URL; leave it out, or turn `obey_disallow` off.");
            Err(Refusal::new(Ending::Disallowed, sentence))
        }
        (Err(refusal), Some(_)) => Err(refusal.clone()),
        _ => Ok(()),
    }
}

async fn wait_for(slot: &Slot, journey: &mut Journey, is_needed: bool) -> Result<(), Refusal> {
    journey.site.check_outlook(&journey.want, journey.patience)?;
    journey.start_waiting();
    let deadline = journey.patience.deadline.min(if is_needed { Moment::NEVER } else { journey.now() + WORTH_WAITING });
    let late = tokio::time::timeout(deadline.since(journey.now()), slot.file.wait()).await.is_err();
    if late && is_needed {
        journey.site.check_outlook(&journey.want, crate::site::Patience { strict: true, ..journey.patience })?;
        let sentence = "The site's robots.txt has not been read yet, and this request may wait no longer; ask again.";
        return Err(Refusal::new(Ending::WaitExceeded, sentence).retry_after(WORTH_WAITING));
    }
    Ok(())
}

fn apply_limit(site: &Arc<Site>, file: &File, user_agent: Option<&HeaderValue>) {
    if let Ok(rules) = &file.rules {
        let limit = rules.limit(agent(user_agent), clock::wall());
        site.step(|state, now| state.limit_by_robots(limit.filter(|_| state.rule.policy.robots), now));
    }
}

fn agent(user_agent: Option<&HeaderValue>) -> &str {
    user_agent.map_or(OWN_USER_AGENT, |value| value.to_str().unwrap_or_default())
}

async fn refresh(
    proxy: Arc<Proxy>,
    site: Arc<Site>,
    target: Arc<Target>,
    directives: Directives,
    user_agent: Option<HeaderValue>,
    slot: Arc<Slot>,
) {
    let fetched = fetch(&proxy, &target, &directives, user_agent.as_ref()).await;
    let now = proxy.services.clock.now();
    let file = match (fetched, slot.file.get()) {
        (Ok(bytes), _) => {
            File { rules: Ok(Arc::new(Robots::parse(&bytes))), size: bytes.len(), expires: now + FRESH_FOR }
        }
        (Err(_), Some(old @ File { rules: Ok(_), .. })) => File { expires: now + RETRY_AFTER, ..old.clone() },
        (Err(refusal), _) => {
            tracing::debug!(origin = target.origin(), "robots.txt could not be read: {refusal}");
            // A failure on our side or the client's says nothing of the site, so the next request asks again.
            let is_the_sites = matches!(refusal.ending, Ending::Disallowed | Ending::UpstreamError);
            File { rules: Err(refusal), size: 0, expires: if is_the_sites { now + RETRY_AFTER } else { now } }
        }
    };
    apply_limit(&site, &file, user_agent.as_ref());
    let fresh = Slot { file: SetOnce::new_with(Some(file.clone())), is_being_fetched: false.into() };
    proxy.robots.0.insert(target, Arc::new(fresh));
    let _ = slot.file.set(file);
}

/// The file's text, which is empty where a site has none.
async fn fetch(
    proxy: &Arc<Proxy>,
    target: &Arc<Target>,
    directives: &Directives,
    user_agent: Option<&HeaderValue>,
) -> Result<Vec<u8>, Refusal> {
    let unreadable = |why: &str| {
        let sentence = format!(
            "The robots.txt of {} {why}, which disallows everything; ask again in a few minutes.",
            target.origin()
        );
        Refusal::new(Ending::Disallowed, sentence)
    };
    let (mut url, mut at) = (format!("{target}/robots.txt"), target.clone());
    for _ in 0..=MOST_REDIRECTS {
        let Ok(uri) = url.parse::<Uri>() else { break };
        let Ok(next) = Target::of(&uri) else { break };
        if (next.tls, &next.host, next.port) != (at.tls, &at.host, at.port) {
            at = Arc::new(next);
        }
        let mut journey = Journey::begin(proxy, at.clone(), directives.clone(), Kind::Robots).await?;
        let mut call = Call::own(&uri, &at, user_agent.cloned());
        call.soft_block = Some(Arc::default());
        let answer = exchange(&mut journey, call).await?;
        let (status, headers) = (answer.head.status, &answer.head.headers);
        if status.is_server_error() || answer.ending == Ending::Throttled {
            return Err(unreadable(&format!("answers {status}")));
        }
        let body = tokio::time::timeout(BODY_WITHIN, answer.body.collect_up_to(ROBOTS_MAX_BYTES)).await.ok().flatten();
        if status.is_success() {
            let body = body.ok_or_else(|| unreadable("broke off"))?;
            return Ok(signal::decode(headers.get(CONTENT_ENCODING), &body, ROBOTS_MAX_BYTES).into_owned());
        }
        let location = headers.get(LOCATION).filter(|_| status.is_redirection()).and_then(|value| value.to_str().ok());
        let Some(next) = location.and_then(|location| url::Url::parse(&url).ok()?.join(location).ok()) else { break };
        url = next.into();
    }
    Ok(Vec::new())
}

impl Weighter<Arc<Target>, Arc<Slot>> for BySize {
    fn weight(&self, _: &Arc<Target>, slot: &Arc<Slot>) -> u64 {
        OVERHEAD + slot.file.get().map_or(0, |file| file.size as u64)
    }
}
