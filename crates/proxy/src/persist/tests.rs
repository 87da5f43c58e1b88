use parking_lot::Mutex;

use super::*;

/// A number. If it has a gate, its next serialisation reads the number and then waits there.
#[derive(Default)]
struct Counter {
    value: Mutex<u32>,
    gate: Mutex<Option<(oneshot::Sender<()>, mpsc::Receiver<()>)>>,
}

impl Persistent for Counter {
    fn to_json(&self, _: ClockOffset) -> serde_json::Result<String> {
        let (value, gate) = (*self.value.lock(), self.gate.lock().take());
        if let Some((arrived, opened)) = gate {
            drop(arrived);
            let _ = opened.recv();
        }
        Ok(value.to_string())
    }
}

/// Leaves a batch stuck on the counter, until the result is dropped.
async fn stall_a_batch(store: &Store, name: &str, counter: &Arc<Counter>) -> mpsc::Sender<()> {
    let ((arrived, has_arrived), (gate, opened)) = (oneshot::channel(), mpsc::channel());
    *counter.gate.lock() = Some((arrived, opened));
    store.save_soon(Kind::Budget, name.into(), counter.clone());
    let _ = has_arrived.await;
    gate
}

async fn save_now(store: &Store, name: &str, counter: Arc<Counter>, value: u32) {
    *counter.value.lock() = value;
    let saved = store.save_now(vec![((Kind::Budget, name.into()), counter)]);
    tokio::time::timeout(Duration::from_secs(40), saved).await.unwrap();
}

#[tokio::test]
async fn an_urgent_save_passes_a_slow_batch_whose_older_copy_then_undoes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (store, counter) = (Store::open(folder.path()).unwrap(), Arc::<Counter>::default());
    let suspension = store.suspend_writes().await;
    store.delete(Kind::Budget, "reopened".into());
    let (gate, ()) = tokio::join!(biased; stall_a_batch(&store, "spent", &counter), async { drop(suspension) });
    save_now(&store, "spent", counter, 7).await;
    save_now(&store, "reopened", Arc::default(), 1).await;
    let stored = || ["spent", "reopened"].map(|name| store.get::<u32>(Kind::Budget, name));
    assert_eq!(stored(), [Some(7), Some(1)]);

    drop(gate);
    store.flush().await;
    assert_eq!(stored(), [Some(7), Some(1)]);
}

#[test]
fn a_lookup_is_answered_while_slow_work_has_every_blocking_thread() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(1).build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(Store::open(folder.path()).unwrap());
    let (_gate, opened) = mpsc::channel::<()>();
    runtime.spawn_blocking(move || opened.recv());
    runtime.block_on(async {
        save_now(&store, "spent", Arc::default(), 3).await;
        let reader = store.clone();
        let lookup = store.look_up(move || reader.get::<u32>(Kind::Budget, "spent"));
        assert_eq!(tokio::time::timeout(Duration::from_secs(40), lookup).await.unwrap().unwrap(), Some(3));
    });
}

#[tokio::test]
async fn a_lookup_whose_thread_dies_is_an_error_and_not_an_absence() {
    let store = Store::read_only(tempfile::tempdir().unwrap().path()).unwrap();
    let error = store.look_up::<()>(|| panic!("on purpose")).await.unwrap_err();
    assert!(error.to_string().ends_with("has died"), "{error}");
    assert_eq!(store.look_up(|| 1).await.unwrap(), 1);
}

#[test]
fn pruning_keeps_the_newest_of_what_is_fresh() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    for age in 1..=200 {
        let change = store::Change { kind: Kind::Robots, name: age.to_string(), body: Some("0".into()) };
        assert!(store.database.write(&[change], store.clocks.stamp() - age * 1000));
    }
    store.prune(Kind::Robots, Duration::from_secs(100_500), 1000);
    assert_eq!(store.all::<u32>(Kind::Robots).len(), 100);
    store.prune(Kind::Robots, Duration::from_secs(100_500), 2);
    let names: Vec<_> = store.all::<u32>(Kind::Robots).into_iter().map(|(name, _)| name).collect();
    assert!(names == ["1", "2"] || names == ["1", "2", "3"], "{names:?}");
}
