//! Lets the pages and apps that the user names call the server from a browser engine.

use std::str::FromStr;

use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, VARY,
};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};

/// The origins that a pattern allows. It is parsed from `SCHEME://HOST[:PORT]`, in which the host or the port may be
/// `*`, or from `*` alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedOrigin(String);

/// The text is no [`AllowedOrigin`].
#[derive(Debug, thiserror::Error)]
#[error("an origin has a scheme and no path, such as http://localhost:3000, http://localhost:* or vscode-webview://*")]
pub struct InvalidOrigin;

impl FromStr for AllowedOrigin {
    type Err = InvalidOrigin;

    fn from_str(text: &str) -> Result<Self, InvalidOrigin> {
        // People copy it from the address bar, which ends in a slash.
        let text = text.trim().to_ascii_lowercase();
        if text == "*" {
            return Ok(Self(text));
        }
        let (scheme, site) = text.split_once("://").ok_or(InvalidOrigin)?;
        let site = site.strip_suffix('/').unwrap_or(site);
        let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._:[]".contains(&byte));
        let is_site =
            site == "*" || (!site.is_empty() || scheme == "file") && is_plain(site.strip_suffix(":*").unwrap_or(site));
        if scheme.is_empty() || !is_plain(scheme) || !is_site {
            return Err(InvalidOrigin);
        }
        // A browser leaves out the scheme's own port.
        let site = match scheme {
            "http" => site.strip_suffix(":80"),
            "https" => site.strip_suffix(":443"),
            _ => None,
        }
        .unwrap_or(site);
        Ok(Self(format!("{scheme}://{site}")))
    }
}

impl AllowedOrigin {
    pub(crate) fn allows(&self, origin: &HeaderValue) -> bool {
        let Ok(origin) = origin.to_str().map(str::to_ascii_lowercase) else { return false };
        if let Some(host) = self.0.strip_suffix(":*") {
            let is_port = |port: &str| port.strip_prefix(':').is_some_and(|digits| digits.parse::<u16>().is_ok());
            return origin.strip_prefix(host).is_some_and(|port| port.is_empty() || is_port(port));
        }
        self.0.strip_suffix('*').map_or(origin == self.0, |start| origin.starts_with(start))
    }
}

/// The answer to the question that a browser asks before it sends a request, if this is one. It never has a key.
pub(crate) fn preflight(method: &Method, headers: &HeaderMap) -> Option<Response> {
    if method != Method::OPTIONS || !headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD) {
        return None;
    }
    let fixed = [(ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"), (ACCESS_CONTROL_MAX_AGE, "600")];
    // A `*` would not cover `Authorization`.
    let wanted =
        headers.get(ACCESS_CONTROL_REQUEST_HEADERS).map(|names| [(ACCESS_CONTROL_ALLOW_HEADERS, names.clone())]);
    Some(
        (StatusCode::NO_CONTENT, fixed, wanted, [("access-control-allow-private-network", "true")], ()).into_response(),
    )
}

/// Lets a page of `origin` read the response, even if it is an error.
pub(crate) fn share(response: &mut Response, origin: HeaderValue) {
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    headers.append(VARY, HeaderValue::from_static("origin"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_what_it_names_and_nothing_like_it() {
        for (pattern, allowed, refused) in [
            ("app://obsidian.md", "app://obsidian.md", "app://obsidian.md.example"),
            ("HTTP://Localhost:3000/", "http://localhost:3000", "http://localhost:30000"),
            ("https://example.com:443", "https://example.com", "http://example.com"),
            ("http://localhost:*", "http://localhost:5173", "http://localhost.example:80"),
            ("http://localhost:*", "http://localhost", "http://localhost:80.example"),
            ("vscode-webview://*", "vscode-webview://0abc12", "https://vscode-webview"),
            ("file://", "file://", "null"),
        ] {
            let allows = |origin| pattern.parse::<AllowedOrigin>().unwrap().allows(&HeaderValue::from_static(origin));
            assert!(allows(allowed) && !allows(refused), "{pattern}");
        }
        for text in
            ["", "localhost:3000", "http://", "http://a/b", "http://*.example.com", "http://a*", "*://a", "null"]
        {
            assert!(text.parse::<AllowedOrigin>().is_err(), "{text}");
        }
    }
}
