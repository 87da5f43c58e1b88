//! A request as it will be sent, as often as need be.

use std::sync::Arc;

use http::header::{
    AUTHORIZATION, CONTENT_LENGTH, COOKIE, HOST, IF_MODIFIED_SINCE, IF_NONE_MATCH, TRANSFER_ENCODING, USER_AGENT,
};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Request, Uri, Version};
use pace::RequestForm;
use signal::{Role, Sender};

use super::asset::is_asset;
use super::context::RequestContext;
use crate::base::kept_request::KeptRequest;
use crate::base::local_reply::LocalReply;
use crate::base::target::{Target, without_user};
use crate::base::upload::{Upload, UploadBody};
use crate::base::{hash, headers};
use crate::egress::{Connection, Exit, authorization};
use configuration::{SitePolicy, SoftBlockRule, Via};

pub struct UpstreamRequest {
    /// In HTTP/1.1's form, with its Host and without hop-by-hop fields.
    head: Parts,
    pub path: PathAndQuery,
    pub upload: Upload,
    pub offers_http2: bool,
    pub is_upgrade: bool,
    /// See [`crate::egress::PoolKey::owner`].
    pub owner: u64,
    /// Replaces the origin's checks for block pages.
    pub soft_block: Option<Arc<SoftBlockRule>>,
    /// Whether the last attempt may have reached the site.
    pub was_written: bool,
    /// The last attempt met pushback that named no time, so nobody knows when the site reopens.
    pub is_shut_out: bool,
    /// The last attempt timed out, and nothing shows that the site dropped it.
    pub may_be_running: bool,
    /// Its answer was so long in coming that it must not be asked for again as a control.
    pub was_slow: bool,
    pub role: Role,
}

pub const OWN_USER_AGENT: &str = concat!("curtsy/", env!("CARGO_PKG_VERSION"));

