//! Every kind of state that a fleet keeps in Redis, as each format has it.

use super::*;
use crate::harness::next_new_year;
use crate::samples::{FORMAT_1, Opened, SAMPLES, Sample, before_the_save, with_unknown_signal, with_unreadable_search};

#[test]
#[ignore = "needs redis-server"]
fn the_keys_open_whole_and_are_whole_again_after_a_save() {
    for &sample in SAMPLES {
        let redis = Redis::start();
        let mut opened = open(sample, &redis, <[u8]>::to_vec);
        opened.assert_reports_are(&sample.reports("redis"));
        opened.save_each_origin(&sample.reports("redis"));
        opened.assert_no_warning();
        let home = opened.curtsy.stop();
        std::fs::remove_dir_all(home.path("state")).unwrap();
        std::fs::create_dir(home.path("state")).unwrap();
        home.write("state/curtsy.db", sample.read("clock.db"));
        opened.curtsy = home.serve();
        until_shared(std::slice::from_ref(&opened.curtsy));
        opened.assert_reports_are(&before_the_save(sample.reports("redis")));
        opened.assert_no_warning();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn what_the_keys_hold_back_is_not_sent() {
    for &sample in SAMPLES {
        let redis = Redis::start();
        open(sample, &redis, <[u8]>::to_vec).assert_commitments_bind();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_keys_keep_what_was_learned_about_refusals() {
    for &sample in SAMPLES {
        let redis = Redis::start();
        open(sample, &redis, <[u8]>::to_vec).with_room_in_the_budget().assert_lessons_apply();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn an_unknown_signal_in_a_story_costs_only_its_own_entry() {
    let redis = Redis::start();
    open(FORMAT_1, &redis, with_unknown_signal).assert_only_refusals_are_missing(FORMAT_1.reports("redis"));
}

#[test]
#[ignore = "needs redis-server"]
fn an_unreadable_search_costs_only_itself() {
    let redis = Redis::start();
    open(FORMAT_1, &redis, with_unreadable_search).assert_only_searches_are_missing(FORMAT_1.reports("redis"));
}

/// An instance that knows only what Redis does.
fn open(sample: Sample, redis: &Redis, change: fn(&[u8]) -> Vec<u8>) -> Opened {
    let opened = sample.open(sample.read("clock.db"), |home| {
        restore(&sample.read("redis.jsonl"), redis, change);
        home.with("CURTSY_FLEET__REDIS", redis.url())
    });
    until_shared(std::slice::from_ref(&opened.curtsy));
    opened
}

/// Moves Redis's own times and the budgets' periods to the present, as if the dump had been taken just now.
fn restore(dump: &[u8], redis: &Redis, change: fn(&[u8]) -> Vec<u8>) {
    let mut lines = str::from_utf8(dump).unwrap().lines();
    let dumped_at: u128 = lines.next().unwrap().parse().unwrap();
    let commands: Vec<Vec<String>> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    // `change` sees the stored texts unescaped, and all at once.
    let joined = Vec::from_iter(commands.iter().map(|words| words.join("\0"))).join("\x01");
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let moved = |word: &str| match word.parse() {
        Ok(time) if dumped_at.abs_diff(time) < 3_600_000 => (now + time - dumped_at).to_string(),
        _ => in_this_year(word),
    };
    for command in String::from_utf8(change(joined.as_bytes())).unwrap().split('\x01') {
        let words: Vec<_> = command.split('\0').map(moved).collect();
        let answer = redis.ask(&Vec::from_iter(words.iter().map(String::as_str)));
        assert!(!answer[0].starts_with('-'), "{answer:?}");
    }
}

/// A budget's key ends with the end of its period, which is a year in every sample. Other words stay as they are.
fn in_this_year(word: &str) -> String {
    match word.rsplit_once(':') {
        Some((account, _)) if word.starts_with("{curtsy}:1:budget:") => format!("{account}:{}", next_new_year()),
        _ => word.to_owned(),
    }
}
