//! Messages that released binaries have published stay readable, so that a fleet can be upgraded an instance at a time.

use std::fs;

use curtsy_fleet::wire;
use pace::Moment;
use schema::message::{Envelope, Message};

#[test]
fn every_message_of_every_format_is_read_as_its_kind() {
    for sample in ["every-kind-1", "every-kind-2"] {
        let folder = format!("{}/../../tests/fixtures/{sample}/messages", env!("CARGO_MANIFEST_DIR"));
        let paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
        assert!(paths.len() >= 15);
        for path in paths {
            let envelopes = wire::read(&fs::read_to_string(&path).unwrap(), Moment::EPOCH).unwrap().envelopes;
            let [Some(Envelope { message, .. })] = &envelopes[..] else { panic!("cannot read {}", path.display()) };
            let kind = path.file_stem().unwrap().to_str().unwrap().trim_start_matches("order-");
            assert!(serde_json::to_string(message).unwrap().contains(&format!("\"{kind}\"")), "{}", path.display());
        }
    }
}

/// The samples' traffic has no charged retry.
#[test]
fn a_followers_retry_keeps_its_name() {
    let envelopes = wire::read("7 1\n{\"site\":\"a\",\"message\":\"retry\"}", Moment::EPOCH).unwrap().envelopes;
    assert!(matches!(envelopes[..], [Some(Envelope { message: Message::Retry, .. })]));
}
