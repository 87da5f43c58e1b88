//! What the requests on one connection share.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Uri, uri};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::auth::{self, User};
use crate::base::activity::Activity;
use crate::base::hash;
use crate::base::headers::Directives;
use crate::base::local_reply::LocalReply;
use crate::base::run::Run;
use crate::base::stream::Stream;
use crate::base::target::Target;
use crate::base::upload::ReplayMemory;
use crate::request::{ByteMeter, Forwarder};
use crate::robots::RobotsFiles;
use crate::services::Services;
use crate::setup::Setup;

/// What all clients' connections share.
pub struct Server {
    pub forwarder: Arc<Forwarder>,
    pub robots: Arc<RobotsFiles>,
    pub replay_memory: ReplayMemory,
    /// Each connection holds a token while it has work in hand, so that a shutdown can wait for it.
    pub working: TaskTracker,
    pub max_clients: usize,
    /// A permit for each client that may still connect, on whichever port.
    pub room: Arc<Semaphore>,
}

pub struct Client {
    pub server: Arc<Server>,
    pub peer: SocketAddr,
    /// The `curtsy run` whose port it connected to.
    pub run: Option<Arc<Run>>,
    /// The CONNECT that these requests are inside.
    pub tunnel: Option<Tunnel>,
    /// What to do with the connection once the current reply has been written.
    pub handover: Mutex<Option<Handover>>,
    pub activity: Arc<Activity>,
    /// Not 0 once the client has begun a login that belongs to a connection.
    owner: AtomicU64,
    /// Most requests go where the last one went.
    last_target: Mutex<Option<Parsed>>,
}

/// A scheme, an authority as it was written, and the target that they name.
type Parsed = (uri::Scheme, Box<str>, Arc<Target>);

#[derive(Clone)]
pub struct Tunnel {
    pub target: Arc<Target>,
    pub directives: Directives,
    /// What the CONNECT was let in with, and the generation of the settings that it was checked against.
    pub login: Option<HeaderValue>,
    pub generation: u64,
    /// Whether the CONNECT was written as undici writes it. Set once it has been answered.
    pub is_from_undici: bool,
    /// A hash of the login's user name.
    pub user: u64,
}

pub enum Handover {
    Connect(Box<Tunnel>),
    Upgrade(Box<(Stream, ByteMeter)>),
}

impl Server {
    pub fn services(&self) -> &Services {
        &self.forwarder.services
    }

    pub fn setup(&self) -> arc_swap::Guard<Arc<Setup>> {
        self.forwarder.setup.load()
    }

    /// How long a connection may be silent.
    pub fn idle_timeout(&self) -> std::time::Duration {
        self.setup().defaults.policy.timeouts.idle
    }
}

impl Client {
    pub fn new(server: Arc<Server>, peer: SocketAddr, run: Option<Arc<Run>>, tunnel: Option<Tunnel>) -> Arc<Self> {
        let (handover, activity, last_target) = Default::default();
        Arc::new(Self { server, peer, run, tunnel, handover, activity, owner: 0.into(), last_target })
    }

    /// Asked again on a connection that is open, since a reload may have shut its client out.
    pub fn authorize(&self, setup: &Setup, login: Option<&HeaderValue>) -> Result<User, LocalReply> {
        auth::check_client(&setup.access, self.peer.ip())?;
        auth::check_user(&setup.access, login)
    }

    /// The value of [`Directives::client`] for a request with these fields.
    pub fn identify(&self, user: u64, fields: &HeaderMap) -> u64 {
        client_id(self.run.as_ref().map(|run| run.id), user, self.peer.ip(), fields)
    }

    pub fn target_of(&self, url: &Uri) -> Result<Arc<Target>, LocalReply> {
        let (Some(scheme), Some(authority)) = (url.scheme(), url.authority()) else {
            return Target::of(url).map(Arc::new);
        };
        let mut last = self.last_target.lock();
        match &*last {
            Some((same, text, target)) if same == scheme && **text == *authority.as_str() => Ok(target.clone()),
            _ => Ok(last.insert((scheme.clone(), authority.as_str().into(), Arc::new(Target::of(url)?))).2.clone()),
        }
    }

    /// NTLM and Negotiate log in a connection, not a request, so from then on this client shares none.
    pub fn connection_owner(&self, fields: &HeaderMap) -> u64 {
        let scheme = fields.get(AUTHORIZATION).and_then(|value| value.as_bytes().split(|&byte| byte == b' ').next());
        if scheme
            .is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"ntlm") || scheme.eq_ignore_ascii_case(b"negotiate"))
        {
            let _ = self.owner.compare_exchange(0, hash::random() | 1, Relaxed, Relaxed);
        }
        self.owner.load(Relaxed)
    }
}

fn client_id(run: Option<u64>, user: u64, address: IpAddr, fields: &HeaderMap) -> u64 {
    let id = match run {
        Some(run) => hash::quick(run),
        None => hash::quick((user, address.to_canonical(), fields.get(USER_AGENT).map(HeaderValue::as_bytes))),
    };
    id.max(1)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn id(run: Option<u64>, user: u64, address: &str, agent: &'static str) -> u64 {
        let fields = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static(agent))]);
        client_id(run, user, address.parse().unwrap(), &fields)
    }

    #[test]
    fn a_client_is_a_run_or_else_a_user_an_address_and_a_user_agent() {
        assert_eq!(id(Some(1), 1, "10.0.0.1", "a"), id(Some(1), 2, "10.0.0.2", "b"));
        assert_eq!(id(None, 1, "10.0.0.1", "a"), id(None, 1, "::ffff:10.0.0.1", "a"));
        let different = [
            id(Some(1), 1, "10.0.0.1", "a"),
            id(Some(2), 1, "10.0.0.1", "a"),
            id(None, 1, "10.0.0.1", "a"),
            id(None, 2, "10.0.0.1", "a"),
            id(None, 1, "10.0.0.2", "a"),
            id(None, 1, "10.0.0.1", "b"),
        ];
        assert_eq!(BTreeSet::from(different).len(), different.len());
    }
}
