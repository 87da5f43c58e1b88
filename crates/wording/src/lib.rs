//! The sentences in which logs and reports tell people about pacing. `pace` itself returns only values.

use std::time::Duration;

use pace::{EventKind, LimitDetail, Note, Phase, Reason, Signal, Trigger};

/// A line in a log or in an origin's history.
pub fn event(kind: &EventKind) -> String {
    match *kind {
        EventKind::ProbeStarted { trigger } => probe_started(trigger).into(),
        EventKind::StageStarted { phase, rate } => format!("{} at {rate}", activity(phase)),
        EventKind::KneeFound { knee, lower_bound: false, rate } => format!("knee found at {knee}; cruising at {rate}"),
        EventKind::KneeFound { knee, lower_bound: true, rate } => {
            format!("no pushback up to {knee}, so the knee is at least that; cruising at {rate}")
        }
        EventKind::NoKnee => "the probe ended without a clean stage, so it gives no knee".into(),
        EventKind::Pushback { signal: seen } => format!("the site pushed back with {}", signal(seen)),
        EventKind::Cut { signal: seen, from, to } => format!("cut from {from} to {to} after {}", signal(seen)),
        EventKind::Held { span, asked: true } => format!("holding for {}, as the site asked", duration(span)),
        EventKind::Held { span, asked: false } => format!("holding for {}; the site named no time", duration(span)),
        EventKind::Recovered { rate } => format!("back at the full {rate}"),
        EventKind::OutageOver { lasted } => {
            format!("the site is back after {}; that was an outage, not a limit", duration(lasted))
        }
        EventKind::SlowAnyway { baseline } => {
            format!("answers take {} whatever the rate, so the cut is taken back", duration(baseline))
        }
        EventKind::ConcurrencyLowered { to } => {
            format!("the site refuses only overlapping requests; keeping to {to} at a time")
        }
        EventKind::NoiseSuspected => "refusals seem to come at any rate; lone ones now hold but do not cut".into(),
        EventKind::Retracted => "those replies did not depend on the rate, so their cuts are taken back".into(),
        EventKind::UrlAlwaysRefused => "one URL is refused while others pass; it no longer slows the rest".into(),
        EventKind::QuotaSpent { resets_in } => {
            format!("the site's quota is spent; it resets in {}", duration(resets_in))
        }
        EventKind::PoolWidened { exits } => format!("now using up to {exits} exits"),
        EventKind::LimitShared => "the site counts all exits together; pacing and holding them as one".into(),
        EventKind::LimitNotShared => "no sign of one limit for all exits any more; pacing each by itself".into(),
        EventKind::RouteLimited { is_on_trial: true } => {
            "only this route has been refused; pacing it by itself, and measuring the rest again".into()
        }
        EventKind::RouteLimited { is_on_trial: false } => {
            "has a limit of its own, which no longer slows the rest".into()
        }
        EventKind::RouteNotLimited => "no sign of a limit of its own; pacing it with the rest".into(),
        EventKind::AssetsCounted => "the site refused one of a page's assets; pacing them with the pages".into(),
        EventKind::CarriedOver => {
            "the exit's name or password has changed; what the site asked of it still applies".into()
        }
        EventKind::Paused => "paused".into(),
        EventKind::Resumed => "resumed".into(),
        EventKind::Forgotten => "forgot what was learned".into(),
        EventKind::Imported => "imported what was measured elsewhere".into(),
    }
}

