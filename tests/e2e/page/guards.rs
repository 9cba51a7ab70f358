//! Whom the server answers.

use serde_json::json;

use super::{Viewer, browse, require_browser};
use crate::support::{CommandExt, Signal, Site, assert_contains};

const TRACE: &str = "# tracer: nop\n ui-10 (10) [000] .... 1.000000: tracing_mark_write: B|10|draw\n";

fn viewer() -> (Site, Viewer) {
    let site = Site::uncached();
    std::fs::write(site.path("trace"), TRACE).unwrap();
    let viewer = Viewer::start(&mut site.hiprofiler(&["view", "trace"]));
    (site, viewer)
}

#[test]
fn every_address_needs_the_token() {
    let (_site, viewer) = viewer();
    let host = [format!("Host: {}", viewer.address)];
    for path in ["/", "/app.js", "/app.css", "/api/traces/1", "/api/control/anything", "/nothing"] {
        for query in ["", "?token=", "?token=0123", &format!("?token={}0", viewer.token)] {
            let answer = viewer.send(&format!("GET {path}{query}"), &host, "");
            assert_eq!(answer.status, 403, "{path}{query}");
            assert_contains(&answer.body, "open the whole URL");
        }
    }
    let page = viewer.send(&format!("GET /?token={}", viewer.token), &host, "");
    assert_eq!(page.status, 200);
    assert_contains(&page.head, "content-security-policy: default-src 'none'; script-src 'self';");
    assert_eq!(viewer.get("traces/1")["name"], "trace");
    assert_eq!(viewer.call("GET", "traces/2", None).status, 404);
}

#[test]
fn the_token_is_not_enough_for_another_host_or_origin() {
    let (_site, viewer) = viewer();
    let status =
        |headers: &[String]| viewer.send(&format!("GET /api/traces/1?token={}", viewer.token), headers, "").status;
    for (host, expected) in [("localhost:9000", 200), ("example.invalid", 403), ("localhost.example.invalid:80", 403)] {
        assert_eq!(status(&[format!("Host: {host}")]), expected, "{host}");
    }
    assert_eq!(status(&[]), 403);
    let own = format!("http://{}", viewer.address);
    for (origin, expected) in
        [(&*own, 200), ("http://127.0.0.1:1", 403), ("http://example.invalid", 403), ("null", 403)]
    {
        assert_eq!(status(&[format!("Host: {}", viewer.address), format!("Origin: {origin}")]), expected, "{origin}");
    }
}

#[test]
fn each_server_has_its_own_token_and_port_and_stops_cleanly() {
    let ((site, mut first), (_other, second)) = (viewer(), viewer());
    assert_ne!(first.token, second.token);
    let port = first.address.strip_prefix("127.0.0.1:").unwrap();
    site.hiprofiler(&["view", "trace", "--port", port]).run().fails_with("choose another");
    assert_eq!(site.hiprofiler(&["view", "missing"]).run().fails_with("missing").stdout, "");
    first.process.signal(Signal::INT);
    first.process.wait().ok();
}

#[test]
fn the_page_loads_under_its_own_policy_and_runs_no_other_script() {
    require_browser!();
    let (_site, viewer) = viewer();
    assert_eq!(browse("policy", &viewer.url, &json!({})), json!({ "ran": false }));
}
