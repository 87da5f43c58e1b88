//! Decides whether a brief page is a refusal.

use super::phrasebook::Sense;
use super::phrases::{self, Phrase, normalise};
use super::sketch::Sketch;
use super::{Finding, redirect};
use crate::brevity::letters;
use crate::meaning::Meaning;
use crate::{Head, prose};

pub fn read(head: &Head, sketch: &Sketch) -> Option<Finding> {
    if sketch.has_password_field {
        return None;
    }
    if is_script_challenge(sketch) {
        return Some(Finding::new(Meaning::Challenge, "a page that is only a script to test the browser"));
    }
    // A 429 has said what is wrong, and waiting cures it even if it offers a CAPTCHA too.
    if head.status == 429 || (head.status.is_success() && sketch.is_document) {
        return None;
    }
    let page = Page::new(head, sketch);
    page.challenge().or_else(|| page.rate_limit()).or_else(|| page.block()).or_else(|| {
        let (host, path) = head.resolve(sketch.refresh.as_deref()?)?;
        redirect::read_target(head, host, &path)
    })
}

struct Page<'a> {
    sketch: &'a Sketch,
    is_error: bool,
    phrases: Vec<Found>,
}

struct Found {
    phrase: Phrase,
    /// The phrase makes up most of a heading or a sentence.
    stands_alone: bool,
}

impl<'a> Page<'a> {
    fn new(head: &Head, sketch: &'a Sketch) -> Self {
        // A page that quotes a phrase, or has it in its address, is about it.
        let unquoted: String =
            sketch.text.lines().flat_map(|line| line.split(QUOTES).step_by(2).chain(["\n"])).collect();
        let is_in_address = |phrase: &Phrase| {
            let address = percent_encoding::percent_decode_str(head.path_and_query).decode_utf8_lossy();
            phrase.text.contains(' ') && normalise(&address).contains(phrase.text)
        };
        let mut found = Vec::new();
        for phrase in phrases::find(&normalise(&unquoted)).take(MAX_PHRASES).filter(|phrase| !is_in_address(phrase)) {
            let is_mostly_it = |sentence: &str| {
                letters(sentence.as_bytes()) <= letters(phrase.text.as_bytes()) + MAX_LETTERS_BESIDE
                    && normalise(sentence).contains(phrase.text)
            };
            found.push(Found { phrase, stands_alone: unquoted.split(SENTENCE_ENDS).any(is_mostly_it) });
        }
        Self { sketch, is_error: !head.status.is_success(), phrases: found }
    }

    fn challenge(&self) -> Option<Finding> {
        let sketch = self.sketch;
        let request = self.find(Sense::Prove);
        if sketch.has_other_field && !(self.is_error && request.is_some()) {
            return None;
        }
        if sketch.has_captcha {
            let is_named = request.or(self.find(Sense::ChallengeTerm)).is_some();
            if is_named || self.is_error || (self.is_terse() && !sketch.is_app_shell) {
                return Some(Finding::new(Meaning::Challenge, "a CAPTCHA with no other form field"));
            }
        }
        if let Some(request) = request {
            return Some(says(Meaning::Challenge, request));
        }
        // Each of these is common on healthy pages, but not beside a firewall's reference or the name of a test.
        let needs_scripts = self.find(Sense::EnableScripts)?;
        let is_firewalls = self.phrases.iter().any(|found| found.phrase.text == "support id");
        let is_test = is_firewalls || self.term(Sense::ChallengeTerm).is_some();
        (is_test && !sketch.is_app_shell && self.block().is_none()).then(|| says(Meaning::Challenge, needs_scripts))
    }

    fn rate_limit(&self) -> Option<Finding> {
        let phrase = self.find(Sense::TooFast).or_else(|| self.term(Sense::RateTerm))?;
        Some(says(Meaning::Slower, phrase))
    }

    /// "Access denied" alone is what a private page says.
    fn block(&self) -> Option<Finding> {
        let with_reference = || self.find(Sense::Reference).and(self.term(Sense::DenialTerm));
        Some(says(Meaning::Denied, self.find(Sense::Blocked).or_else(with_reference)?))
    }

    fn find(&self, sense: Sense) -> Option<Phrase> {
        self.phrases.iter().map(|found| found.phrase).find(|phrase| phrase.sense == sense)
    }

    /// On a success a mere term counts only if it is about all that the page says.
    fn term(&self, sense: Sense) -> Option<Phrase> {
        let is_notice = self.is_terse() && !self.sketch.has_other_field;
        let counts =
            |found: &&Found| found.phrase.sense == sense && (self.is_error || (is_notice && found.stands_alone));
        self.phrases.iter().find(counts).map(|found| found.phrase)
    }

    fn is_terse(&self) -> bool {
        self.sketch.shown_letters <= TERSE_LETTERS
    }
}

fn says(meaning: Meaning, phrase: Phrase) -> Finding {
    Finding::new(meaning, format!("a short page that says {}", prose::quoted(phrase.text)))
}

/// A page with nothing to show, whose script earns a cookie and asks again, or hides what it does.
fn is_script_challenge(sketch: &Sketch) -> bool {
    if sketch.shown_letters > WORDLESS_LETTERS || sketch.is_app_shell || sketch.has_media || sketch.has_other_field {
        return false;
    }
    let has = |marks: &[&str]| marks.iter().any(|mark| sketch.script.contains(mark));
    let sets_cookie = has(&["document.cookie="]);
    let is_obscured = has(&["fromcharcode", "_0x", ".decrypt(", "eval("]);
    // An application that loads its code from files may have such a snippet for other reasons.
    let is_self_contained = !sketch.has_external_script;
    (is_self_contained && sets_cookie && has(&["location.reload"]))
        || (is_obscured && sets_cookie && has(&["location.href=", "location.replace(", "location.reload"]))
        || (is_self_contained
            && is_obscured
            && sketch.shown_letters == 0
            && has(&["eval", "_0x"])
            && !has(&["document.write"]))
}

const QUOTES: [char; 8] = ['"', '“', '”', '„', '«', '»', '「', '」'];
const SENTENCE_ENDS: [char; 10] = ['\n', '.', '!', ',', ':', '|', '。', '，', '、', '！'];

/// Room for "Error 429" or a site's name, but not for "How to fix the error".
const MAX_LETTERS_BESIDE: usize = 12;

/// A heading and two or three sentences.
const TERSE_LETTERS: usize = 300;

/// Room for "Loading, please wait".
const WORDLESS_LETTERS: usize = 40;

/// Each costs a pass over the text.
const MAX_PHRASES: usize = 32;
