//! How a command reaches the proxy's state: through the daemon, or straight from the state folder.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::Router;
use configuration::Config;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::service::Service;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proxy::{Process, Proxy, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::{Folder, Owner};
use tokio::net::TcpStream;

use crate::admin::{Admin, Problem};
use crate::cli::Usage;
use crate::logging;
use crate::output::remark;

/// The admin API, wherever it is answered.
pub enum Api {
    Daemon {
        address: SocketAddr,
        token: Option<String>,
    },
    /// The same routes, run inside this command on the stored state.
    Stored {
        routes: Router,
        _folder: Option<Folder>,
    },
}

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

impl Api {
    pub fn for_reading(config: Config) -> Result<Self> {
        if let Some(owner) = Folder::owner(&config.state_dir) {
            return Ok(Self::of(owner, &config));
        }
        Self::stored(Store::read_only(&config.state_dir)?, config, None)
    }

    pub fn for_writing(config: Config) -> Result<Self> {
        if let Some(owner) = Folder::owner(&config.state_dir) {
            return Ok(Self::of(owner, &config));
        }
        let folder = Folder::claim(&config.state_dir)?;
        logging::start_quietly(config.log_level);
        Self::stored(Store::open(folder.path())?, config, Some(folder))
    }

    pub fn of(owner: Owner, config: &Config) -> Self {
        Self::Daemon { address: owner.admin, token: config.admin_token.clone() }
    }

    fn stored(store: Store, config: Config, folder: Option<Folder>) -> Result<Self> {
        let admin = Admin { proxy: Proxy::new(config.proxy, store, Process::default())?, live: None, invocation: None };
        Ok(Self::Stored { routes: admin.routes(), _folder: folder })
    }

    pub fn is_stored(&self) -> bool {
        matches!(self, Self::Stored { .. })
    }

    /// For a report, whose reader should know when it is not live.
    pub fn for_report(config: Config) -> Result<Self> {
        let api = Self::for_reading(config)?;
        if api.is_stored() {
            remark("no daemon is running, so this is the stored state");
        }
        Ok(api)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, String::new()).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.call(Method::POST, path, serde_json::to_string(body)?).await
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: String) -> Result<T> {
        let request = Request::builder().method(method).uri(path).header(HOST, "localhost");
        let request = request.header(CONTENT_TYPE, "application/json").body(body)?;
        let (status, bytes) = match self {
            Self::Stored { routes, .. } => read(TowerToHyperService::new(routes.clone()).call(request).await?).await?,
            Self::Daemon { address, token } => {
                tokio::time::timeout(RESPONSE_TIMEOUT, ask(*address, token.as_deref(), request))
                    .await
                    .unwrap_or_else(|late| Err(late.into()))
                    // Flattened, so that a broken pipe to the daemon is not taken for a closed stdout.
                    .map_err(|error| anyhow!("no answer from the daemon at {address}: {error:#}"))?
            }
        };
        if status.is_success() {
            return serde_json::from_slice(&bytes)
                .context("the daemon's answer makes no sense; is it another release?");
        }
        let problem = serde_json::from_slice::<Problem>(&bytes)
            .map_or_else(|_| format!("the daemon answered {status}"), |p| p.error);
        if status == StatusCode::UNAUTHORIZED {
            bail!("the daemon wants its `admin.token`; give this command the same --config, or CURTSY_ADMIN__TOKEN");
        }
        if status == StatusCode::BAD_REQUEST {
            return Err(Usage(problem).into());
        }
        bail!(problem)
    }
}

/// For a path segment, a query value or a proxy URL's password.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

async fn ask(
    address: SocketAddr,
    token: Option<&str>,
    mut request: Request<String>,
) -> Result<(StatusCode, bytes::Bytes)> {
    if let Some(token) = token {
        request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").try_into()?);
    }
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
    tokio::spawn(connection);
    read(sender.send_request(request).await?).await
}

async fn read<B: hyper::body::Body<Error: Into<anyhow::Error>>>(
    response: http::Response<B>,
) -> Result<(StatusCode, bytes::Bytes)> {
    Ok((response.status(), response.into_body().collect().await.map_err(Into::into)?.to_bytes()))
}
