//! What stands in a request's way, at its origin and at that origin's server.

use pace::{RequestInfo, Server, Wait};
use smallvec::{SmallVec, smallvec};

use super::admission::outlook;
use super::handle::OriginHandle;

/// The waits of a request that is first in line. `None` during an outage.
pub fn waits_unless_down(origin: &OriginHandle, request: &RequestInfo) -> Option<SmallVec<[Wait; 2]>> {
    let (wait, is_down, server) =
        origin.view(|view| (outlook(view, request), view.replica.pacing().is_down(request.exit), view.server.cloned()));
    if is_down {
        return None;
    }
    let mut waits = smallvec![wait];
    if let Some(server) = server {
        waits.extend(waits_unless_down(&server, &Server::request(request))?);
    }
    Some(waits)
}
