//! The routes of all protocols, and what every request passes on its way to one.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::Uri;
use axum::http::header::CONNECTION;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};

use crate::failure::{Failure, Protocol};
use crate::proof::{self, OwnerToken};
use crate::{Access, EDITOR, MAX_BODY_BYTES, Served, anthropic, cors, guard, llama, monitor, openai, responses};

/// The routes that need no key, beside the dashboard's files.
const PUBLIC: [&str; 4] = ["/health", "/v1/health", "/editor/health", "/editor/v1/health"];

pub(crate) fn routes(served: Served, access: Access, token: OwnerToken) -> Router {
    let access = Arc::new(access);
    llama::routes()
        .merge(openai::routes())
        .merge(responses::routes())
        .merge(anthropic::routes())
        .merge(monitor::routes())
        .merge(proof::routes(token))
        .nest(EDITOR, llama::routes().merge(openai::routes()).merge(monitor::health_routes()))
        .fallback(async || Failure::NoRoute)
        .method_not_allowed_fallback(async || Failure::WrongMethod)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(Extension(access.clone()))
        .layer(Extension(Arc::new(monitor::Monitor::new())))
        .layer(middleware::from_fn_with_state(access, around_every_route))
        .with_state(served)
}

/// What a connection past the limit is served.
pub(crate) fn refusal(limit: usize) -> Router {
    Router::new().fallback(async move |uri: Uri| {
        ([(CONNECTION, "close")], Protocol::of(uri.path()).finish(Failure::Crowded(limit).into_response()))
    })
}

async fn around_every_route(State(access): State<Arc<Access>>, mut request: Request, next: Next) -> Response {
    let protocol = Protocol::of(request.uri().path());
    let origin = match guard::refuse_foreign(request.headers(), &access) {
        Ok(origin) => origin,
        Err(cause) => return protocol.finish(Failure::Forbidden(cause).into_response()),
    };
    let mut response = match origin.as_ref().and_then(|_| cors::preflight(request.method(), request.headers())) {
        Some(preflight) => preflight,
        None => protocol.finish(match admit(&access, &mut request) {
            Ok(()) => next.run(request).await,
            Err(failure) => failure.into_response(),
        }),
    };
    if let Some(origin) = origin {
        cors::share(&mut response, origin);
    }
    response
}

/// Refuses those without a key, and leaves the `Caller` in the request.
fn admit(access: &Access, request: &mut Request) -> Result<(), Failure> {
    if !PUBLIC.contains(&request.uri().path()) && !monitor::is_public(request.uri().path()) {
        let caller = access.caller(request.headers())?;
        request.extensions_mut().insert(caller);
    }
    Ok(())
}
