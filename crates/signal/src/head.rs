//! A reply's head, and how its fields are read.

use http::header::{self, AsHeaderName};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use pace::Moment;

use crate::hash::hash;
use crate::{Role, Sender, time};

/// A reply's head, with the request that it answers.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub method: &'a Method,
    /// In lower case. A port is ignored.
    pub host: &'a str,
    pub path_and_query: &'a str,
    /// A hash of the URL.
    pub url: u64,
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// Wall time. The site's dates count from its own `Date` where it sends one.
    pub now: Moment,
    pub sender: Sender,
    pub role: Role,
}

impl<'a> Head<'a> {
    pub(crate) fn field(&self, name: impl AsHeaderName) -> Option<&'a str> {
        self.headers.get(name).map(readable)
    }

    /// Every line of a field.
    pub(crate) fn lines(&self, name: &'static str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.headers.get_all(name).into_iter().map(readable)
    }

    /// The time on the site's clock, which is up to a second behind when it comes from `Date`.
    pub(crate) fn site_time(&self) -> Moment {
        self.field(header::DATE).and_then(time::date).unwrap_or(self.now)
    }

    pub(crate) fn host_name(&self) -> &'a str {
        without_port(self.host)
    }

    pub(crate) fn path(&self) -> &'a str {
        self.path_and_query.split('?').next().unwrap_or_default()
    }

    pub(crate) fn folder(&self) -> u64 {
        Self::folder_of(self.path_and_query)
    }

    /// A hash of the path up to its last slash, without the segments that are numbers or ids.
    pub(crate) fn folder_of(path_and_query: &str) -> u64 {
        let path = path_and_query.split('?').next().unwrap_or_default();
        let folder = path.trim_end_matches('/').rsplit_once('/').unwrap_or_default().0;
        let names = folder.split('/').filter(|segment| !segment.bytes().any(|byte| byte.is_ascii_digit()));
        names.fold(0, |sum: u64, name| sum.rotate_left(1) ^ hash(name.as_bytes()))
    }

    /// Where a redirect leads: the host, and the path with its query.
    pub(crate) fn redirect(&self) -> Option<(&'a str, String)> {
        let location = self.status.is_redirection().then(|| self.field(header::LOCATION))??;
        self.resolve(location)
    }

    /// The host, and the path with its query, of a URL that may be relative to the request's.
    pub(crate) fn resolve<'u>(&self, location: &'u str) -> Option<(&'u str, String)>
    where
        'a: 'u,
    {
        let location = location.split('#').next()?;
        let absolute = ["https://", "http://", "//"].iter().find(|start| starts_with(location.as_bytes(), start));
        if let Some(rest) = absolute.and_then(|start| location.get(start.len()..)) {
            let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            let host = without_port(authority.rsplit('@').next()?);
            return Some((host, format!("/{}", path.strip_prefix('/').unwrap_or(path))));
        }
        let own = self.path();
        let mut base = match location.as_bytes().first() {
            Some(b'/') => "",
            Some(b'?') | None => own,
            Some(_) => own.trim_end_matches(|c| c != '/'),
        };
        let mut location = location.trim_start_matches("./");
        while let Some(rest) = location.strip_prefix("../") {
            let parent = base.strip_suffix('/').filter(|parent| !parent.is_empty());
            (base, location) = (parent.map_or(base, |parent| parent.trim_end_matches(|c| c != '/')), rest);
        }
        Some((self.host_name(), format!("{base}{location}")))
    }

    pub(crate) fn charset(&self) -> Option<&'static encoding_rs::Encoding> {
        charset_in(self.headers.get(header::CONTENT_TYPE)?.as_bytes())
    }
}

/// The encoding after the first `charset=`, in a `Content-Type` or at the top of a page.
pub(crate) fn charset_in(text: &[u8]) -> Option<&'static encoding_rs::Encoding> {
    const KEY: &[u8] = b"charset=";
    let at = text.windows(KEY.len()).position(|window| window.eq_ignore_ascii_case(KEY))?;
    let mut labels = text.get(at + KEY.len()..)?.split(|b| b"\"'; >/".contains(b));
    encoding_rs::Encoding::for_label(labels.find(|label| !label.is_empty())?)
}

/// A value up to its first byte that is not UTF-8, so that a stray byte does not hide the number before it.
pub(crate) fn readable(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or_else(|_| value.as_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid())).trim()
}

/// Ignores ASCII case.
pub fn starts_with(text: &[u8], start: &str) -> bool {
    text.get(..start.len()).is_some_and(|first| first.eq_ignore_ascii_case(start.as_bytes()))
}

pub(crate) fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name)
}
