//! The status page: one document, put together from the files in this folder.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};

struct Page {
    html: String,
    policy: String,
}

/// Each comes after those that it imports. They become one module, so their top-level names must differ.
const MODULES: &[&str] = &[
    include_str!("dom.js"),
    include_str!("words.js"),
    include_str!("states.js"),
    include_str!("api.js"),
    include_str!("banner.js"),
    include_str!("commands.js"),
    include_str!("poller.js"),
    include_str!("overview.js"),
    include_str!("panes.js"),
    include_str!("exits.js"),
    include_str!("list.js"),
    include_str!("timeline.js"),
    include_str!("chart.js"),
    include_str!("sections.js"),
    include_str!("pause.js"),
    include_str!("detail.js"),
    include_str!("main.js"),
];

static PAGE: LazyLock<Page> = LazyLock::new(Page::assemble);

pub fn response() -> Response {
    let fields = [(CONTENT_SECURITY_POLICY, PAGE.policy.as_str()), (REFERRER_POLICY, "no-referrer")];
    (fields, Html(PAGE.html.as_str())).into_response()
}

impl Page {
    fn assemble() -> Self {
        // By lines, since a browser hashes the text with its line ends made uniform.
        let joined = |sources: &[&str]| {
            let lines = sources.iter().flat_map(|source| source.lines());
            lines.filter(|line| !line.starts_with("import ")).collect::<Vec<_>>().join("\n")
        };
        let (style, script) = (joined(&[include_str!("page.css")]), joined(MODULES));
        let hash = |text: &str| format!("'sha256-{}'", STANDARD.encode(digest(&SHA256, text.as_bytes())));
        Self {
            html: include_str!("page.html")
                .replace(r#"<link rel="stylesheet" href="page.css">"#, &format!("<style>{style}</style>"))
                .replace(r#"<script type="module" src="main.js">"#, &format!(r#"<script type="module">{script}"#)),
            policy: format!(
                "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; base-uri 'none'; \
                 form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
                hash(&script),
                hash(&style),
            ),
        }
    }
}
