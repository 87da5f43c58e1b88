//! Where a request is going.

use std::fmt;

use http::Uri;
use http::uri::Authority;

use crate::base::local_reply::LocalReply;
use configuration::{Endpoint, Host};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
    /// The name that the client's handshake asked for, where it is not `host`.
    pub server_name: Option<Host>,
    pub(crate) origin: Box<str>,
}

impl Target {
    /// The target of an absolute `http` or `https` URL.
    pub fn of(url: &Uri) -> Result<Self, LocalReply> {
        let (Some(scheme), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(LocalReply::bad_request(
                "This port is a proxy: set it as your client's HTTP_PROXY and HTTPS_PROXY, and ask for a whole URL.",
            ));
        };
        match scheme {
            "http" | "ws" => Self::new(authority, false, Some(80)),
            "https" | "wss" => Self::new(authority, true, Some(443)),
            _ => Err(LocalReply::bad_request("Only http and https URLs can go through curtsy; fetch others directly.")),
        }
    }

    /// The target of a CONNECT. Whether it speaks TLS shows only in the first bytes.
    pub fn of_connect(url: &Uri) -> Result<Self, LocalReply> {
        let authority = url.authority().ok_or_else(|| LocalReply::bad_request("Give CONNECT a host and a port."))?;
        Self::new(authority, false, None)
    }

    fn new(authority: &Authority, tls: bool, usual_port: Option<u16>) -> Result<Self, LocalReply> {
        let endpoint: Endpoint = without_user(authority)
            .parse()
            .map_err(|error| LocalReply::bad_request(format!("Correct the request's target: {error}.")))?;
        let port = endpoint.port.or(usual_port).ok_or_else(|| LocalReply::bad_request("Give CONNECT a port."))?;
        Ok(Self { tls, port, origin: endpoint.origin().into(), host: endpoint.host, server_name: None })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn host_text(&self) -> &str {
        let has_port = !matches!(self.port, 80 | 443);
        self.origin.rsplit_once(':').filter(|_| has_port).map_or(&self.origin, |(host, _)| host)
    }

    /// The name that the site's certificate must carry.
    pub fn certified_host(&self) -> &Host {
        self.server_name.as_ref().unwrap_or(&self.host)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// As a `Host` field has it.
    pub fn authority(&self) -> String {
        match (self.tls, self.port) {
            (false, 80) | (true, 443) => self.host.to_string(),
            (_, port) => format!("{}:{port}", self.host),
        }
    }
}

/// A URL without a path.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority())
    }
}

pub fn without_user(authority: &Authority) -> &str {
    let text = authority.as_str();
    text.rsplit_once('@').map_or(text, |(_, rest)| rest)
}
