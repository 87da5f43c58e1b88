//! A user's rule on the first line, tried as a selector, a sentinel and a pattern; then a page.
#![no_main]

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use pace::Moment;
use signal::{Checks, Glob, Head, Inspection, Label, Memory, Role, Sender, SoftBlock};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (rule, page) = text.split_once('\n').unwrap_or((text, "<ul class=a><li id=b>"));
    assert!(Glob::new(&format!("{rule}*")).matches(&format!("{rule}{page}")));
    judge(&SoftBlock { selector: Some(rule.into()), ..SoftBlock::default() }, page);
    if page.contains(rule) && !rule.trim().is_empty() {
        let label = judge(&SoftBlock { sentinel: Some(rule.into()), ..SoftBlock::default() }, page);
        assert!(label.is_none_or(|label| label == Label::Ok));
    }
});

fn judge(spec: &SoftBlock, page: &str) -> Option<Label> {
    let (checks, mut memory) = (Checks::new(spec).ok()?, Memory::<()>::default());
    let head = Head {
        method: &Method::GET,
        host: "shop.test",
        path_and_query: "/",
        url: 1,
        status: StatusCode::OK,
        headers: &HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("text/html"))]),
        now: Moment::EPOCH,
        sender: Sender::default(),
        role: Role::Request,
    };
    let mut inspection = Inspection::start(&head, &checks, &mut memory);
    page.as_bytes().chunks(7).for_each(|chunk| inspection.feed(chunk));
    Some(inspection.end(&head, true).judge(&head, &mut memory).label)
}
