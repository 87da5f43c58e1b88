//! What the requests on one connection share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Uri, uri};
use parking_lot::Mutex;

use crate::fields::Directives;
use crate::hash;
use crate::proxy::Proxy;
use crate::receipt::Receipt;
use crate::refusal::Refusal;
use crate::stream::Stream;
use crate::target::Target;

pub struct Client {
    pub proxy: Arc<Proxy>,
    pub peer: SocketAddr,
    /// The CONNECT that these requests are inside.
    pub tunnel: Option<Tunnel>,
    /// What to do with the connection once the current reply has been written.
    pub handover: Mutex<Option<Handover>>,
    begun: AtomicU32,
    unfinished: AtomicU32,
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
    Splice(Box<(Stream, Receipt)>),
}

/// Marks a request as unfinished for as long as any part of it is held.
pub struct Busy(pub(super) Arc<Client>);

impl Client {
    pub fn new(proxy: Arc<Proxy>, peer: SocketAddr, tunnel: Option<Tunnel>) -> Arc<Self> {
        let (handover, last_target) = Default::default();
        Arc::new(Self {
            proxy,
            peer,
            tunnel,
            handover,
            begun: 0.into(),
            unfinished: 0.into(),
            owner: 0.into(),
            last_target,
        })
    }

    pub fn begin_request(self: &Arc<Self>) -> Busy {
        self.begun.fetch_add(1, Relaxed);
        self.unfinished.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    pub fn requests_begun(&self) -> u32 {
        self.begun.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.unfinished.load(Relaxed) > 0
    }

    pub fn target_of(&self, url: &Uri) -> Result<Arc<Target>, Refusal> {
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

impl Clone for Busy {
    fn clone(&self) -> Self {
        self.0.unfinished.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.unfinished.fetch_sub(1, Relaxed);
    }
}