/// Why a bucket has the rate that it has.
pub fn reason(reason: &Reason) -> String {
    match *reason {
        Reason::Observing => "only observing".into(),
        Reason::HeldAsAsked => "held, as the site asked".into(),
        Reason::BackingOff(seen) => format!("backing off after {}", signal(seen)),
        Reason::OuterLimit(detail) => limit(&detail),
        Reason::Searching(phase) => format!("looking for the knee: {}", activity(phase)),
        Reason::AtAnnouncedLimit => "at the limit that the site announced".into(),
        Reason::Recovering => "recovering from pushback".into(),
        Reason::Unlimited => "no rate is set".into(),
        Reason::FixedRate => "the configured rate".into(),
        Reason::StartRate => "start_rate, until there is a knee".into(),
        Reason::MaxRate => "max_rate".into(),
        Reason::UnderLowerBound { margin } => {
            format!("{}% of the highest rate tried, which drew no pushback", (margin * 100.0).round())
        }
        Reason::UnderKnee { margin } => format!("{}% of the knee", (margin * 100.0).round()),
        Reason::Shared => "paced together with the other exits".into(),
    }
}

/// Where a limit comes from.
pub fn limit(detail: &LimitDetail) -> String {
    match *detail {
        LimitDetail::Knee { knee, lower_bound, margin } => {
            let at_least = if lower_bound { "at least " } else { "" };
            format!("{:.0}% of a knee of {at_least}{knee}", margin * 100.0)
        }
        LimitDetail::FixedRate => "the configured rate, per exit".into(),
        LimitDetail::MaxRate => "max_rate, per exit".into(),
        LimitDetail::MaxTotalRate => "max_total_rate".into(),
        LimitDetail::Robots => "the limit in robots.txt".into(),
        LimitDetail::Quota { limit, scope } => format!("the site's quota of {limit}{}", whose(scope)),
        LimitDetail::CountedQuota { limit, remaining, resets_in, scope } => {
            format!("the site's quota{}: {remaining} of {limit} left, resets in {}", whose(scope), duration(resets_in))
        }
        LimitDetail::Path => "for matching paths only".into(),
        LimitDetail::Route(limit) => route_limit(&limit),
    }
}

fn route_limit(limit: &pace::RouteLimit) -> String {
    let mut text = match limit.knee {
        Some(knee) => format!("for {}, under its own knee of {knee}", limit.route),
        None => format!("for {}, whose own knee is being measured", limit.route),
    };
    if !limit.held_for.is_zero() {
        text += &format!(", and on hold for {}", duration(limit.held_for));
    }
    text += &match limit.refusals {
        0 | 1 => "; the site's knee rested on its refusals alone".to_owned(),
        refusals => format!("; {refusals} refusals in a row fell on it"),
    };
    if let Some((before, after)) = limit.gain {
        text += &format!(", and at its own pace the site's knee rose from {before} to {after}");
    } else if limit.is_on_trial {
        text += ", and the rest is being measured again";
    }
    text
}

/// An event's text, after its route if it has one.
pub fn routed_event(routed: &pace::Event) -> String {
    match routed.route {
        Some(route) => format!("{route}: {}", event(&routed.kind)),
        None => event(&routed.kind),
    }
}

/// Such as ` for GET /search/*, one key`. Empty for a quota that counts every request.
fn whose(scope: pace::QuotaScope) -> String {
    let keys = match scope.keys {
        0 => None,
        1 => Some("one key".to_owned()),
        _ => Some("several keys".to_owned()),
    };
    let parts = [scope.route.map(|route| route.to_string()), keys, scope.per_exit.then(|| "each exit".to_owned())];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    if parts.is_empty() { String::new() } else { format!(" for {}", parts.join(", ")) }
}

