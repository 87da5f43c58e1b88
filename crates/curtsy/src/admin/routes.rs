//! The admin API's routes.

use std::net::SocketAddr;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use proxy::report::{Explanation, OriginQuery, ProbeReport, RunOrigins, RunReport};
use proxy::transfer::{MAX_EXPORT_BYTES, parse_export};
use proxy::{reachable, run_slow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Admin, Rejection, page};

type JsonResult<T> = Result<Json<T>, Rejection>;

const MAX_BODY_BYTES: usize = 64 << 10;

impl Admin {
    pub fn routes(&self) -> Router {
        Router::new()
            .route("/", get(async || page::response()))
            .route("/healthz", get(alive))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .route("/ca.pem", get(certificate))
            .route("/v1/status", get(status))
            .route("/v1/events", get(events))
            .route("/v1/buckets", get(buckets))
            .route("/v1/origins", get(origins))
            .route("/v1/origins/{origin}", get(explain))
            .route("/v1/origins/{origin}/pause", post(pause))
            .route("/v1/origins/{origin}/resume", post(resume))
            .route("/v1/origins/{origin}/forget", post(forget))
            .route("/v1/exits", get(|State(admin): State<Self>| report(move || admin.proxy.reports.exits())))
            .route("/v1/exits/{exit}/disable", post(|admin, exit| set_disabled(admin, exit, true)))
            .route("/v1/exits/{exit}/enable", post(|admin, exit| set_disabled(admin, exit, false)))
            .route("/v1/probes", post(start_probe))
            .route("/v1/probes/{id}", get(probe))
            .route("/v1/probes/{id}/stop", post(stop_probe))
            .route("/v1/runs/{id}", post(claim_run_port))
            .route("/v1/runs/{id}/origins", get(run_origins))
            .route("/v1/runs/{id}/end", post(end_run))
            .route("/v1/feedback", post(feedback))
            .route("/v1/export", get(export))
            .route("/v1/import", post(import).layer(DefaultBodyLimit::max(MAX_EXPORT_BYTES)))
            .route("/v1/reload", post(reload))
            .fallback(async || no_such_route())
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::map_response(as_problem))
            .with_state(self.clone())
    }
}

/// Only a restart mends a task that has died, so a liveness probe should fail too.
async fn alive(State(admin): State<Admin>) -> JsonResult<Value> {
    check_tasks(&admin)?;
    Ok(Json(json!({ "alive": true })))
}

async fn ready(State(admin): State<Admin>) -> JsonResult<Value> {
    check_tasks(&admin)?;
    if admin.proxy.is_stopping() {
        return Err(Rejection(StatusCode::SERVICE_UNAVAILABLE, "the daemon is shutting down".into()));
    }
    Ok(Json(json!({ "ready": true })))
}

fn check_tasks(admin: &Admin) -> Result<(), Rejection> {
    admin.proxy.watchdog().fault().map_or(Ok(()), |fault| Err(Rejection(StatusCode::SERVICE_UNAVAILABLE, fault)))
}

async fn status(State(admin): State<Admin>) -> Response {
    report(move || {
        let mut status = json!(admin.proxy.reports.status());
        status["command"] = json!(admin.invocation.as_deref());
        status
    })
    .await
}

