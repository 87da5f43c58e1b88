//! Fields that are lists with parameters. Real ones are often not valid structured fields, so this is lenient.

/// One member of a list, such as `"api";q=500;w=300`.
#[derive(Default)]
pub struct Item<'a> {
    pub names: Vec<&'a str>,
    parameters: Vec<(&'a str, &'a str)>,
}

impl<'a> Item<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut item = Self::default();
        for part in split(text, ';') {
            match part.split_once('=').filter(|_| !part.starts_with('"')) {
                Some((key, value)) => item.parameters.push((key.trim(), value.trim().trim_matches('"'))),
                None => item.names.push(part.trim_matches('"')),
            }
        }
        item
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|&(_, value)| value)
    }
}

/// Splits outside quotes.
pub fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let parts = text.split(move |c| {
        quoted ^= c == '"';
        c == separator && !quoted
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).take(MAX_PARTS)
}

const MAX_PARTS: usize = 16;
