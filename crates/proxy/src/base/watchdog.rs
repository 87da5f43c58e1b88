//! Notices when a task or a thread that the process depends on dies.

use std::sync::{Arc, OnceLock};

/// Clones share one record. A panic on a client's connection ends only that connection, and is not watched for.
#[derive(Clone, Default)]
pub struct Watchdog {
    first_death: Arc<OnceLock<&'static str>>,
}

/// Reports a death if a panic drops it.
pub struct Watch<'a> {
    watchdog: &'a Watchdog,
    job: &'static str,
}

impl Watchdog {
    /// `job` completes the sentence "the task that ...".
    pub fn watch(&self, job: &'static str) -> Watch<'_> {
        Watch { watchdog: self, job }
    }

    pub fn spawn(&self, job: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let watchdog = self.clone();
        tokio::spawn(async move {
            let _watch = watchdog.watch(job);
            task.await;
        });
    }

    pub fn spawn_thread(
        &self,
        name: &str,
        job: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<()> {
        let watchdog = self.clone();
        let watched = move || {
            let _watch = watchdog.watch(job);
            work();
        };
        std::thread::Builder::new().name(name.into()).spawn(watched).map(drop)
    }

    /// Why the process needs a restart, if it does.
    pub fn fault(&self) -> Option<String> {
        self.first_death.get().map(|job| format!("the task that {job} has died; restart curtsy"))
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.watchdog.first_death.set(self.job);
            tracing::error!("The task that {} has died, which is a bug. curtsy is unready until a restart.", self.job);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_task_that_ends_or_is_cancelled_has_not_died() {
        let watchdog = Watchdog::default();
        let waiting = async {
            let _watch = watchdog.watch("waits");
            std::future::pending::<()>().await;
        };
        watchdog.spawn("ends", async {});
        assert!(tokio::time::timeout(Duration::from_millis(1), waiting).await.is_err());
        assert_eq!(watchdog.fault(), None);
    }

    #[test]
    fn a_thread_that_panics_is_named() {
        let (watchdog, (alive, ended)) = (Watchdog::default(), std::sync::mpsc::channel::<()>());
        let work = move || {
            let _alive = alive;
            panic!("on purpose");
        };
        watchdog.spawn_thread("test", "counts", work).unwrap();
        assert!(ended.recv().is_err());
        while Arc::strong_count(&watchdog.first_death) > 1 {
            std::thread::yield_now();
        }
        assert_eq!(watchdog.fault().unwrap(), "the task that counts has died; restart curtsy");
    }
}
