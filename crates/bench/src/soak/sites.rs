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

/// Has calm sites refuse just when a fault needs a hold to act on.
#[derive(Clone, Default)]
pub struct Cue(Arc<Mutex<Option<Scene>>>);

#[derive(Clone, Copy, PartialEq)]
pub enum Scene {
    /// The budgeted site refuses one request late, so that others are admitted before the hold begins.
    LateRefusal,
    /// The grouped sites refuse every request.
    Refusals,
}

pub const COUNT: u32 = 12;
/// The site with a budget of requests, each of which therefore waits for the disk.
pub const BUDGETED: u32 = 8;
/// Each has a group of its own that comes and goes.
pub const GROUPED: [u32; 3] = [9, 10, 11];
const CUED_HOLD: Duration = Duration::from_secs(4);
/// The site whose pages are HTML, and so pass through the checks for block pages.
const HTML: u32 = 0;
const PIECES: usize = 5;
const BETWEEN_PIECES: Duration = Duration::from_millis(120);

impl Cue {
    pub fn set(&self, scene: Option<Scene>) {
        *self.0.lock() = scene;
    }

    pub fn is_set(&self) -> bool {
        self.0.lock().is_some()
    }

    fn act_of(&self, site: u32) -> Option<Act> {
        let mut scene = self.0.lock();
        match (*scene)? {
            Scene::LateRefusal if site == BUDGETED => {
                *scene = None;
                Some(Act::RefuseLate { silence: Duration::from_secs(1), hold: CUED_HOLD })
            }
            Scene::Refusals if GROUPED.contains(&site) => {
                Some(Act::Refuse { status: 429, retry_after: Some(CUED_HOLD) })
            }
            _ => None,
        }
    }
}

pub fn start(authority: &Authority, recorder: Recorder, cue: Cue, dice: Rng) -> Result<Server> {
    let dice = Arc::new(Mutex::new(dice));
    Server::with_tls(Some((authority, COUNT)), move |request, exit| {
        let (recorder, cue, dice) = (recorder.clone(), cue.clone(), dice.lock().fork());
        async move { answer(request, exit, recorder, cue, dice).await.map_err(io::Error::other) }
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
async fn answer(
    request: Request<Incoming>,
    exit: IpAddr,
    recorder: Recorder,
    cue: Cue,
    mut dice: Rng,
) -> Result<Reply> {
    let numbers: Vec<usize> = request.uri().path().split('/').filter_map(|part| part.parse().ok()).collect();
    let [call, upload_length, length] = numbers[..] else {
        return Ok(reply(StatusCode::NOT_FOUND, &[], Bytes::new()));
    };
    let named = request.uri().host().or_else(|| request.headers().get(HOST)?.to_str().ok()?.split(':').next());
    let named: IpAddr = named.context("no host")?.parse()?;
    let site = (0..COUNT).find(|site| host(*site) == named).context("no such site")?;
    let upload = request.into_body().collect().await?.to_bytes();
    let is_upload_true = upload == content::of(call).slice(..upload_length);

    let act = cue.act_of(site).unwrap_or_else(|| choose(site, &mut dice));
    let length = match act {
        _ if act.is_refusal() => 100,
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
        Act::RefuseLate { silence, .. } => sleep(silence).await,
        _ => {}
    }
    if let Some(hold) = act.retry_after() {
        head = head.header(RETRY_AFTER, hold.as_secs());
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
