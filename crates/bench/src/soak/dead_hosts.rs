//! Scrapers that ask for names which do not resolve, all through the soak.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::judge::Finding;
use crate::rig::Connection;

pub struct DeadHosts(JoinSet<Vec<Result<(), String>>>);

/// An entry of `[[origins]]`. It still needs a direct exit, since the other exits resolve names themselves.
pub const ORIGINS: &str = "[[origins]]\nmatch = '*.dead.test'\ntimeout.connect = '1s'";
/// How the name server treats a name, and what curtsy must then say.
const KINDS: [(&str, &str); 3] = [("expired", "has no address"), ("broken", "for now"), ("mute", "for now")];
const BETWEEN_REQUESTS: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(40);

impl DeadHosts {
    pub fn start(hosts: usize, proxy: SocketAddr, is_over: &Arc<AtomicBool>) -> Self {
        Self((0..hosts).map(|number| keep_asking(number, proxy, is_over.clone())).collect())
    }

    pub async fn judge(self) -> Finding {
        let answers: Vec<_> = self.0.join_all().await.into_iter().flatten().collect();
        let (count, violations) = (answers.len(), answers.into_iter().filter_map(Result::err).collect());
        Finding::new("A dead host's error names its cause", count, format!("{count} requests"), violations)
    }
}

async fn keep_asking(number: usize, proxy: SocketAddr, is_over: Arc<AtomicBool>) -> Vec<Result<(), String>> {
    let (kind, cause) = KINDS[number % KINDS.len()];
    let (url, mut answers) = (format!("http://{kind}-{number}.dead.test/"), Vec::new());
    while !is_over.load(Relaxed) {
        sleep(BETWEEN_REQUESTS).await;
        let response = match timeout(PATIENCE, async { Connection::open(proxy).await?.get(&url).await }).await {
            Ok(Ok(response)) => response,
            // A kill breaks connections. The other clients show whether anything else does.
            Ok(Err(_)) => continue,
            Err(_) => {
                answers.push(Err(format!("{url} got no answer")));
                continue;
            }
        };
        let text = String::from_utf8_lossy(response.body());
        // On a busy machine even a name that the server denies can run into the timeout.
        let is_true = text.contains(cause) || response.status() == http::StatusCode::GATEWAY_TIMEOUT;
        // A 503 is a request that was never tried, as when its exit has just been renamed.
        if response.status() != http::StatusCode::SERVICE_UNAVAILABLE {
            answers.push(if is_true { Ok(()) } else { Err(format!("{url} got {response:?}")) });
        }
    }
    answers
}
