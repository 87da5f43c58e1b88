//! Fetching robots.txt, once per site, and applying it to each request.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::{CONTENT_ENCODING, LOCATION};
use http::{HeaderValue, StatusCode, Uri};
use pace::{Kind, Moment};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use signal::{ROBOTS_MAX_BYTES, Robots};
use tokio::sync::SetOnce;

use crate::clock;
use crate::ending::Ending;
use crate::exchange::{Answer, Call, OWN_USER_AGENT, exchange};
use crate::fields::Directives;
use crate::journey::Journey;
use crate::proxy::Proxy;
use crate::refusal::Refusal;
use crate::site::Site;
use crate::target::Target;

pub struct RobotsFiles(Cache<Arc<Target>, Entry, BySize>);

/// With the file's size as it was when the entry went in, since a weight must not change inside the cache.
type Entry = (Arc<Slot>, usize);

/// One fetch, under way or done.
struct Slot {
    file: SetOnce<File>,
    began: Moment,
    /// The fetch that replaces this one, once it has expired.
    next: OnceLock<Arc<Slot>>,
}

#[derive(Clone)]
struct File {
    /// `Err` while the site has never let us read it.
    rules: Result<Arc<Robots>, Refusal>,
    size: usize,
    expires: Moment,
    /// Fetches in a row that the site let fail.
    failures: u32,
}

#[derive(Clone)]
struct BySize;

