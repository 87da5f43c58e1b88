//! What the sites, the clients and the maker of faults each saw. Times count from the start of the soak.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use parking_lot::{Mutex, MutexGuard};

#[derive(Clone)]
pub struct Recorder {
    start: Instant,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
pub struct Record {
    /// A request's number is its index here.
    pub calls: Vec<Call>,
    /// In order of arrival. A reply's number is its index here.
    pub visits: Vec<Visit>,
    pub faults: Vec<(Fault, Range<Duration>)>,
    /// When curtsy answered a health check. They are asked one at a time, with a pause between.
    pub heartbeats: Vec<Duration>,
}

/// A request as its client saw it.
#[derive(Clone, Debug)]
pub struct Call {
    pub site: u32,
    pub method: Method,
    #[expect(dead_code, reason = "shown with a violation")]
    pub protocol: crate::rig::Protocol,
    pub span: Range<Duration>,
    /// When its connection was last known to work.
    pub connection_used: Duration,
    pub answer: Option<Answer>,
    pub end: End,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    /// `Curtsy-Outcome`.
    pub outcome: String,
    /// The number that a site gave this reply. curtsy's own have none.
    pub reply: Option<usize>,
    pub length: usize,
    /// Every byte that came was the right one for that reply.
    pub is_true: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Complete,
    HungUp,
    /// The client stopped reading for a while, and then found the reply cut off.
    Dropped,
    Broken(String),
    NeverEnded,
}

/// A request as a site saw it.
#[derive(Clone, Debug)]
pub struct Visit {
    pub call: usize,
    pub site: u32,
    /// The address that it came from, whatever curtsy's name for that exit was.
    pub exit: IpAddr,
    /// Taken before the reply is written.
    pub at: Duration,
    pub is_upload_true: bool,
    pub act: Act,
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Serve,
    Trickle,
    Refuse {
        status: u16,
        retry_after: Option<Duration>,
    },
    /// A 429 with a Retry-After of `hold`, after this long without a word.
    RefuseLate {
        silence: Duration,
        hold: Duration,
    },
    Stall,
    /// After this long without a word.
    Reset(Duration),
    StallInBody,
    ResetInBody,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Reload,
    ExitDeath(IpAddr),
    /// Until the next process is ready.
    Kill,
    /// Until curtsy says that it saves again.
    FullDisk,
    /// Something else has the database's write lock. Until curtsy saves again.
    StalledDisk,
    /// It comes with a reload or a kill, which has an entry of its own.
    Edit(Edit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    Groups,
    ExitNames,
    Passwords,
}

impl Recorder {
    pub fn start() -> Self {
        Self { start: Instant::now(), record: Arc::default() }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn lock(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }
}

impl Visit {
    /// The earliest that its reply can have been written, and so that a hold can have begun.
    pub fn answered_at(&self) -> Duration {
        if let Act::RefuseLate { silence, .. } = self.act { self.at + silence } else { self.at }
    }
}

impl Act {
    pub fn status(self) -> u16 {
        match self {
            Self::Refuse { status, .. } => status,
            Self::RefuseLate { .. } => 429,
            _ => 200,
        }
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Refuse { .. } | Self::RefuseLate { .. })
    }

    pub fn retry_after(self) -> Option<Duration> {
        match self {
            Self::Refuse { retry_after, .. } => retry_after,
            Self::RefuseLate { hold, .. } => Some(hold),
            _ => None,
        }
    }

    pub fn sends_whole_reply(self) -> bool {
        matches!(self, Self::Serve | Self::Trickle) || self.is_refusal()
    }
}
