//! Fetching robots.txt, once a day for each site, and applying it to each request.
//!
//! Every file is in the database for its day, and those in use are in memory too.

mod fetch;
mod file;

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use pace::Moment;
use quick_cache::sync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, OptionsBuilder, OptionsError, Weighter};
use schema::records;
use store::Kind;
use tokio::sync::SetOnce;

use file::File;

use crate::base::clock;
use crate::base::headers::Directives;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;
use crate::origin::{self, Deadline, OriginHandle};
use crate::request::heartbeat::{self, Awaited};
use crate::request::{Forwarder, OWN_USER_AGENT, RequestContext};

pub struct RobotsFiles {
    cache: Cache<Arc<Target>, Entry, BySize, DefaultHashBuilder, Spilled>,
    spilled: Spilled,
    forwarder: Arc<Forwarder>,
}

/// With the file's size as it was when the entry went in, since a weight must not change inside the cache.
type Entry = (Arc<Fetch>, usize);

/// One fetch, under way or done.
struct Fetch {
    file: SetOnce<File>,
    began: Moment,
    /// The fetch that replaces this one, once it has expired.
    next: OnceLock<Arc<Fetch>>,
}

#[derive(Clone)]
struct BySize;

/// Whether the database may hold files that are not in memory. Until it does, a new site costs no read.
#[derive(Clone)]
struct Spilled(Arc<AtomicBool>);

impl RobotsFiles {
    pub fn new(forwarder: Arc<Forwarder>) -> Result<Self, OptionsError> {
        let spilled = Spilled(Arc::new(forwarder.services.store.has_any(Kind::Robots).into()));
        let mut options = OptionsBuilder::new();
        options.estimated_items_capacity(1000).weight_capacity(MAX_BYTES).shards(SHARDS).hot_allocation(HOT_SHARE);
        let cache = Cache::with_options(options.build()?, BySize, DefaultHashBuilder::default(), spilled.clone());
        Ok(Self { cache, spilled, forwarder })
    }

    /// Lowers the origin's ceiling to what the file asks of this client, and refuses a `path` that it disallows.
    pub async fn consult(
        self: &Arc<Self>,
        context: &mut RequestContext,
        user_agent: Option<&HeaderValue>,
        path: Option<&str>,
    ) -> Result<(), LocalReply> {
        let policy = &context.rule.policy;
        let path = path.filter(|path| policy.obey_disallow && *path != "/robots.txt");
        if !policy.robots {
            context.origin.limit_by_robots(None);
        }
        if !policy.robots && path.is_none() || context.is_observing() {
            return Ok(());
        }
        let fetch = self.current_fetch(context, user_agent, path.is_some()).await?;
        let Some(file) = fetch.file.get() else { return Ok(()) };
        apply_limit(&context.origin, file, user_agent);
        match (&file.rules, path) {
            (Ok(rules), Some(path)) if !rules.allows(agent(user_agent), path) => {
                let site = context.target.origin();
                let sentence =
                    format!("The robots.txt of {site} disallows this URL; leave it out, or turn `obey_disallow` off.");
                Err(LocalReply::new(RequestOutcome::Disallowed, sentence))
            }
            (Err(reply), Some(_)) => Err(reply.clone()),
            _ => Ok(()),
        }
    }

    /// Deletes stored files that have expired, and the oldest if there are many.
    pub fn prune(&self) {
        self.forwarder.services.store.prune(Kind::Robots, FRESH_FOR, MAX_STORED);
    }

    /// The fetch to go by. It is unfinished only if the file is not `is_needed`, and has been waited for long enough.
    async fn current_fetch(
        self: &Arc<Self>,
        context: &mut RequestContext,
        user_agent: Option<&HeaderValue>,
        is_needed: bool,
    ) -> Result<Arc<Fetch>, LocalReply> {
        let first = || Ok::<_, LocalReply>((self.begin_fetch(context, user_agent, None), 0));
        let (mut fetch, _) = self.cache.get_or_insert_with(&context.target, first)?;
        let mut has_waited = false;
        loop {
            let Some(file) = fetch.file.get() else {
                if !Box::pin(wait_for(&fetch, context, is_needed)).await? {
                    return Ok(fetch);
                }
                has_waited = true;
                continue;
            };
            // A 429 is no answer. The hold that it caused delays the next fetch.
            let was_throttled = file.rules.as_ref().is_err_and(|reply| reply.outcome == RequestOutcome::Throttled);
            let is_fresh = has_waited || context.now() < file.expires;
            if is_fresh && !(is_needed && was_throttled) {
                return Ok(fetch);
            }
            let next = fetch.next.get_or_init(|| self.begin_fetch(context, user_agent, Some(file.clone())));
            if file.rules.is_ok() {
                return Ok(fetch);
            }
            fetch = next.clone();
        }
    }

