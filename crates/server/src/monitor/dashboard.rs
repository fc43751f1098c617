//! The dashboard's files, and the data that it polls for.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::json;
use skipfill_tasks::Caller;

use super::{History, Monitor, health, tiers};
use crate::Served;
use crate::failure::Failure;
use crate::runtime::blocking;
use crate::served::{Model, ModelQuery};

/// The page may run its own files and call this server. With trusted types, no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";
/// With no new request the data counts as unchanged for this long. Time moves on, and write-back fills the disk.
const STALE_SECONDS: u64 = 10;

/// A path, its media type and its content.
macro_rules! embedded {
    ($name:literal, $media_type:expr) => {
        (concat!("/dashboard/", $name), $media_type, include_str!(concat!("../../dashboard/", $name)))
    };
}

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("../../dashboard/index.html")),
    embedded!("icon.svg", "image/svg+xml"),
    embedded!("style.css", "text/css; charset=utf-8"),
    embedded!("api.js", SCRIPT),
    embedded!("charts.js", SCRIPT),
    embedded!("dom.js", SCRIPT),
    embedded!("editor.js", SCRIPT),
    embedded!("format.js", SCRIPT),
    embedded!("main.js", SCRIPT),
    embedded!("models.js", SCRIPT),
    embedded!("requests.js", SCRIPT),
];

pub(super) fn routes() -> Router<Served> {
    let router = Router::new().route("/dashboard/data/{seconds}", get(data));
    FILES.into_iter().fold(router, |router, (path, media_type, content)| {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}

/// The files are the same for everyone, and a browser must load them before it can ask for a key.
pub(crate) fn is_file(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

/// The figures of the query's model, or of all.
async fn data(
    State(served): State<Served>,
    Extension(monitor): Extension<Arc<Monitor>>,
    Extension(caller): Extension<Caller>,
    Path(seconds): Path<u64>,
    Query(ModelQuery { model: chosen }): Query<ModelQuery>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let (models, no_history) = (served.models(), History::default());
    let working = models.iter().filter(|model| !model.engine.has_stopped()).count();
    let (tag, news) = monitor.with_stats(&caller, |stats, uptime| {
        let tag = format!("\"{}-{working}-{}\"", stats.requests, uptime.as_secs() / STALE_SECONDS);
        let is_news = headers.get(IF_NONE_MATCH).is_none_or(|known| *known != tag);
        let history = match chosen.as_deref() {
            Some(name) => stats.by_model.get(name).unwrap_or(&no_history),
            None => &stats.all_models,
        };
        (tag, is_news.then(|| (history.timelines.covering(seconds), history.recent.clone(), uptime)))
    });
    let headers = [(ETAG, tag), (CACHE_CONTROL, "no-store".to_owned())];
    let Some((timeline, recent, uptime)) = news else { return Ok((StatusCode::NOT_MODIFIED, headers).into_response()) };
    let timeline = timeline.ok_or(Failure::NoRoute)?;
    let describe = |model: &Arc<Model>| json!({ "name": *model.name, "device": model.engine.description(), "status": health::status(model) });
    let shown = models.iter().filter(|model| chosen.as_deref().is_none_or(|name| name == &*model.name));
    Ok(blocking(|| {
        let body = json!({
            "models": models.iter().map(describe).collect::<Vec<_>>(),
            "tiers": tiers::total(shown.clone().flat_map(|model| model.engine.tiers())),
            "snapshots": shown.flat_map(|model| tiers::snapshots(&model.engine)).collect::<Vec<_>>(),
            "period": timeline.until(uptime),
            "recent": recent.rows(),
        });
        (headers, Json(body)).into_response()
    }))
}
