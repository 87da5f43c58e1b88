//! A copy of a client's request that can be sent again as a control.

use std::sync::Arc;

use http::request::Parts;

use super::target::Target;

/// What an origin remembers of its replies, with the controls that test them.
pub type Memory = signal::Memory<Arc<KeptRequest>>;

/// A GET without a body. It holds the client's cookies, so it is never stored or logged.
pub struct KeptRequest {
    pub head: Parts,
    pub target: Arc<Target>,
    pub offers_http2: bool,
}
