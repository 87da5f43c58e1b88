//! Where work goes that takes long enough to stall a thread that carries requests.

/// Runs `work` to its end on a thread of tokio's blocking pool. A panic in it goes on in the caller.
pub async fn run_slow<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels it, and that drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
