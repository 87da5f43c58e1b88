//! Sites that misbehave, each in its own way.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::content;
use super::record::{Act, Recorder, Visit};
use crate::rig::{Authority, Reply, Server, host, reply};

pub const COUNT: u32 = 8;
/// The site whose pages are HTML, and so pass through the checks for block pages.
const HTML: u32 = 0;
const PIECES: usize = 5;
const BETWEEN_PIECES: Duration = Duration::from_millis(120);

pub fn start(authority: &Authority, recorder: Recorder, dice: Rng) -> Result<Server> {
    let dice = Arc::new(Mutex::new(dice));
    Server::with_tls(Some((authority, COUNT)), move |request, exit| {
        let (recorder, dice) = (recorder.clone(), dice.lock().fork());
        async move { answer(request, exit, recorder, dice).await.map_err(io::Error::other) }
    })
}

fn choose(site: u32, dice: &mut Rng) -> Act {
    let refuse = |status, seconds| Act::Refuse { status, retry_after: Some(Duration::from_secs(seconds)) };
    let acts = [
        refuse(429, dice.u64(1..=6)),
        refuse(503, dice.u64(1..=3)),
        Act::Refuse { status: 429, retry_after: None },
        Act::Reset(Duration::ZERO),
        Act::Reset(Duration::from_millis(dice.u64(..1500))),
        Act::ResetInBody,
        Act::Stall,
        Act::StallInBody,
        Act::Trickle,
    ];
    let (habits, percent) = match site {
        1 | 2 => (&acts[..2], 15),
        3 => (&acts[2..3], 8),
        4 => (&acts[3..6], 15),
        5 => (&acts[6..], 20),
        6 | 7 => (&acts[..], 25),
        _ => (&acts[8..], 5),
    };
    if dice.u8(..100) < percent { habits[dice.usize(..habits.len())] } else { Act::Serve }
}

/// Paths are `/CALL/LENGTH OF THE UPLOAD/LENGTH OF THE REPLY`.
async fn answer(request: Request<Incoming>, exit: IpAddr, recorder: Recorder, mut dice: Rng) -> Result<Reply> {
    let numbers: Vec<usize> = request.uri().path().split('/').filter_map(|part| part.parse().ok()).collect();
    let [call, upload_length, length] = numbers[..] else {
        return Ok(reply(StatusCode::NOT_FOUND, &[], Bytes::new()));
    };
    let named = request.uri().host().or_else(|| request.headers().get(HOST)?.to_str().ok()?.split(':').next());
    let named: IpAddr = named.context("no host")?.parse()?;
    let site = (0..COUNT).find(|site| host(*site) == named).context("no such site")?;
    let upload = request.into_body().collect().await?.to_bytes();
    let is_upload_true = upload == content::of(call).slice(..upload_length);

    let act = choose(site, &mut dice);
    let length = match act {
        Act::Refuse { .. } => 100,
        _ if site == HTML => dice.usize(20_000..24_000),
        _ => length,
    };
    let number = {
        let mut record = recorder.lock();
        record.visits.push(Visit { call, site, exit, at: recorder.now(), is_upload_true, act, length });
        record.visits.len() - 1
    };
    let kind = if site == HTML { "text/html" } else { "application/octet-stream" };
    let mut head = Response::builder().status(act.status()).header("reply", number).header(CONTENT_TYPE, kind);
    match act {
        Act::Stall => std::future::pending().await,
        Act::Reset(silence) => {
            sleep(silence).await;
            anyhow::bail!("reset");
        }
        Act::Refuse { retry_after: Some(hold), .. } => head = head.header(RETRY_AFTER, hold.as_secs()),
        _ => {}
    }
    if dice.bool() {
        head = head.header(CONTENT_LENGTH, length);
    }
    let pieces = stream::iter(0..PIECES).then(move |index| piece(content::of(number).slice(..length), index, act));
    Ok(head.body(StreamBody::new(pieces).boxed_unsync())?)
}

async fn piece(body: Bytes, index: usize, act: Act) -> io::Result<Frame<Bytes>> {
    match (act, index) {
        (Act::Trickle, _) => sleep(BETWEEN_PIECES).await,
        (Act::StallInBody, 2) => std::future::pending().await,
        (Act::ResetInBody, 2) => {
            sleep(BETWEEN_PIECES).await;
            return Err(io::Error::other("reset"));
        }
        _ => {}
    }
    Ok(Frame::data(body.slice(body.len() * index / PIECES..body.len() * (index + 1) / PIECES)))
}
