use std::sync::Arc;
use std::time::Duration;

use curtsy_pace::*;

#[test]
fn a_busy_queue_finds_the_knee_of_a_token_bucket() {
    let pool = Arc::new(Pool::new(vec![PoolExit { id: ExitId(1), name: "direct".into(), address: 0 }]));
    let rules = Rules { policy: Arc::new(Policy::default()), pool };
    let mut now = Moment::from_unix(Duration::from_secs(1_700_000_000));
    let (mut origin, mut queue, mut tokens, mut last) = (Origin::new(now, &rules, 1), Queue::default(), 10.0f64, now);
    for url in 0..3000 {
        queue.push(Want { url, ..Want::default() }, ());
        let mut left = None;
        while let Some(alarm) = queue.release(now, &mut origin, &rules, |(), ticket| left = Some(ticket)) {
            now = alarm;
        }
        let mut ticket = left.unwrap();
        tokens = (tokens + 3.0 * now.since(last).as_secs_f64()).min(10.0);
        let outcome = if tokens >= 1.0 { Outcome::Clean } else { Outcome::Pushback(Signal::TooManyRequests) };
        (tokens, last) = (if tokens >= 1.0 { tokens - 1.0 } else { tokens }, now);
        now = now + Duration::from_millis(20);
        origin.report(now, &rules, &mut ticket, &Report { outcome, ..Report::default() });
        origin.release(now, &rules, ticket);
    }
    let mut origin: Origin = serde_json::from_str(&serde_json::to_string(&origin).unwrap()).unwrap();
    origin.restarted(now, &rules);
    let knee = origin.summary(now, &rules).knee.unwrap().get();
    assert!((2.5..3.4).contains(&knee), "{knee}");
}
