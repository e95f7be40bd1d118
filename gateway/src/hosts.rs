//! The `Host` and `Origin` checks, which keep a web page from using a visitor's browser to reach us.

use crate::refusal::Refusal;
use hyper::header::{HOST, HeaderValue, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use std::net::IpAddr;

pub fn check(headers: &HeaderMap, allowed: &[String]) -> Result<(), Refusal> {
    let is_listed = |name: &str| name == "localhost" || allowed.iter().any(|allowed| allowed == name);
    // DNS rebinding needs a name, so any address is safe. A container is reached by many.
    let is_host = |value: &HeaderValue| {
        value.to_str().ok().and_then(name_in).is_some_and(|name| is_listed(&name) || address(&name).is_some())
    };
    // A page may come from any address, so here only loopback is.
    let is_origin = |value: &HeaderValue| {
        let authority = value.to_str().ok().and_then(|origin| Some(origin.split_once("://")?.1));
        let name = authority.and_then(name_in);
        name.is_some_and(|name| is_listed(&name) || address(&name).is_some_and(|address| address.is_loopback()))
    };
    let wrong = if !headers.contains_key(HOST) || !headers.get_all(HOST).iter().all(is_host) {
        "Host"
    } else if !headers.get_all(ORIGIN).iter().all(is_origin) {
        "Origin"
    } else {
        return Ok(());
    };
    Err(Refusal::new(StatusCode::FORBIDDEN, format!("This {wrong} is not allowed; --allow-host adds a name")))
}

/// None if `text` has a scheme, a port or a wildcard, which would never match.
pub fn bare_name(text: &str) -> Option<String> {
    name_in(text).filter(|name| name.eq_ignore_ascii_case(text) && !name.contains('*'))
}

fn name_in(authority: &str) -> Option<String> {
    let parsed: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().to_ascii_lowercase())
}

fn address(name: &str) -> Option<IpAddr> {
    name.trim_start_matches('[').trim_end_matches(']').parse().ok()
}
