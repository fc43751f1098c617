//! `/health`: whether every model still computes.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Value, json};

use crate::failure::{Failure, Protocol};
use crate::served::Model;
use crate::{Access, Served};

/// One healthy model gives llama.cpp's body and no more. The route needs no key, but the models' names do.
pub(super) async fn check(
    State(served): State<Served>,
    Extension(access): Extension<Arc<Access>>,
    headers: HeaderMap,
) -> Response {
    let (models, shows_names) = (served.models(), access.caller(&headers).is_ok());
    let failed: Vec<_> = models.iter().filter(|model| model.engine.has_stopped()).map(|model| &*model.name).collect();
    let (code, mut body) = if failed.is_empty() {
        (StatusCode::OK, json!({ "status": "ok" }))
    } else {
        let subject = if shows_names { failed.join(" and ") } else { "a model".to_owned() };
        let failure =
            Failure::Unavailable(format!("{subject} has failed, and its next request will try to load it again"));
        (StatusCode::SERVICE_UNAVAILABLE, Protocol::Llama.body(&failure))
    };
    if shows_names && (models.len() > 1 || !failed.is_empty()) {
        let describe = |model: &Arc<Model>| json!({ "id": *model.name, "status": status(model) });
        body["models"] = models.iter().map(describe).collect::<Value>();
    }
    (code, Json(body)).into_response()
}

pub(super) fn status(model: &Model) -> &'static str {
    if model.engine.has_stopped() { "failed" } else { "ok" }
}
