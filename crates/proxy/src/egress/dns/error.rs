//! Why a lookup gave no address.

use std::io::{self, ErrorKind};

use hickory_resolver::net::{DnsError, NetError};

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    /// The only one that a retry does not change.
    #[error("the name is not known")]
    NoAddress,
    #[error("no name server answered")]
    Unanswered,
    #[error("{0}")]
    Failed(String),
    #[error("no name server can be reached: {0}")]
    Unreachable(String),
}

impl LookupError {
    /// The first of the two that may pass, if either may.
    pub fn or_else_temporary(self, next: Self) -> Self {
        if matches!(self, Self::NoAddress) { next } else { self }
    }
}

impl From<NetError> for LookupError {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Dns(DnsError::NoRecordsFound(_)) => Self::NoAddress,
            NetError::Dns(DnsError::ResponseCode(code)) => Self::Failed(format!("the name server said \"{code}\"")),
            NetError::Timeout => Self::Unanswered,
            NetError::Io(error) => Self::Unreachable(error.to_string()),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<LookupError> for io::Error {
    fn from(error: LookupError) -> Self {
        let kind = match error {
            LookupError::NoAddress => ErrorKind::NotFound,
            LookupError::Unanswered => ErrorKind::TimedOut,
            LookupError::Failed(_) | LookupError::Unreachable(_) => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
