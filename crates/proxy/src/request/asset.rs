//! Tells a browser's request for a page's picture, script, style or font from one for a page or for data.

use http::header::{ACCEPT, REFERER};
use http::{HeaderMap, Method};

pub fn is_asset(method: &Method, path: &str, fields: &HeaderMap) -> bool {
    if method != Method::GET {
        return false;
    }
    if let Some(destination) = fields.get("sec-fetch-dest") {
        return DESTINATIONS.iter().any(|name| destination == name);
    }
    // Browsers send that field only over HTTPS. Without it, what a page has asked for shows in `Accept`, or its name.
    if !fields.contains_key(REFERER) {
        return false;
    }
    let accept = fields.get(ACCEPT).map_or(&[][..], |accept| accept.as_bytes());
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    accept.starts_with(b"image/") || accept.starts_with(b"text/css") || EXTENSIONS.contains(&extension)
}

/// Of those in the Fetch standard. Frames and `fetch()` reach the application, as pages do.
const DESTINATIONS: [&str; 11] = [
    "image",
    "script",
    "style",
    "font",
    "audio",
    "video",
    "track",
    "manifest",
    "worker",
    "sharedworker",
    "serviceworker",
];
/// Browsers ask for these with `Accept: */*`.
const EXTENSIONS: [&str; 6] = ["js", "mjs", "woff", "woff2", "ttf", "otf"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_browser_loads_for_a_page_is_an_asset() {
        let referer = ("referer", "http://shop.test/");
        for (path, fields, expected) in [
            ("/7", &[("sec-fetch-dest", "image")][..], true),
            ("/app.js", &[("sec-fetch-dest", "empty"), referer], false),
            ("/7", &[("accept", "image/avif,image/webp"), referer], true),
            ("/app.js", &[("accept", "*/*"), referer], true),
            ("/app.js", &[("accept", "*/*")], false),
            ("/7.jpg", &[("accept", "*/*"), referer], false),
            ("/7", &[("accept", "text/html,image/avif"), referer], false),
        ] {
            let fields = fields.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(is_asset(&Method::GET, path, &fields), expected, "{path} {fields:?}");
            assert!(!is_asset(&Method::POST, path, &fields));
        }
    }
}
