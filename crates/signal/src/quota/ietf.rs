//! `RateLimit` and `RateLimit-Policy`, in each draft's form. Real ones are often not valid structured fields.

use pace::{Moment, Quota};

use super::{Field, MAX_ITEMS, Part, count, limit, reset, window};
use crate::list::{Item, split};
use crate::time;

/// Adds to `quotas`, and gives those already there their window where a policy has the same limit.
pub fn read(fields: &[Field], now: Moment, quotas: &mut Vec<Quota>) {
    let (states, policies) = (items(fields, Part::Whole), items(fields, Part::Policy));

    // Draft 7 spreads one quota over the list: `limit=100, remaining=50, reset=5`.
    let spread = |key| states.iter().filter(|item| item.names.is_empty()).filter_map(move |item| item.get(key));
    if !spread("limit").any(is_unknown) {
        quotas.push(Quota {
            limit: spread("limit").filter_map(limit).min(),
            remaining: spread("remaining").filter_map(count).min(),
            reset: spread("reset").filter_map(|text| reset(text, now)).max(),
            window: None,
        });
    }

    for state in &states {
        let policy = policies.iter().find(|policy| policy.shares_a_name_with(state));
        if policy.is_none_or(Item::is_a_rate) {
            quotas.push(Quota {
                remaining: state.get("r").or(state.get("a")).and_then(count),
                reset: state.get("t").or(state.get("w")).and_then(|text| reset(text, now)),
                ..policy.map(Item::policy).unwrap_or_default()
            });
        }
    }

    let stateless = policies.iter().filter(|policy| !states.iter().any(|state| policy.shares_a_name_with(state)));
    for policy in stateless.filter(|policy| policy.is_a_rate()).map(Item::policy) {
        match quotas.iter_mut().find(|quota| quota.limit == policy.limit && quota.window.is_none()) {
            Some(quota) if policy.limit.is_some() => quota.window = policy.window,
            _ => quotas.push(policy),
        }
    }
}

impl<'a> Item<'a> {
    fn shares_a_name_with(&self, other: &Self) -> bool {
        self.names.iter().any(|name| other.names.contains(name))
    }

    /// Before draft 8 a policy had its limit where the name now stands.
    fn size(&self) -> Option<&'a str> {
        self.get("q").or(self.names.first().copied())
    }

    fn is_a_rate(&self) -> bool {
        self.get("qu").is_none_or(|unit| matches!(unit, "request" | "requests")) && !self.size().is_some_and(is_unknown)
    }

    fn policy(&self) -> Quota {
        Quota { limit: self.size().and_then(limit), window: self.get("w").and_then(window), ..Quota::default() }
    }
}

fn items<'a>(fields: &[Field<'a>], part: Part) -> Vec<Item<'a>> {
    let lines = fields.iter().filter(|field| field.name.part == part && field.name.counts_requests);
    lines.flat_map(|field| split(field.value, ',')).take(MAX_ITEMS).map(Item::parse).collect()
}

fn is_unknown(limit: &str) -> bool {
    time::number(limit).is_some_and(|limit| limit < 0.0)
}
