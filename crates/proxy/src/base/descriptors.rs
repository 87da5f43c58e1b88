//! Running out of file descriptors, which is the fault of no site and no exit.
//!
//! A few are held in reserve, so that the admin port can accept when there are no others. The traffic refills the
//! reserve before it takes any for itself.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};

use super::local_reply::LocalReply;
use super::outcome::RequestOutcome;

static RESERVE: Mutex<Vec<File>> = Mutex::new(Vec::new());
/// How many the reserve lacks. It changes only under that lock.
static MISSING: AtomicUsize = AtomicUsize::new(RESERVED);

/// Waits out errors.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    until_accepted(|cx| {
        refill_reserve()?;
        listener.poll_accept(cx)
    })
    .await
}

/// Like [`accept`], but it draws on the reserve if it must. Close the connection soon if [`is_reserve_in_use`].
pub async fn accept_with_reserve(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    until_accepted(|cx| {
        let _ = refill_reserve();
        let mut reserve = RESERVE.lock();
        match listener.poll_accept(cx) {
            Poll::Ready(Err(error)) if note_shortage(&error) && !reserve.is_empty() => {
                MISSING.fetch_add(1, Relaxed);
                reserve.pop();
                listener.poll_accept(cx)
            }
            result => result,
        }
    })
    .await
}

pub fn is_reserve_in_use() -> bool {
    MISSING.load(Relaxed) > 0
}

/// Call before opening a socket for the traffic. It fails only for lack of descriptors.
pub fn refill_reserve() -> io::Result<()> {
    if !is_reserve_in_use() {
        return Ok(());
    }
    let mut reserve = RESERVE.lock();
    while is_reserve_in_use() {
        match File::open("/dev/null") {
            Err(error) if note_shortage(&error) => return Err(error),
            // Where the file is missing, there is no reserve.
            opened => reserve.extend(opened),
        }
        MISSING.fetch_sub(1, Relaxed);
    }
    Ok(())
}

async fn until_accepted<T>(mut accept: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>) -> T {
    loop {
        match poll_fn(&mut accept).await {
            Ok(accepted) => return accepted,
            Err(error) if note_shortage(&error) => {}
            Err(error) => tracing::debug!("Cannot accept a connection: {error}"),
        }
        // The same connection would fail again at once.
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// Whether the error is a lack of descriptors. If so the log says it, at most once an hour.
pub fn note_shortage(error: &io::Error) -> bool {
    static LAST_LOGGED: Mutex<Option<Instant>> = Mutex::new(None);
    let (cause, fix) = match Errno::from_io_error(error) {
        Some(Errno::MFILE) => {
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            (format!("curtsy has reached its limit of {limit} open files"), "`ulimit -Hn`")
        }
        Some(Errno::NFILE) => ("The machine has reached its limit on open files".to_owned(), "`fs.file-max`"),
        _ => return false,
    };
    let mut last_logged = LAST_LOGGED.lock();
    if last_logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
        *last_logged = Some(Instant::now());
        tracing::warn!("{cause}. New clients wait, and requests that need a new connection fail; raise {fix}.");
    }
    true
}

/// The reply to a request whose connection failed with `error`, if that is a lack of descriptors.
pub fn shortage_reply(error: &io::Error) -> Option<LocalReply> {
    let sentence = "curtsy is out of open files and did not send this; ask again, or raise `ulimit -Hn`.";
    note_shortage(error).then(|| limit_reached(sentence.to_owned()))
}

pub fn limit_reached(sentence: String) -> LocalReply {
    LocalReply::new(RequestOutcome::QueueFull, sentence)
        .error_type("connection_limit_reached")
        .retry_after(Duration::from_secs(1))
}

const RESERVED: usize = 4;
const RETRY_AFTER: Duration = Duration::from_millis(50);
const LOG_EVERY: Duration = Duration::from_secs(3600);