    fn begin_fetch(
        self: &Arc<Self>,
        context: &RequestContext,
        user_agent: Option<&HeaderValue>,
        old: Option<File>,
    ) -> Arc<Fetch> {
        let fetch = Arc::new(Fetch { file: SetOnce::new(), began: context.now(), next: OnceLock::new() });
        let (files, origin, target) = (self.clone(), context.origin.clone(), context.target.clone());
        let directives = Directives { max_wait: None, ..context.directives.clone() };
        let (user_agent, result) = (user_agent.cloned(), fetch.clone());
        tokio::spawn(async move {
            let stored = if old.is_none() { files.stored(&target).await } else { None };
            let file = match stored {
                Some(file) => file,
                None => files.download(&target, &directives, user_agent.as_ref(), old).await,
            };
            apply_limit(&origin, &file, user_agent.as_ref());
            files.cache.insert(target, (result.clone(), file.size));
            let _ = result.file.set(file);
        });
        fetch
    }

    /// A file that was fetched earlier, if it is still fresh.
    async fn stored(&self, target: &Target) -> Option<File> {
        if !self.spilled.0.load(Relaxed) {
            return None;
        }
        let (services, name) = (self.forwarder.services.clone(), target.to_string());
        let read = move || {
            let record: records::Robots = services.store.get(Kind::Robots, &name)?;
            let expires = services.store.folder_clock().moment(record.expires);
            let text = STANDARD.decode(record.base64).ok()?;
            (services.clock.now() < expires).then(|| File::read(&text, expires))
        };
        self.forwarder.services.store.look_up(read).await.ok()?
    }

    async fn download(
        &self,
        target: &Arc<Target>,
        directives: &Directives,
        user_agent: Option<&HeaderValue>,
        old: Option<File>,
    ) -> File {
        let services = &self.forwarder.services;
        let from_site = fetch::from_site(&self.forwarder, target, directives, user_agent);
        match fetch::once_per_fleet(services.fleet.as_deref(), target, from_site).await {
            Ok(text) => {
                let expires = services.clock.now() + FRESH_FOR;
                let record = records::Robots {
                    base64: STANDARD.encode(&text),
                    expires: services.store.folder_clock().time(expires),
                };
                services.store.save(Kind::Robots, target.to_string().into(), &record);
                File::read(&text, expires)
            }
            Err(reply) => {
                tracing::debug!(origin = target.origin(), "robots.txt could not be read: {reply}");
                File::unread(reply, old, services.clock.now())
            }
        }
    }
}

/// `false` if the request is to go on without the file.
async fn wait_for(fetch: &Fetch, context: &mut RequestContext, is_needed: bool) -> Result<bool, LocalReply> {
    origin::check_outlook(&context.origin, &context.info, context.deadline)?;
    context.start_waiting();
    let give_up_at = context.deadline.at.min(if is_needed { Moment::NEVER } else { fetch.began + WORTH_WAITING });
    let left = give_up_at.since(context.now());
    let (file, overdue) = (pin!(tokio::time::timeout(left, fetch.file.wait())), fetch.began + WORTH_WAITING);
    let is_late = left.is_zero() || heartbeat::during(context, Awaited::Robots { overdue }, file).await.is_err();
    if is_late && is_needed {
        origin::check_outlook(&context.origin, &context.info, Deadline { is_strict: true, ..context.deadline })?;
        let sentence = "The site's robots.txt has not been read yet, and this request may wait no longer; ask again.";
        return Err(LocalReply::new(RequestOutcome::WaitExceeded, sentence).retry_after(WORTH_WAITING));
    }
    Ok(!is_late)
}

fn apply_limit(origin: &Arc<OriginHandle>, file: &File, user_agent: Option<&HeaderValue>) {
    if let Ok(rules) = &file.rules {
        origin.limit_by_robots(rules.limit(agent(user_agent), clock::wall()));
    }
}

fn agent(user_agent: Option<&HeaderValue>) -> &str {
    user_agent.map_or(OWN_USER_AGENT, |value| value.to_str().unwrap_or_default())
}

impl Weighter<Arc<Target>, Entry> for BySize {
    fn weight(&self, _: &Arc<Target>, (_, size): &Entry) -> u64 {
        OVERHEAD + *size as u64
    }
}

impl Lifecycle<Arc<Target>, Entry> for Spilled {
    type RequestState = ();

    fn on_evict(&self, (): &mut (), _: Arc<Target>, _: Entry) {
        self.0.store(true, Relaxed);
    }
}

const MAX_BYTES: u64 = 32 << 20;
/// Few, since a file that is larger than its shard is not kept at all.
const SHARDS: usize = 4;
/// The rest is for new entries, which must last until their fetch has ended and is saved.
const HOT_SHARE: f64 = 0.75;
/// More than an entry takes beside its rules, so that sites without a file cannot fill memory either.
const OVERHEAD: u64 = 1024;
const MAX_STORED: u32 = 1_000_000;
/// RFC 9309 sets this.
const FRESH_FOR: Duration = Duration::from_secs(24 * 3600);
/// How long requests wait for a file that can only lower their rate. The fetch goes on without them.
const WORTH_WAITING: Duration = Duration::from_secs(3);
