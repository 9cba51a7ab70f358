//! What every request must pass, and what every answer tells the browser.
//!
//! The token keeps out the machine's other users. The check of `Host` keeps out a site whose name has been pointed at
//! loopback, and the check of `Origin` keeps out every other site, should either learn the token.

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    // Unlike `no-referrer`, this lets the page's own requests name their origin.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Holds the token's digest, so the time that a comparison takes says nothing of the token.
#[derive(Clone, Copy)]
pub struct Guard([u8; 32]);

impl Guard {
    pub fn new(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }

    fn check(self, request: &Request) -> Result<(), &'static str> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).filter(|host| is_loopback(host));
        let host = host.ok_or("this server answers only to the names 127.0.0.1 and localhost")?;
        if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Err("this server answers only its own page");
        }
        let in_query = || request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix("token="));
        let token = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).or_else(in_query);
        match token {
            Some(token) if Self::new(token).0 == self.0 => Ok(()),
            _ => Err("the token is missing or wrong: open the whole URL that `hiprofiler view` printed"),
        }
    }
}

/// Any port will do, since `ssh -L` may give the server another.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

pub async fn admit(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
