//! The admin port: health, metrics, the API and the status page.

mod auth;
mod page;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use axum::{Json, middleware};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use proxy::{Ca, ControlError, Proxy};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::invocation::Invocation;
use crate::reload::Reloader;

#[derive(Clone)]
pub struct Admin {
    pub proxy: Arc<Proxy>,
    /// `None` when a command runs the routes on the stored state.
    pub live: Option<(Arc<Reloader>, Arc<Ca>)>,
    pub invocation: Option<Arc<Invocation>>,
}

/// The body of every error.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub error: String,
}

struct Rejection(StatusCode, String);

/// Keeps the admin port from using up the descriptors that the traffic needs.
const MAX_CONNECTIONS: usize = 64;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// While descriptors are short, an idle connection must not keep `/readyz` from getting one.
const HEADER_TIMEOUT_WHEN_SHORT: Duration = Duration::from_secs(1);

impl Admin {
    pub async fn serve(self, listener: TcpListener) {
        let routes = TowerToHyperService::new(self.routes().layer(middleware::from_fn_with_state(self, auth::check)));
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (socket, peer) = proxy::accept_with_reserve(&listener).await;
            let routes = routes.clone();
            let service = service_fn(move |mut request| {
                request.extensions_mut().insert(peer);
                routes.call(request)
            });
            let mut builder = http1::Builder::new();
            let is_short = proxy::is_reserve_in_use();
            let timeout = if is_short { HEADER_TIMEOUT_WHEN_SHORT } else { HEADER_TIMEOUT };
            builder.timer(TokioTimer::new()).header_read_timeout(timeout).keep_alive(!is_short);
            let connection = builder.serve_connection(TokioIo::new(socket), service);
            tokio::spawn(async move { (connection.await, permit) });
        }
    }
}

impl From<ControlError> for Rejection {
    fn from(error: ControlError) -> Self {
        let status = match error {
            ControlError::Invalid(_) => StatusCode::BAD_REQUEST,
            ControlError::NotFound(_) => StatusCode::NOT_FOUND,
            ControlError::Conflict(_) => StatusCode::CONFLICT,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        (self.0, Json(Problem { error: self.1 })).into_response()
    }
}
