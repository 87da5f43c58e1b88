//! Replies with heads and bodies, for sites whose refusals do not say what they are.

use http::{HeaderMap, HeaderValue, StatusCode, header};

/// What a model site's 429 looks like on the wire. A healthy site gives the same reply for reasons of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disguise {
    Forbidden,
    ServerError,
    NotFound,
    Redirect,
    /// A 200 in the site's full template.
    LargePage,
    SmallPage,
    /// A 200 with an empty JSON list, where good replies have records.
    EmptyList,
}

pub struct Page {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Disguise {
    pub const ALL: [Self; 7] = [
        Self::Forbidden,
        Self::ServerError,
        Self::NotFound,
        Self::Redirect,
        Self::LargePage,
        Self::SmallPage,
        Self::EmptyList,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Forbidden => "A bare 403",
            Self::ServerError => "A bare 500",
            Self::NotFound => "A bare 404",
            Self::Redirect => "A redirect",
            Self::LargePage => "A 200 as large as a real page",
            Self::SmallPage => "A small 200",
            Self::EmptyList => "An empty JSON list",
        }
    }

    /// `serial` differs from one reply to the next, as a reference number does.
    pub fn odd_reply(self, url: u64, serial: u64) -> Page {
        let notice = format!("<p>Nothing to show for /item/{url}</p><p>Reference {serial:x}0</p>");
        match self {
            Self::Forbidden => Page::new(StatusCode::FORBIDDEN, HTML, notice),
            Self::ServerError => Page::new(StatusCode::INTERNAL_SERVER_ERROR, HTML, notice),
            Self::NotFound => Page::new(StatusCode::NOT_FOUND, HTML, notice),
            Self::Redirect => {
                let mut page = Page::new(StatusCode::FOUND, HTML, String::new());
                page.headers.extend(format!("/gate?next={url}").parse().map(|to: HeaderValue| (header::LOCATION, to)));
                page
            }
            Self::LargePage => Page::new(StatusCode::OK, HTML, in_template(&notice)),
            Self::SmallPage => Page::new(StatusCode::OK, HTML, notice),
            Self::EmptyList => Page::new(StatusCode::OK, JSON, r#"{"items": []}"#.to_owned()),
        }
    }

    pub fn good_reply(self, url: u64) -> Page {
        let mut rng = fastrand::Rng::with_seed(url);
        let ids: Vec<u32> = (0..rng.usize(20..60)).map(|_| rng.u32(..1_000_000)).collect();
        if self == Self::EmptyList {
            return Page::new(StatusCode::OK, JSON, format!(r#"{{"items": {ids:?}}}"#));
        }
        let rows: String = ids.iter().map(|id| format!("<li>Lamp {id}")).collect();
        Page::new(StatusCode::OK, HTML, in_template(&rows))
    }
}

impl Page {
    fn new(status: StatusCode, media: &'static str, body: String) -> Self {
        let fields =
            [(header::CONTENT_TYPE, HeaderValue::from_static(media)), (header::CONTENT_LENGTH, body.len().into())];
        Self { status, headers: HeaderMap::from_iter(fields), body }
    }
}

/// Too many links for a page that reads like a refusal.
fn in_template(content: &str) -> String {
    format!("<title>Lamps</title><nav>{}</nav>{content}", "<a href=/departments/all>Department</a>".repeat(30))
}

const HTML: &str = "text/html";
const JSON: &str = "application/json";