/// One or two whole sentences.
pub fn note(note: &Note) -> String {
    match *note {
        Note::NeverAnswered => "The site has refused every request so far, so the rate is not the cause. \
             If it answers without curtsy, it may dislike the TLS handshake: try intercept = false."
            .into(),
        Note::UrlsAlwaysRefused { count: 1 } => {
            "One URL is always refused while others pass. It does not lower the rate.".into()
        }
        Note::UrlsAlwaysRefused { count } => {
            format!("{count} URLs are always refused while others pass. They do not lower the rate.")
        }
        Note::ConcurrencyLowered { to } => {
            format!("The site refuses requests only when they overlap, so at most {to} are sent at a time.")
        }
        Note::AssetsQuick { rate } => {
            format!("A browser's assets do not wait for this rate. Only max_rate spaces them, at {rate}.")
        }
        Note::AssetsCounted => "The site has refused a browser's assets, so they are paced with the pages.".into(),
        Note::RandomRefusals => {
            "The site refuses a few requests at any rate. A lone refusal holds briefly and does not cut.".into()
        }
        Note::KneeIsAHint { knee } => {
            format!("An earlier knee of {knee} is too old, or from another address. It is being measured again.")
        }
        Note::Failing => {
            "The site is failing. If that lasts, it counts as an outage and leaves the knee as it was.".into()
        }
        Note::PoolWidening { exits } => {
            format!("Up to {exits} exits are in use. Their number doubles while they stay busy and are accepted.")
        }
    }
}

/// What was seen, to follow "after" or "with" in a sentence.
pub fn signal(signal: Signal) -> &'static str {
    match signal {
        Signal::TooManyRequests => "\"too many requests\"",
        Signal::RetryAfter => "a refusal and a Retry-After",
        Signal::QuotaSpent => "a spent quota",
        Signal::BlockPage => "a block page",
        Signal::Challenge => "a bot challenge",
        Signal::Forbidden => "a 403",
        Signal::CreditSpent => "spent credit",
        Signal::ServerError => "server errors",
        Signal::Timeout => "repeated timeouts",
        Signal::Reset => "repeated connection resets",
        Signal::ConnectionRefused => "a run of refused connections",
        Signal::Latency => "slower answers",
        Signal::Feedback => "a block that the scraper reported",
    }
}

fn probe_started(trigger: Trigger) -> &'static str {
    match trigger {
        Trigger::First => "looking for the knee",
        Trigger::Schedule => "measuring the knee again, as scheduled",
        Trigger::Failures => "measuring the knee again: the site pushed back at a rate that used to be safe",
        Trigger::Manual => "measuring the knee, as asked",
    }
}

fn activity(phase: Phase) -> &'static str {
    match phase {
        Phase::Climb => "climbing",
        Phase::Rest => "resting",
        Phase::Confirm => "confirming",
        Phase::Creep => "creeping up",
        Phase::Cruise => "cruising",
    }
}

/// In no more detail than a reader wants.
fn duration(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        1..10 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ 10..3600 => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
        seconds => humantime::format_duration(Duration::from_secs(seconds / 60 * 60)).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use pace::Rate;

    use super::*;

    #[test]
    fn a_longer_duration_has_less_detail() {
        let spans = [0.25, 1.26, 61.9, 3725.0].map(Duration::from_secs_f64);
        assert_eq!(spans.map(duration), ["250ms", "1.3s", "1m 1s", "1h 2m"]);
    }

    #[test]
    fn a_cut_names_both_rates_and_its_cause() {
        let [from, to] = [1.0, 0.5].map(Rate::per_second);
        let cut = EventKind::Cut { signal: Signal::Forbidden, from, to };
        assert_eq!(event(&cut), "cut from 1/s to 30/min after a 403");
    }

    #[test]
    fn a_bucket_under_an_outer_limit_gives_that_as_its_reason() {
        let scope = pace::QuotaScope::default();
        let quota = LimitDetail::CountedQuota { limit: 60, remaining: 5, resets_in: Duration::from_secs(30), scope };
        assert_eq!(reason(&Reason::OuterLimit(quota)), "the site's quota: 5 of 60 left, resets in 30s");
    }

    #[test]
    fn a_margin_is_a_whole_percentage() {
        assert_eq!(reason(&Reason::UnderKnee { margin: 0.57 }), "57% of the knee");
        let knee = LimitDetail::Knee { knee: Rate::per_second(10.0), lower_bound: true, margin: 0.57 };
        assert_eq!(limit(&knee), "57% of a knee of at least 10/s");
    }
}
