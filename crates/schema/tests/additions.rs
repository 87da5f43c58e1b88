//! The optional fields that format 2 has gained are still read under their names.
#![cfg(test)]

use curtsy_schema::Document;
use curtsy_schema::records::Server;
use serde_json::Value;

fn assert_keeps(saved: &Value, stored: &Value, path: &str) {
    match stored {
        Value::Object(members) => {
            for (key, member) in members {
                assert_keeps(&saved[key], member, &format!("{path}.{key}"));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                assert_keeps(&saved[index], item, &format!("{path}[{index}]"));
            }
        }
        // Reading a fraction can change its last digit.
        Value::Number(number) if number.is_f64() => {
            let (stored, saved) = (number.as_f64().unwrap(), saved.as_f64().expect(path));
            assert!((stored - saved).abs() <= stored.abs() * 1e-6, "{path}");
        }
        _ => assert_eq!(saved, stored, "{path}"),
    }
}

#[test]
fn every_added_field_is_whole_after_a_save() {
    for line in include_str!("../../../tests/fixtures/additions-2.jsonl").lines() {
        let (kind, stored): (String, Value) = serde_json::from_str(line).unwrap();
        let saved = if kind == "server" {
            serde_json::to_string(&serde_json::from_value::<Server>(stored.clone()).unwrap())
        } else {
            Document::from_json(&stored.to_string()).unwrap().0.to_json()
        };
        assert_keeps(&serde_json::from_str(&saved.unwrap()).unwrap(), &stored, &kind);
    }
}
