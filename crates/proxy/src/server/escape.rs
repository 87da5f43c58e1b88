//! curl and urllib send a URL as it was typed, and sites accept characters that hyper's parser does not.

/// Percent-encodes those characters in the request line that `bytes` begin with. `None` if it has none.
pub fn escape_target(bytes: &[u8]) -> Option<Vec<u8>> {
    let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    let (start, rest) = bytes.split_at_checked(method + 1).filter(|(start, _)| method > 0 && start.ends_with(b" "))?;
    let (target, rest) = rest.split_at(rest.iter().position(|&byte| byte <= b' ').unwrap_or(rest.len()));
    let query = target.iter().position(|&byte| byte == b'?').unwrap_or(target.len());
    let is_refused =
        |(at, byte): (usize, &u8)| matches!((byte, at < query), (b'<' | b'>', _) | (b'`', true) | (b'"', false));
    if !target.iter().enumerate().any(is_refused) {
        return None;
    }
    let mut escaped = start.to_vec();
    for (at, byte) in target.iter().enumerate() {
        match is_refused((at, byte)) {
            true => escaped.extend(format!("%{byte:02X}").bytes()),
            false => escaped.push(*byte),
        }
    }
    escaped.extend(rest);
    Some(escaped)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_target_is_escaped_exactly_when_it_would_be_refused(target in "/[!\"$-~]{0,12}", rest in "(?s).{0,20}") {
            let escaped = escape_target(format!("GET {target} {rest}").as_bytes());
            prop_assert_eq!(escaped.is_none(), target.parse::<http::Uri>().is_ok());
            if let Some(line) = escaped.map(|line| String::from_utf8(line).unwrap()) {
                let (target, after) = line["GET ".len()..].split_once(' ').unwrap();
                prop_assert!(target.parse::<http::Uri>().is_ok() && after == rest);
            }
        }
    }
}
