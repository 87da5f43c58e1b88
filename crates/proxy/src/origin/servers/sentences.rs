//! What has been found about a server, in words.

use pace::{EventKind, Experiment, Finding, Server};

use crate::base::local_reply::spoken;

/// The kind and the text of an event. `None` if the finding makes none.
pub fn event(finding: &Finding) -> Option<(&'static str, String)> {
    let not_shared = EventKind::LimitNotShared.name();
    Some(match finding {
        Finding::KneeOutdated => return None,
        Finding::RefusedTogether { hosts } => (
            TEST,
            format!("{hosts} hosts were refused together; they take turns while curtsy tests for a shared limit"),
        ),
        Finding::TrialStarted(trial) => (TEST, trying(trial)),
        Finding::Shared(trial) => {
            (EventKind::LimitShared.name(), format!("the hosts share one limit: {}", passed(trial)))
        }
        Finding::OwnLimit(trial) => {
            (not_shared, format!("{} was refused alone at {}, so it has a limit of its own", trial.host, trial.rate))
        }
        Finding::SingledOut(host) => {
            (not_shared, format!("{host} was refused while the others were served, so it has a limit of its own"))
        }
        Finding::Dissolved => (not_shared, "no shared limit was shown; each host is paced by itself again".to_owned()),
    })
}

pub fn evidence(server: &Server) -> String {
    match (server.proof(), server.trial()) {
        (Some(proof), _) => format!("They were refused together, and {}.", passed(proof)),
        (None, Some(trial)) => format!("They were refused together. Now {}.", trying(trial)),
        (None, None) => "They were refused together. Once their knee is known, one of them will run alone.".to_owned(),
    }
}

fn trying(trial: &Experiment) -> String {
    let Experiment { host, refused_at_rate, rate, .. } = trial;
    format!("{host}, which was refused at {refused_at_rate} in company, runs at {rate} while the others make room")
}

fn passed(trial: &Experiment) -> String {
    let (Experiment { host, refused_at_rate, rate, .. }, span) = (trial, spoken(trial.span()));
    format!(
        "{host}, which was refused at {refused_at_rate} in company, was served at {rate} for {span} while the others made room"
    )
}

const TEST: &str = "server-test";
