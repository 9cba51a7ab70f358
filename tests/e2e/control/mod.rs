//! The control page: its API against real daemons, and the page itself in headless Chromium.

mod browser;
mod captures;
mod configs;
mod devices;
mod earlier_releases;
mod plugins;

use std::fs;
use std::path::PathBuf;

use hiprofiler_manifest::Package;
use serde_json::Value;

use crate::page::{Answer, Viewer};
use crate::support::*;

/// What a page would run if it took text for markup.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// `hiprofiler view` with no file.
struct Control(Viewer);

impl Control {
    fn start(site: &Site) -> Self {
        Self(Viewer::start(&mut site.hiprofiler(&["view"])))
    }

    /// Sends a request such as `PUT plugins`.
    fn send(&self, request: &str, query: &[(&str, &str)], body: impl AsRef<[u8]>) -> Answer {
        let (method, path) = request.split_once(' ').unwrap();
        let escaped = |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
        let query: String = query.iter().map(|(key, value)| format!("&{key}={}", escaped(value))).collect();
        let headers = [format!("Host: {}", self.0.address), "Content-Type: application/json".into()];
        self.0.send(&format!("{method} /api/control/{path}?token={}{query}", self.0.token), &headers, body)
    }

    /// Asserts that it succeeds. An empty answer is null.
    #[track_caller]
    fn ok(&self, request: &str, query: &[(&str, &str)], body: impl AsRef<[u8]>) -> Value {
        let answer = self.send(request, query, body);
        if answer.status == 200 && answer.body.is_empty() { Value::Null } else { answer.json() }
    }

    #[track_caller]
    fn get(&self, path: &str, query: &[(&str, &str)]) -> Value {
        self.ok(&format!("GET {path}"), query, "")
    }

    #[track_caller]
    fn refuses(&self, request: &str, query: &[(&str, &str)], body: impl AsRef<[u8]>, message: &str) {
        let answer = self.send(request, query, body);
        assert_eq!(answer.status, 400, "{}", answer.body);
        assert_contains(&answer.body, message);
    }

    /// Starts a capture, and returns its id once its first plugin has written some records.
    #[track_caller]
    fn record(&self, query: &[(&str, &str)], config: &str) -> String {
        let id = self.ok("POST captures", query, config).as_str().unwrap().to_owned();
        wait_until("records", || {
            let running = entry(&self.get("captures", &[])["running"], "id", &*id);
            running["about"]["tally"]["plugins"][0]["records"].as_u64() > Some(3)
        });
        id
    }

    #[track_caller]
    fn finished(&self, id: &str) -> Value {
        wait_for("the capture to end", || {
            entries(&self.get("captures", &[])["finished"]).iter().find(|capture| capture["id"] == id).cloned()
        })
    }

    #[track_caller]
    fn trace(&self, id: &str) -> Trace {
        Trace::open(self.finished(id)["path"].as_str().unwrap().as_ref())
    }

    /// Ends it as Ctrl-C does.
    #[track_caller]
    fn interrupt(mut self) {
        self.0.process.signal(Signal::INT);
        self.0.process.wait().ok();
    }
}

/// The puppet, whose `sequence` is a counter and whose config has every kind of field. Its code ignores the new ones.
fn showcase_plugin(site: &Site) -> PathBuf {
    let mut compiler = protox::Compiler::new([repository("tests/e2e/control"), repository("protos")]).unwrap();
    compiler.include_imports(true).include_source_info(true).open_file("showcase.proto").unwrap();
    let mut code = fs::read(puppet::file()).unwrap();
    let manifest = fs::read_to_string(repository("tests/plugins/puppet/plugin.toml")).unwrap();
    code.truncate(
        code.len() - Package::assemble(Vec::new(), &manifest, &Package::read(&code).unwrap().descriptors).len(),
    );
    let manifest = manifest.replace("Behaves or misbehaves as its config says", MARKUP);
    let path = site.path("showcase.wasm");
    fs::write(&path, Package::assemble(code, &manifest, &compiler.encode_file_descriptor_set())).unwrap();
    path
}

fn site_with_showcase() -> Site {
    let site = Site::new();
    site.install(&showcase_plugin(&site), &[]);
    site
}