impl UpstreamRequest {
    pub fn from_client(mut head: Parts, upload: Upload, target: &Target) -> Self {
        let is_http2 = head.version == Version::HTTP_2;
        let is_upgrade = headers::asks_for_upgrade(&head.headers);
        let mut headers = headers::end_to_end(std::mem::take(&mut head.headers), is_upgrade);
        // A whole URL beats the Host field.
        let named = head.uri.authority().map(without_user);
        if named.map_or(!headers.contains_key(HOST), |named| headers.get(HOST).is_none_or(|host| host != named)) {
            headers = with_host(headers, named.map_or_else(|| target.authority(), Into::into));
        }
        if is_http2 {
            join_cookies(&mut headers);
            match upload.length() {
                _ if headers.contains_key(CONTENT_LENGTH) => {}
                // Many servers answer 411 to these without a length.
                Some(0) if !matches!(head.method, Method::POST | Method::PUT | Method::PATCH) => {}
                Some(length) => drop(headers.insert(CONTENT_LENGTH, length.into())),
                None => drop(headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
            }
        }
        head.headers = headers;
        head.extensions.remove::<hyper::upgrade::OnUpgrade>();
        Self { offers_http2: is_http2, is_upgrade, ..Self::new(head, upload) }
    }

    /// A GET of curtsy's own.
    pub fn own(url: &Uri, target: &Target, user_agent: Option<HeaderValue>) -> Self {
        let (mut head, ()) = Request::new(()).into_parts();
        head.uri = url.clone();
        head.headers = with_host(HeaderMap::new(), target.authority());
        head.headers.insert(USER_AGENT, user_agent.unwrap_or(HeaderValue::from_static(OWN_USER_AGENT)));
        head.headers.insert(http::header::ACCEPT, HeaderValue::from_static("*/*"));
        Self { role: Role::Probe, ..Self::new(head, Upload::default()) }
    }

    pub fn from_kept(kept: &KeptRequest, role: Role) -> Self {
        Self { offers_http2: kept.offers_http2, role, ..Self::new(kept.head.clone(), Upload::default()) }
    }

    fn new(mut head: Parts, upload: Upload) -> Self {
        let path = match head.uri.path_and_query() {
            Some(path) if path.as_str().starts_with(['/', '*']) => Some(path.clone()),
            Some(query_only) => format!("/{query_only}").replacen("//", "/", 1).parse().ok(),
            None => None,
        };
        let path = path.unwrap_or(PathAndQuery::from_static("/"));
        (head.uri, head.version) = (path.clone().into(), Version::HTTP_11);
        Self {
            head,
            path,
            upload,
            offers_http2: false,
            is_upgrade: false,
            owner: 0,
            soft_block: None,
            was_written: false,
            is_shut_out: false,
            may_be_running: false,
            was_slow: false,
            role: Role::Request,
        }
    }

    pub fn method(&self) -> &Method {
        &self.head.method
    }

    pub fn user_agent(&self) -> Option<&HeaderValue> {
        self.head.headers.get(USER_AGENT)
    }

    /// Tells the origin what it needs to know of this request.
    pub fn describe_to(&self, context: &mut RequestContext) {
        let path = self.path.as_str();
        context.info.path = context.rule.policy.paths.iter().position(|rule| rule.pattern.matches(path));
        context.info.url = hash::quick(path) ^ hash::quick(context.target.origin());
        context.info.route = hash::quick(self.path.path().split('/').nth(1).unwrap_or_default());
        context.info.template = pace::Route::of(!self.method().is_safe(), path);
        context.info.form = self.form();
        context.info.is_asset =
            self.role == Role::Request && is_asset(self.method(), self.path.path(), &self.head.headers);
        if let Some(secret) = signal::credential(&self.head.headers, self.path.query())
            && !self.is_signed_once()
        {
            // Salted with the site's name, and too short to confirm a guess at the secret.
            context.info.credential = hash::stable(&[context.origin.name.as_bytes(), secret]) >> 40 | 1;
        }
    }

    fn form(&self) -> RequestForm {
        let has = |name| self.head.headers.contains_key(name);
        match *self.method() {
            Method::GET if has(IF_NONE_MATCH) || has(IF_MODIFIED_SINCE) => RequestForm::Conditional,
            Method::HEAD => RequestForm::Head,
            Method::OPTIONS => RequestForm::Options,
            Method::PUT => RequestForm::Put,
            Method::PATCH => RequestForm::Patch,
            Method::DELETE => RequestForm::Delete,
            _ => RequestForm::Plain,
        }
    }

    pub fn soft_block<'a>(&'a self, policy: &'a SitePolicy) -> &'a SoftBlockRule {
        let for_path =
            || policy.paths.iter().find(|rule| rule.pattern.matches(self.path.as_str()))?.soft_block.as_ref();
        self.soft_block.as_deref().or_else(for_path).unwrap_or(&policy.soft_block)
    }

    pub fn is_safe_to_repeat(&self, policy: &SitePolicy) -> bool {
        self.upload.is_whole() && policy.retry_methods.contains(self.method()) && !self.is_signed_once()
    }

    pub fn may_use_controls(&self, policy: &SitePolicy) -> bool {
        self.soft_block(policy).controls
            && policy.retries > 0
            && !policy.pace.observe
            && policy.retry_methods.contains(&Method::GET)
    }

    /// A copy to use as a control, if sending it again can do no harm.
    pub fn keep(&self, context: &RequestContext) -> Option<Arc<KeptRequest>> {
        let is_harmless = self.role != Role::Probe
            && self.method() == Method::GET
            && self.upload.length() == Some(0)
            && !self.was_slow
            && !self.is_upgrade
            && self.owner == 0
            && context.info.credential == 0
            && !signal::has_secret(&self.head.headers, self.path.query());
        let (target, offers_http2) = (context.target.clone(), self.offers_http2);
        (is_harmless && self.may_use_controls(&context.rule.policy))
            .then(|| Arc::new(KeptRequest { head: self.head.clone(), target, offers_http2 }))
    }

    /// Who the site takes this request to come from.
    pub fn sender(&self, context: &RequestContext, exit: &Exit) -> Sender {
        Sender { exit: exit.serial, credential: context.info.credential, cookies: self.cookies() }
    }

    /// Whether it may be part of a login, at a site that has just turned away a session.
    pub fn may_renew_session(&self, context: &RequestContext) -> bool {
        let (cookies, is_write) = (self.cookies(), !self.method().is_safe());
        let (host, path) = (context.target.host_text(), self.path.path());
        (cookies != 0 || is_write)
            && context.origin.view(|view| view.pages.may_renew_session(host, path, cookies, is_write))
    }

    /// A hash, or 0 without any.
    fn cookies(&self) -> u64 {
        self.head.headers.get(COOKIE).map_or(0, |cookies| hash::quick(cookies.as_bytes()) | 1)
    }

    /// An OAuth 1 signature carries a nonce, so the site would take a second copy for an attack.
    pub fn is_signed_once(&self) -> bool {
        let field = self.head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        [field, self.path.query()].into_iter().flatten().any(|text| text.contains("oauth_nonce="))
    }

    pub fn head_size(&self) -> u64 {
        headers::wire_size(&self.head.headers) + self.path.as_str().len() as u64
    }

    pub fn request_for(
        &mut self,
        connection: &Connection,
        via: Option<&Via>,
    ) -> Result<Request<UploadBody>, LocalReply> {
        let mut head = self.head.clone();
        let whole_url = |authority: &[u8]| {
            let url = Uri::builder()
                .scheme(connection.key.target.scheme())
                .authority(authority)
                .path_and_query(self.path.clone());
            url.build().map_err(|_| LocalReply::bad_request("The Host field is not a host; correct it."))
        };
        if connection.is_http2() {
            head.uri = whole_url(head.headers.get(HOST).map_or(&[], HeaderValue::as_bytes))?;
            head.headers = without_host(&head.headers);
            head.version = Version::HTTP_2;
        } else if connection.is_to_exit {
            head.uri = whole_url(connection.key.target.authority().as_bytes())?;
            head.headers.extend(via.and_then(authorization).map(|value| (http::header::PROXY_AUTHORIZATION, value)));
        }
        Ok(Request::from_parts(head, self.upload.body()))
    }
}

/// A Host keeps its place; a new one goes first, where clients put it.
fn with_host(mut headers: HeaderMap, host: String) -> HeaderMap {
    let Ok(host) = HeaderValue::try_from(host) else { return headers };
    if headers.contains_key(HOST) {
        headers.insert(HOST, host);
        return headers;
    }
    let mut first = HeaderMap::from_iter([(HOST, host)]);
    first.extend(headers);
    first
}

fn without_host(headers: &HeaderMap) -> HeaderMap {
    headers.iter().filter(|(name, _)| **name != HOST).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// HTTP/2 may split cookies over many fields, and HTTP/1.1 may not.
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
