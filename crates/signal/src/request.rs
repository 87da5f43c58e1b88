//! What an inspection needs to know of the request that a reply answers.

/// Why a request was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// For a client, retries included.
    #[default]
    Request,
    /// For a client whose first reply was of this doubtful kind.
    Repeat(KindId),
    /// It was answered well before, and now tests this kind. Without one, it finds out whether the site has reopened.
    Control(Option<KindId>),
    /// It is curtsy's own, and always for the same URL.
    Probe,
}

/// Who the site takes a request to come from. A control tests only the replies to its own sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    pub exit: u64,
    /// A hash, or 0 without one.
    pub credential: u64,
    /// A hash, or 0 without any.
    pub cookies: u64,
}

/// Names one kind of reply at one origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KindId(pub(crate) u32);