const MOST_BYTES: u64 = 64 << 20;
/// More than an entry takes beside its rules, so that sites without a file cannot fill memory either.
const OVERHEAD: u64 = 2048;
/// RFC 9309 sets these two.
const FRESH_FOR: Duration = Duration::from_secs(24 * 3600);
const MOST_REDIRECTS: usize = 5;
/// With `obey_disallow`, requests are refused until the next try, so a stray failure must not last.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
const MOST_429S_WAITED_OUT: u32 = 3;
/// How long requests wait for a file that can only lower their rate. The fetch goes on without them.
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
    let first = || Ok::<_, Refusal>((begin_fetch(journey, user_agent, None), 0));
    let (mut slot, _) = journey.proxy.robots.0.get_or_insert_with(&journey.target, first)?;
    let mut has_waited = false;
    loop {
        let Some(file) = slot.file.get() else {
            if !Box::pin(wait_for(&slot, journey, path.is_some())).await? {
                return Ok(());
            }
            has_waited = true;
            continue;
        };
        // A 429 is no answer. The hold that it caused delays the next fetch.
        let is_owed = path.is_some() && file.rules.as_ref().is_err_and(|refusal| refusal.ending == Ending::Throttled);
        if !is_owed && (has_waited || journey.now() < file.expires) {
            break;
        }
        let next = slot.next.get_or_init(|| begin_fetch(journey, user_agent, Some(file.clone())));
        if file.rules.is_ok() {
            break;
        }
        slot = next.clone();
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

/// `false` if the request is to go on without the file.
async fn wait_for(slot: &Slot, journey: &mut Journey, is_needed: bool) -> Result<bool, Refusal> {
    journey.site.check_outlook(&journey.want, journey.patience)?;
    journey.start_waiting();
    let deadline = journey.patience.deadline.min(if is_needed { Moment::NEVER } else { slot.began + WORTH_WAITING });
    let left = deadline.since(journey.now());
    let late = left.is_zero() || tokio::time::timeout(left, slot.file.wait()).await.is_err();
    if late && is_needed {
        journey.site.check_outlook(&journey.want, crate::site::Patience { strict: true, ..journey.patience })?;
        let sentence = "The site's robots.txt has not been read yet, and this request may wait no longer; ask again.";
        return Err(Refusal::new(Ending::WaitExceeded, sentence).retry_after(WORTH_WAITING));
    }
    Ok(!late)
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

fn begin_fetch(journey: &Journey, user_agent: Option<&HeaderValue>, old: Option<File>) -> Arc<Slot> {
    let slot = Arc::new(Slot { file: SetOnce::new(), began: journey.now(), next: OnceLock::new() });
    let (proxy, site, target) = (journey.proxy.clone(), journey.site.clone(), journey.target.clone());
    let directives = Directives { max_wait: None, ..journey.directives.clone() };
    let (user_agent, filled) = (user_agent.cloned(), slot.clone());
    tokio::spawn(async move {
        let fetched = proxy.shared_robots(&target, fetch(&proxy, &target, &directives, user_agent.as_ref())).await;
        if let Err(refusal) = &fetched {
            tracing::debug!(origin = target.origin(), "robots.txt could not be read: {refusal}");
        }
        let file = File::new(fetched, old, proxy.services.clock.now());
        apply_limit(&site, &file, user_agent.as_ref());
        proxy.robots.0.insert(target, (filled.clone(), file.size));
        let _ = filled.file.set(file);
    });
    slot
}

impl File {
    fn new(fetched: Result<Vec<u8>, Refusal>, old: Option<Self>, now: Moment) -> Self {
        let failures = old.as_ref().map_or(0, |old| old.failures);
        let retry_at = now + FIRST_RETRY.saturating_mul(4u32.saturating_pow(failures)).min(LONGEST_RETRY);
        match (fetched, old) {
            (Ok(bytes), _) => {
                let rules = Ok(Arc::new(Robots::parse(&bytes)));
                Self { rules, size: bytes.len(), expires: now + FRESH_FOR, failures: 0 }
            }
            (Err(_), Some(old @ Self { rules: Ok(_), .. })) => Self { expires: now + LONGEST_RETRY, ..old },
            (Err(refusal), _) => match refusal.ending {
                Ending::Throttled if failures >= MOST_429S_WAITED_OUT => {
                    let rules = Err(Refusal::new(Ending::Disallowed, refusal.to_string()));
                    Self { rules, size: 0, expires: retry_at, failures: failures.saturating_add(1) }
                }
                Ending::Disallowed | Ending::UpstreamError | Ending::Throttled => {
                    Self { rules: Err(refusal), size: 0, expires: retry_at, failures: failures.saturating_add(1) }
                }
                // A failure on our side or the client's says nothing of the site, so the next request asks again.
                _ => Self { rules: Err(refusal), size: 0, expires: now, failures },
            },
        }
    }
}

/// The file's text, which is empty where a site has none.
async fn fetch(
    proxy: &Arc<Proxy>,
    target: &Arc<Target>,
    directives: &Directives,
    user_agent: Option<&HeaderValue>,
) -> Result<Vec<u8>, Refusal> {
    let unreadable = |why: &str| {
        let sentence =
            format!("The robots.txt of {} {why}, which disallows everything; ask again later.", target.origin());
        Refusal::new(Ending::Disallowed, sentence)
    };
    let (mut url, mut at) = (format!("{target}/robots.txt"), target.clone());
    for redirects in 0..=MOST_REDIRECTS {
        let Ok(uri) = url.parse::<Uri>() else { break };
        let Ok(next) = Target::of(&uri) else { break };
        if (next.tls, &next.host, next.port) != (at.tls, &at.host, at.port) {
            at = Arc::new(next);
        }
        let answer = get(proxy, &uri, &at, directives, user_agent).await.map_err(|refusal| match redirects {
            0 => refusal,
            _ => unreadable(&format!("redirects to {}, and that ended as {}", at.origin(), refusal.ending.name())),
        })?;
        let (status, headers) = (answer.head.status, &answer.head.headers);
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Err(Refusal::new(Ending::Throttled, unreadable("keeps answering 429").to_string()));
        }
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

async fn get(
    proxy: &Arc<Proxy>,
    url: &Uri,
    target: &Arc<Target>,
    directives: &Directives,
    user_agent: Option<&HeaderValue>,
) -> Result<Answer, Refusal> {
    let mut journey = Journey::begin(proxy, target.clone(), directives.clone(), Kind::Robots).await?;
    let mut call = Call::own(url, target, user_agent.cloned());
    call.soft_block = Some(Arc::default());
    exchange(&mut journey, call).await
}

impl Weighter<Arc<Target>, Entry> for BySize {
    fn weight(&self, _: &Arc<Target>, (_, size): &Entry) -> u64 {
        OVERHEAD + *size as u64
    }
}
