//! What a brief page consists of: its words, its form fields and its scripts.

use encoding_rs::{Encoding, UTF_8};

use crate::brevity::letters;
use crate::head::charset_in;
use crate::markup::{self, Tag, Token};

#[derive(Default)]
pub struct Sketch {
    /// The text outside links, with a line for each heading or paragraph.
    pub text: String,
    /// The length of the text outside `<title>` and `<noscript>`.
    pub shown_letters: usize,
    pub has_captcha: bool,
    /// A field to fill in that is no part of a CAPTCHA.
    pub has_other_field: bool,
    pub has_password_field: bool,
    /// It has the markup of an article or a manual.
    pub is_document: bool,
    /// It has the element that a script framework renders into.
    pub is_app_shell: bool,
    /// It has an element that can show something without text.
    pub has_media: bool,
    pub has_external_script: bool,
    /// The start of its inline scripts, in lower case and without white space.
    pub script: String,
    /// The target of a `<meta http-equiv=refresh>`, in lower case.
    pub refresh: Option<String>,
}

impl Sketch {
    pub fn of(html: &[u8], charset: Option<&'static Encoding>) -> Self {
        let mut sketch = Self::default();
        let mut text = Vec::new();
        let (mut is_in_link, mut is_shown) = (false, true);
        for token in markup::tokens(html) {
            match token {
                Token::Text(run) => {
                    if is_shown {
                        sketch.shown_letters += letters(run);
                    }
                    if !is_in_link {
                        append(&mut text, run);
                    }
                }
                Token::Script(script) => sketch.add_script(script),
                Token::Tag(tag) => match tag.name(&mut [0; _]) {
                    b"a" => is_in_link = true,
                    b"/a" => is_in_link = false,
                    name if is_inline(name) => append(&mut text, b" "),
                    name => {
                        if text.len() < MAX_TEXT_BYTES && !text.ends_with(b"\n") {
                            text.push(b'\n');
                        }
                        match name {
                            b"title" | b"noscript" => is_shown = false,
                            b"/title" | b"/noscript" => is_shown = true,
                            _ if tag.0.starts_with(b"/") => {}
                            _ => sketch.add_element(name, tag),
                        }
                    }
                },
            }
        }
        // Servers often declare a charset that the page is not in, and other text is rarely valid UTF-8.
        let encoding = match str::from_utf8(&text) {
            Ok(_) => UTF_8,
            Err(_) => charset.or_else(|| charset_in(html)).unwrap_or(encoding_rs::WINDOWS_1252),
        };
        sketch.text = html_escape::decode_html_entities(&encoding.decode(&text).0).into_owned();
        sketch
    }

    fn add_script(&mut self, script: &[u8]) {
        let code = script.iter().filter(|b| b.is_ascii_graphic()).map(|b| char::from(b.to_ascii_lowercase()));
        self.script.extend(code.take(MAX_SCRIPT_BYTES.saturating_sub(self.script.len())));
    }

    fn add_element(&mut self, name: &[u8], tag: Tag) {
        let get = |name| tag.attribute(name).map(|value| String::from_utf8_lossy(value).to_ascii_lowercase());
        let mentions = |name, words: &[&str]| tag.attribute(name).is_some_and(|value| has_any(value, words));
        match name {
            b"script" => self.has_external_script |= tag.attribute("src").is_some(),
            b"meta" => {
                self.is_document |= mentions("property", &["article:"]);
                if mentions("http-equiv", &["refresh"]) {
                    let target =
                        |content: String| Some(content.split_once(';')?.1.replace("url=", "").replace(['\'', ' '], ""));
                    self.refresh = get("content").and_then(target);
                }
            }
            b"input" | b"textarea" | b"select" => {
                let kind = get("type").unwrap_or_default();
                if ["hidden", "submit", "button", "image", "reset"].contains(&kind.as_str()) {
                    return;
                }
                let is_answer = ["name", "id", "placeholder"].into_iter().any(|name| mentions(name, ANSWER_WORDS));
                self.has_captcha |= is_answer && name == b"input";
                self.has_other_field |= !is_answer;
                self.has_password_field |= kind == "password";
            }
            b"article" | b"pre" | b"code" | b"blockquote" | b"time" => self.is_document = true,
            _ => self.add_container(name, tag),
        }
    }

    /// Most elements come here, so their attributes are read once.
    fn add_container(&mut self, name: &[u8], tag: Tag) {
        self.is_app_shell |= name == b"app-root";
        self.has_media |= matches!(name, b"canvas" | b"video" | b"audio" | b"embed" | b"object" | b"iframe" | b"frame");
        // A passive widget guards some later action, and not the page.
        let (mut is_widget, mut is_passive) = (false, name == b"button");
        for (key, value) in tag.attributes() {
            let is = |wanted: &str| key.eq_ignore_ascii_case(wanted.as_bytes());
            self.is_app_shell |= is("id") && MOUNTS.iter().any(|id| value.eq_ignore_ascii_case(id.as_bytes()));
            self.has_captcha |= is("action") && has_any(value, &["captcha"]);
            is_widget |= is("data-sitekey") || (is("class") || is("id")) && has_any(value, WIDGETS);
            is_passive |= is("hidden") || is("data-size") && has_any(value, &["invisible"]);
        }
        self.has_captcha |= is_widget && !is_passive;
    }
}

fn has_any(text: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes())))
}

/// Tags that do not end a sentence.
fn is_inline(name: &[u8]) -> bool {
    matches!(name.strip_prefix(b"/").unwrap_or(name), b"span" | b"b" | b"i" | b"em" | b"strong")
}

/// Collapses white space, as a browser does.
fn append(text: &mut Vec<u8>, run: &[u8]) {
    for &byte in run {
        if text.len() >= MAX_TEXT_BYTES {
            break;
        } else if !byte.is_ascii_whitespace() {
            text.push(byte);
        } else if !text.last().is_some_and(u8::is_ascii_whitespace) {
            text.push(b' ');
        }
    }
}

/// The classes and ids at which CAPTCHA scripts draw.
const WIDGETS: &[&str] = &["g-recaptcha", "h-captcha", "cf-turnstile", "px-captcha", "frc-captcha", "smart-captcha"];

/// Marks of the field in which a CAPTCHA is answered.
const ANSWER_WORDS: &[&str] = &["captcha", "seccode"];

const MOUNTS: &[&str] = &["root", "app", "__next", "__nuxt", "___gatsby", "svelte", "q-app"];

/// Bounds on the time spent under the origin's lock.
const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_SCRIPT_BYTES: usize = 32 << 10;
