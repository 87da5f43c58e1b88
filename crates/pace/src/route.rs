//! A request's method and path, with everything that is particular to the one request taken out.

use std::fmt;

/// Reads or writes under one path template, such as `GET /api/v2/export/*`.
///
/// It has the first few segments of a path, with a `*` for each that is not a plain word. So it holds no query, id or
/// secret, and may be stored and shown. A route covers all those that begin with its segments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route {
    is_write: bool,
    len: u8,
    /// Each segment after a slash, in ASCII, and then zeros.
    template: [u8; MAX_BYTES],
}

impl Route {
    pub const MAX_DEPTH: usize = 4;

    pub fn of(is_write: bool, path: &str) -> Self {
        let mut route = Self { is_write, ..Self::default() };
        let path = path.split(['?', ';']).next().unwrap_or_default();
        for segment in path.split('/').filter(|segment| !segment.is_empty()).take(Self::MAX_DEPTH) {
            let segment = if is_word(segment) { segment } else { "*" };
            let start = usize::from(route.len);
            let Some([slash, rest @ ..]) = route.template.get_mut(start..=start + segment.len()) else { break };
            *slash = b'/';
            rest.copy_from_slice(segment.as_bytes());
            route.len += 1 + segment.len() as u8;
        }
        route
    }

    pub fn is_write(&self) -> bool {
        self.is_write
    }

    pub fn depth(&self) -> usize {
        self.segments().count()
    }

    /// Its first `depth` segments. With none, it covers all reads or all writes.
    pub fn prefix(&self, depth: usize) -> Self {
        let len = self.segments().take(depth).map(|segment| segment.len() + 1).sum();
        let mut prefix = Self { len: len as u8, ..*self };
        prefix.template[len..].fill(0);
        prefix
    }

    /// `/search` for `/search/*`, which covers requests without an id too.
    pub fn without_trailing_ids(&self) -> Self {
        let last_word = self.segments().enumerate().filter(|(_, segment)| *segment != b"*").last();
        self.prefix(last_word.map_or(0, |(index, _)| index + 1))
    }

    pub fn covers(&self, other: &Self) -> bool {
        let rest = other.bytes().strip_prefix(self.bytes());
        self.is_write == other.is_write && rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
    }

    /// The longest route that covers both. `None` if one reads and the other writes.
    pub fn common_prefix(&self, other: &Self) -> Option<Self> {
        let depth = self.segments().zip(other.segments()).take_while(|(own, others)| own == others).count();
        (self.is_write == other.is_write).then(|| self.prefix(depth))
    }

    pub fn save(&self) -> String {
        format!("{} {}", if self.is_write { "write" } else { "read" }, String::from_utf8_lossy(self.bytes()))
    }

    /// For messages, which leave out what is the default.
    pub fn save_unless_root(&self) -> Option<String> {
        (*self != Self::default()).then(|| self.save())
    }

    pub fn restore(stored: &str) -> Self {
        let (kind, template) = stored.split_once(' ').unwrap_or_default();
        Self::of(kind == "write", template)
    }

    fn bytes(&self) -> &[u8] {
        &self.template[..self.len.into()]
    }

    fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes().split(|&byte| byte == b'/').skip(1)
    }
}

impl Default for Route {
    fn default() -> Self {
        Self { is_write: false, len: 0, template: [0; MAX_BYTES] }
    }
}

/// POST stands for every method that writes.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (method, template) = (if self.is_write { "POST" } else { "GET" }, String::from_utf8_lossy(self.bytes()));
        write!(f, "{method} {template}{}", if template.ends_with('*') { "" } else { "/*" })
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Whether a programmer may have typed it, as `search`, `getUpdates`, `v2` and `index.php` were. Ids and tokens are
/// long, or have many digits or capitals.
fn is_word(segment: &str) -> bool {
    let (mut digits, mut capitals) = (0, 0);
    for byte in segment.bytes().take(MAX_WORD_BYTES + 1) {
        match byte {
            b'0'..=b'9' => digits += 1,
            b'A'..=b'Z' => capitals += 1,
            b'a'..=b'z' | b'-' | b'_' | b'.' | b':' => {}
            _ => return false,
        }
    }
    let is_version = digits <= 2 && segment.len() <= 8 && segment.starts_with(|c: char| c.is_ascii_alphabetic());
    segment.len() <= MAX_WORD_BYTES && capitals <= 3 && (digits == 0 || is_version)
}

const MAX_BYTES: usize = 46;
const MAX_WORD_BYTES: usize = 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_keeps_words_and_drops_ids_secrets_and_the_query() {
        for (path, shown) in [
            ("/search?q=lamp", "GET /search/*"),
            ("/api/v2/export/8841", "GET /api/v2/export/*"),
            ("/bot7712:AAHdqTcvCH1vGWJx/getUpdates", "GET /*/getUpdates/*"),
            ("//caf\u{e9}/a/b/c/d/e", "GET /*/a/b/c/*"),
            ("/", "GET /*"),
        ] {
            let route = Route::of(false, path);
            assert_eq!((route.to_string(), Route::restore(&route.save())), (shown.to_owned(), route));
        }
    }

    #[test]
    fn a_route_covers_whole_segments_of_its_own_method() {
        let [search, deeper, other] = ["/search", "/search/code/7", "/searches"].map(|path| Route::of(false, path));
        assert!(search.covers(&deeper) && !search.covers(&other) && !deeper.covers(&search));
        assert!(!search.covers(&Route::of(true, "/search")));
        assert_eq!((deeper.prefix(1), deeper.depth()), (search, 3));
        assert_eq!(deeper.common_prefix(&other), Some(Route::default()));
    }
}
