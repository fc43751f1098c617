//! Keeps web pages out. Any page can make a browser post to a loopback port, and by pointing its own name at
//! 127.0.0.1 it could read the replies too. The first shows in `Origin`, the second in `Host`.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};

use crate::Access;

/// Gives the request's origin if it is not the server's own, but one that the user has allowed.
pub(crate) fn refuse_foreign(headers: &HeaderMap, access: &Access) -> Result<Option<HeaderValue>, String> {
    if !headers.get_all(HOST).iter().all(|host| is_known(host, access)) {
        return Err(
            "the Host header names another site: use localhost, or give the server that name with --allow-host".into(),
        );
    }
    let host = headers.get(HOST).map(HeaderValue::as_bytes);
    // A proxy may have taken the TLS off.
    let site = |origin: &HeaderValue, scheme: &str| origin.as_bytes().strip_prefix(scheme.as_bytes()) == host;
    let is_own = |origin| host.is_some() && (site(origin, "http://") || site(origin, "https://"));
    let mut shared_with = None;
    for origin in headers.get_all(ORIGIN).iter().filter(|origin| !is_own(origin)) {
        if !access.origins.iter().any(|allowed| allowed.allows(origin)) {
            return Err(format!(
                "the Origin header names another site, {origin:?}: if you trust it, start the server with --allow-origin"
            ));
        }
        shared_with = Some(origin.clone());
    }
    Ok(shared_with)
}

/// No page can point an address elsewhere, so a server with keys, which may be on a network, answers to any.
fn is_known(host: &HeaderValue, access: &Access) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        let mut names = access.hosts.iter().map(String::as_str).chain(["localhost"]);
        names.any(|known| name.eq_ignore_ascii_case(known))
            || address.is_ok_and(|address| address.is_loopback() || !access.keys.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ApiKey;

    fn admits(access: &Access, host: &'static str, origin: Option<&'static str>) -> bool {
        let headers = [(HOST, host)].into_iter().chain(origin.map(|origin| (ORIGIN, origin)));
        refuse_foreign(&headers.map(|(name, value)| (name, HeaderValue::from_static(value))).collect(), access).is_ok()
    }

    #[test]
    fn a_host_must_be_loopback() {
        for host in ["localhost", "LocalHost:8012", "127.0.0.1:8012", "127.0.0.2", "[::1]:8012"] {
            assert!(admits(&Access::default(), host, None), "{host}");
        }
        for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com:8012", "0.0.0.0", "[::]", ""] {
            assert!(!admits(&Access::default(), host, None), "{host}");
        }
    }

    #[test]
    fn with_keys_a_host_may_be_any_address_but_only_a_listed_name() {
        let keys = vec![ApiKey::new("key", "", false).unwrap()];
        let access = Access { keys, hosts: vec!["box.example".to_owned()], ..Access::default() };
        let hosts = ["192.0.2.7:8012", "Box.example:8012", "other.example", "box.example.com"];
        assert_eq!(hosts.map(|host| admits(&access, host, None)), [true, true, false, false]);
    }

    #[test]
    fn an_origin_must_be_the_server_itself() {
        assert!(admits(&Access::default(), "localhost:8012", Some("http://localhost:8012")));
        for origin in ["https://example.com", "null", "", "http://localhost:3000", "http://localhost:8012.example.com"]
        {
            assert!(!admits(&Access::default(), "localhost:8012", Some(origin)), "{origin}");
        }
    }
}