async fn metrics(State(admin): State<Admin>) -> Result<impl IntoResponse, Rejection> {
    let text = run_slow(move || admin.proxy.reports.metrics()).await.map_err(internal)?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

async fn certificate(State(admin): State<Admin>) -> Result<impl IntoResponse, Rejection> {
    let (_, ca) = admin.live.ok_or_else(no_such_route)?;
    Ok(([(CONTENT_TYPE, "application/x-pem-file")], ca.pem().to_owned()))
}

#[derive(Deserialize)]
struct EventQuery {
    #[serde(default)]
    after: u64,
    run: Option<u64>,
}

async fn events(State(admin): State<Admin>, Query(query): Query<EventQuery>) -> JsonResult<Value> {
    Ok(Json(json!({ "events": admin.proxy.reports.notices_after(query.after, query.run) })))
}

#[derive(Deserialize)]
struct BucketQuery {
    origin: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

async fn buckets(State(admin): State<Admin>, Query(query): Query<BucketQuery>) -> Result<Response, Rejection> {
    let BucketQuery { origin, after, limit } = query;
    let [origin, after] = [&origin, &after].map(|text| text.as_deref().filter(|text| !text.is_empty()));
    let buckets = admin.proxy.reports.buckets(origin, after, limit).await?;
    Ok(report(|| buckets).await)
}

async fn origins(State(admin): State<Admin>, Query(query): Query<OriginQuery>) -> Response {
    admin.proxy.control.look_at_fleet(None).await;
    report(move || admin.proxy.reports.origins(&query)).await
}

async fn explain(State(admin): State<Admin>, Path(origin): Path<String>) -> JsonResult<Explanation> {
    Ok(Json(admin.proxy.reports.explain(&origin).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Forget {
    #[serde(default)]
    hold: bool,
}

async fn pause(State(admin): State<Admin>, Path(origin): Path<String>) -> JsonResult<Explanation> {
    let name = admin.proxy.control.pause(&origin).await?;
    Ok(Json(admin.proxy.reports.explain(&name).await?))
}

async fn resume(State(admin): State<Admin>, Path(origin): Path<String>) -> JsonResult<Explanation> {
    let name = admin.proxy.control.resume(&origin).await?;
    Ok(Json(admin.proxy.reports.explain(&name).await?))
}

async fn forget(State(admin): State<Admin>, Path(origin): Path<String>, body: Bytes) -> JsonResult<Explanation> {
    let name = admin.proxy.control.forget(&origin, parse::<Forget>(&body)?.hold).await?;
    Ok(Json(admin.proxy.reports.explain(&name).await?))
}

async fn set_disabled(State(admin): State<Admin>, Path(exit): Path<String>, disabled: bool) -> JsonResult<Value> {
    admin.proxy.control.set_exit_disabled(&exit, disabled).await?;
    Ok(Json(json!({ "exit": exit, "disabled": disabled })))
}

async fn start_probe(State(admin): State<Admin>, body: Bytes) -> Result<impl IntoResponse, Rejection> {
    Ok((StatusCode::ACCEPTED, Json(admin.proxy.probes.start(parse(&body)?).await?)))
}

async fn probe(State(admin): State<Admin>, Path(id): Path<u64>) -> JsonResult<ProbeReport> {
    Ok(Json(admin.proxy.probes.report(id)?))
}

async fn stop_probe(State(admin): State<Admin>, Path(id): Path<u64>) -> JsonResult<ProbeReport> {
    admin.proxy.probes.stop(id)?;
    Ok(Json(admin.proxy.probes.report(id)?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RunPort {
    #[serde(default)]
    port: u16,
}

async fn claim_run_port(State(admin): State<Admin>, Path(id): Path<u64>, body: Bytes) -> JsonResult<RunReport> {
    let ((_, ca), listen) = admin.live.zip(admin.proxy.reports.status().listen).ok_or_else(no_such_route)?;
    let address = SocketAddr::new(reachable(listen).ip(), parse::<RunPort>(&body)?.port);
    let refuse = |error| Rejection(StatusCode::CONFLICT, format!("cannot open a port for the run: {error}"));
    Ok(Json(admin.proxy.serve_run(id, address, ca).map_err(refuse)?))
}

async fn run_origins(State(admin): State<Admin>, Path(id): Path<u64>) -> JsonResult<RunOrigins> {
    Ok(Json(admin.proxy.reports.run_origins(id)?))
}

async fn end_run(State(admin): State<Admin>, Path(id): Path<u64>) -> Json<Value> {
    admin.proxy.end_run(id);
    Json(json!({}))
}

async fn feedback(State(admin): State<Admin>, body: Bytes) -> JsonResult<Value> {
    Ok(Json(json!({ "origin": admin.proxy.control.feedback(parse(&body)?).await? })))
}

async fn export(State(admin): State<Admin>, Query(query): Query<Vec<(String, String)>>) -> Result<Response, Rejection> {
    let origins: Vec<_> = query.into_iter().filter(|(key, _)| key == "origin").map(|(_, origin)| origin).collect();
    let export = admin.proxy.control.export(&origins).await?;
    Ok(report(|| export).await)
}

async fn import(State(admin): State<Admin>, body: Bytes) -> Result<Response, Rejection> {
    let export = run_slow(move || parse_export(without_bom(&body))).await;
    let taken = admin.proxy.control.import(export.map_err(|reason| bad_request(format!("the body {reason}")))?).await?;
    Ok(report(|| taken).await)
}

async fn reload(State(admin): State<Admin>) -> JsonResult<Value> {
    let (reloader, _) = admin.live.ok_or_else(no_such_route)?;
    // On a task of its own, so that a caller who hangs up cannot leave it half done.
    let reloaded = tokio::spawn(async move { reloader.reload().await }).await.map_err(internal)?;
    Ok(Json(json!({ "needs_restart": reloaded.map_err(bad_request)? })))
}

/// For an answer that grows with the origins or the exits. It is made and serialised away from the traffic's threads.
async fn report<T: Serialize>(make: impl FnOnce() -> T + Send + 'static) -> Response {
    run_slow(|| Json(make()).into_response()).await
}

/// Converts the router's plain-text errors (a bad path, query, method or size) to the API's JSON form.
async fn as_problem(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (status, body) = (response.status(), response.into_body());
    let text = axum::body::to_bytes(body, MAX_BODY_BYTES).await.unwrap_or_default();
    let why = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into_owned() };
    Rejection(status, why).into_response()
}

/// An empty body is an empty object.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Rejection> {
    let body = without_bom(body).trim_ascii();
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(bad_request)
}

fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body)
}

fn no_such_route() -> Rejection {
    Rejection(StatusCode::NOT_FOUND, "there is no such route; this is curtsy's admin port, not the proxy".into())
}

fn bad_request(error: impl ToString) -> Rejection {
    Rejection(StatusCode::BAD_REQUEST, error.to_string())
}

fn internal(error: impl ToString) -> Rejection {
    Rejection(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

#[cfg(test)]
mod tests {
    use proxy::{Process, Proxy, Store};

    use super::*;
    use crate::client::Api;

    #[tokio::test]
    async fn a_task_that_dies_fails_both_health_checks_and_is_named() {
        let store = Store::read_only(tempfile::tempdir().unwrap().path()).unwrap();
        let proxy = Proxy::new(Default::default(), store, Process::default()).unwrap();
        let api = Api::Stored {
            routes: Admin { proxy: proxy.clone(), live: None, invocation: None }.routes(),
            _folder: None,
        };
        assert_eq!(api.get::<Value>("/readyz").await.unwrap(), json!({ "ready": true }));

        proxy.watchdog().spawn("keeps house", run_slow(|| panic!("on purpose")));
        let death = async {
            while proxy.watchdog().fault().is_none() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(40), death).await.unwrap();
        for path in ["/readyz", "/healthz"] {
            let error = api.get::<Value>(path).await.unwrap_err().to_string();
            assert_eq!(error, "the task that keeps house has died; restart curtsy");
        }
    }
}
