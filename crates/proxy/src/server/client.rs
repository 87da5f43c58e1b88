//! What the requests on one connection share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Uri, uri};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::base::activity::Activity;
use crate::base::hash;
use crate::base::headers::Directives;
use crate::base::local_reply::LocalReply;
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
}

pub struct Client {
    pub server: Arc<Server>,
    pub peer: SocketAddr,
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
    pub fn new(server: Arc<Server>, peer: SocketAddr, tunnel: Option<Tunnel>) -> Arc<Self> {
        let (handover, activity, last_target) = Default::default();
        Arc::new(Self { server, peer, tunnel, handover, activity, owner: 0.into(), last_target })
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
