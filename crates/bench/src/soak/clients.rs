//! Scrapers, some of which hang up or stop reading.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use http::header::CONNECTION;
use http::{Method, Request};
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use super::record::{Answer, Call, End, Recorder};
use super::{IDLE_TIMEOUT, content};
use crate::rig::{Connection, Protocol, Trust};

pub struct Client {
    pub proxy: SocketAddr,
    pub site: (u32, SocketAddr),
    pub protocol: Protocol,
    pub trust: Trust,
    pub recorder: Recorder,
}

/// What a client means to do with one request.
struct Plan {
    method: Method,
    upload: usize,
    download: usize,
    hangs_up_after: Option<Duration>,
    stops_reading_for: Option<Duration>,
}

/// Well over `max_wait` and the timeouts of a last attempt together.
const PATIENCE: Duration = Duration::from_secs(40);
const STREAMS: usize = 3;

impl Client {
    pub async fn run(self, mut dice: Rng, is_over: Arc<AtomicBool>) {
        let (mut kept, mut used) = (None, Duration::ZERO);
        while !is_over.load(Relaxed) {
            sleep(Duration::from_millis(dice.u64(100..700))).await;
            let mut connection = match kept.take() {
                Some(connection) if dice.u8(..20) > 0 => connection,
                _ => {
                    used = self.recorder.now();
                    let Some(connection) = self.connect().await else { continue };
                    connection
                }
            };
            let mut streams: Vec<_> = (1..STREAMS).filter_map(|_| connection.share()).collect();
            let calls =
                streams.iter_mut().chain([&mut connection]).map(|each| self.call(each, Plan::new(&mut dice), used));
            let start = self.recorder.now();
            kept = join_all(calls).await.into_iter().all(|is_reusable| is_reusable).then_some(connection);
            used = start;
        }
    }

    async fn connect(&self) -> Option<Connection> {
        let start = self.recorder.now();
        let end =
            match timeout(PATIENCE, Connection::through(self.proxy, self.site.1, self.protocol, &self.trust)).await {
                Ok(Ok(connection)) => return Some(connection),
                Ok(Err(error)) => End::Broken(format!("{error:#}")),
                Err(_) => End::NeverEnded,
            };
        let call =
            Call { end, connection_used: start, span: start..self.recorder.now(), ..self.blank_call(Method::CONNECT) };
        self.recorder.lock().calls.push(call);
        None
    }

    /// Returns whether the connection can be used again.
    async fn call(&self, connection: &mut Connection, plan: Plan, connection_used: Duration) -> bool {
        let mut call = Call { connection_used, ..self.blank_call(plan.method.clone()) };
        let number = {
            let mut record = self.recorder.lock();
            record.calls.push(call.clone());
            record.calls.len() - 1
        };
        let fetch = self.fetch(connection, number, &plan, &mut call.answer);
        let result = timeout(plan.hangs_up_after.unwrap_or(PATIENCE), fetch).await;
        let is_reusable = matches!(result, Ok(Ok(true))) && plan.stops_reading_for.is_none();
        call.end = match result {
            Ok(Ok(_)) => End::Complete,
            Ok(Err(_)) if plan.stops_reading_for.is_some() && call.answer.is_some() => End::Dropped,
            Ok(Err(error)) => End::Broken(format!("{error:#}")),
            Err(_) if plan.hangs_up_after.is_some() => End::HungUp,
            Err(_) => End::NeverEnded,
        };
        call.span.end = self.recorder.now();
        self.recorder.lock().calls[number] = call;
        is_reusable
    }

    /// Fills in `answer` as it goes, and returns whether the proxy keeps the connection open.
    async fn fetch(
        &self,
        connection: &mut Connection,
        number: usize,
        plan: &Plan,
        answer: &mut Option<Answer>,
    ) -> Result<bool> {
        let url = format!("{}://{}/{number}/{}/{}", self.protocol.scheme(), self.site.1, plan.upload, plan.download);
        let request =
            Request::builder().method(&plan.method).uri(url).body(content::of(number).slice(..plan.upload))?;
        let (head, mut body) = connection.send(request).await?.into_parts();
        let field = |name: &str| head.headers.get(name)?.to_str().ok();
        let answer = answer.insert(Answer {
            status: head.status.as_u16(),
            outcome: field("curtsy-outcome").unwrap_or_default().to_owned(),
            reply: field("reply").and_then(|number| number.parse().ok()),
            length: 0,
            is_true: true,
        });
        if let Some(pause) = plan.stops_reading_for {
            sleep(pause).await;
        }
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            let place = answer.length..answer.length + data.len();
            answer.length = place.end;
            answer.is_true &= answer.reply.is_none_or(|reply| content::of(reply).get(place) == Some(&data));
        }
        Ok(field(CONNECTION.as_str()) != Some("close"))
    }

    fn blank_call(&self, method: Method) -> Call {
        let now = self.recorder.now();
        Call {
            site: self.site.0,
            method,
            protocol: self.protocol,
            span: now..now,
            connection_used: now,
            answer: None,
            end: End::NeverEnded,
        }
    }
}

impl Plan {
    fn new(dice: &mut Rng) -> Self {
        let method = match dice.u8(..10) {
            0 | 1 => Method::POST,
            2 => Method::PUT,
            _ => Method::GET,
        };
        let stops_reading_for = (dice.u8(..100) == 0).then(|| IDLE_TIMEOUT.mul_f64(dice.f64() * 1.5));
        Self {
            upload: if method == Method::GET { 0 } else { 1 << dice.u8(..18) },
            download: if stops_reading_for.is_some() { content::LONGEST } else { 10 << dice.u8(..14) },
            hangs_up_after: (dice.u8(..100) < 6).then(|| Duration::from_millis(1 << dice.u8(..11))),
            stops_reading_for,
            method,
        }
    }
}
