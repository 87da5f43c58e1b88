//! No edit, restart or failing disk ends a hold early or speeds traffic up.

mod disk;
mod exits;
mod expiry;
mod groups;
mod restarts;

use serde_json::Value;

use crate::harness::*;

/// Far less than the holds of these tests, so that a request which meets one is refused at once.
const IMPATIENT: &str = "Curtsy-Max-Wait: 30";

/// How an edited configuration takes effect.
#[derive(Clone, Copy, Debug)]
enum Way {
    Reload,
    Restart,
}

impl Way {
    const BOTH: [Self; 2] = [Self::Reload, Self::Restart];

    #[track_caller]
    fn apply(self, curtsy: Curtsy, config: &str) -> Curtsy {
        match self {
            Self::Reload => {
                let answer = curtsy.reload(config);
                assert_eq!(answer.status(), 200, "{}", answer.text());
                curtsy
            }
            Self::Restart => {
                let home = curtsy.stop();
                home.write("curtsy.toml", config);
                home.serve()
            }
        }
    }
}

/// Asks for ten minutes at `/hold`, refuses `/cut` without naming a wait, and serves all else.
fn moody_site() -> Site {
    Site::http(|request, _| match request.target() {
        "/hold" => ten_minute_hold(),
        "/cut" => reply(429, &[], ""),
        _ => reply(200, &[], "hello"),
    })
}

fn ten_minute_hold() -> String {
    reply(429, &["Retry-After: 600"], "")
}

/// Fails unless the request was refused for what is left of a [`ten_minute_hold`], which may be a tenth longer.
#[track_caller]
fn assert_held(answer: Message) {
    let wait = answer.is(503, "wait-exceeded").retry_after();
    assert!((540..=661).contains(&wait), "a wait of {wait} s");
}

/// The `carried-over` events in an origin's explanation.
fn carried_over(explanation: &Value) -> Vec<&Value> {
    explanation["events"].as_array().unwrap().iter().filter(|event| event["kind"] == "carried-over").collect()
}
