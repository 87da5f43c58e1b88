//! Finds the phrasebook's phrases in a text, whatever its case and punctuation.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::phrasebook::{PHRASEBOOK, Sense};

#[derive(Clone, Copy)]
pub struct Phrase {
    pub sense: Sense,
    pub text: &'static str,
}

struct Index {
    phrases: Vec<Phrase>,
    searcher: AhoCorasick,
}

static INDEX: LazyLock<Option<Index>> = LazyLock::new(|| {
    let listed = |&(sense, list): &(Sense, &'static str)| list.split('|').map(move |text| Phrase { sense, text });
    let phrases: Vec<Phrase> = PHRASEBOOK.iter().flat_map(listed).collect();
    let searcher = AhoCorasick::new(phrases.iter().map(|phrase| pattern(phrase.text))).ok()?;
    Some(Index { phrases, searcher })
});

/// The phrases in a text that has been through [`normalise`].
pub fn find(words: &str) -> impl Iterator<Item = Phrase> {
    INDEX.iter().flat_map(move |index| {
        let matches = index.searcher.try_find_overlapping_iter(words).into_iter().flatten();
        matches.filter_map(|found| index.phrases.get(found.pattern().as_usize()).copied())
    })
}

/// Words in lower case with one space before and after each. `rateLimit` and `RATE_LIMIT` are both two words.
pub fn normalise(text: &str) -> String {
    let mut words = String::with_capacity(text.len() + 2);
    words.push(' ');
    let mut previous = ' ';
    for c in text.chars().chain([' ']) {
        let is_break = !c.is_alphanumeric() || (c.is_ascii_uppercase() && previous.is_ascii_lowercase());
        if is_break && !words.ends_with(' ') {
            words.push(' ');
        }
        if c.is_alphanumeric() {
            words.extend(c.to_lowercase());
        }
        previous = c;
    }
    words
}

/// Whole words, except in scripts that are written without spaces or with attached particles.
fn pattern(phrase: &str) -> String {
    let is_spaced = phrase.chars().all(|c| c < '\u{3000}');
    if is_spaced { format!(" {phrase} ") } else { phrase.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_phrase_is_written_as_it_is_searched_for() {
        for phrase in &INDEX.as_ref().unwrap().phrases {
            assert_eq!(normalise(phrase.text), format!(" {} ", phrase.text));
        }
    }
}
