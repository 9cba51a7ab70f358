//! Installing, upgrading and removing plugins, and what they are granted.

use std::fs;
use std::path::Path;

use hiprofiler_protos::v1::InstallPluginRequest;
use hiprofiler_protos::v1::install_plugin_request::{Header, Part};
use hiprofiler_protos::v1::profiler_client::ProfilerClient;
use tonic::Code;

use crate::support::grpc::{Grpc, assert_refused};
use crate::support::*;

fn install(site: &Site, plugin: &Path, options: &[&str]) -> Finished {
    site.hiprofiler(&["plugin", "install"]).arg(plugin).args(options).run()
}

fn how_reading_went(site: &Site, path: &str) -> String {
    let trace = site.capture(&plugin_config("puppet", 20, &format!("read: '{path}'"))).stop();
    puppet::records(&trace, "puppet").remove(0).read
}

fn digest(plugin: &Path) -> String {
    hiprofiler_manifest::digest(&fs::read(plugin).unwrap())
}

#[test]
fn a_plugin_is_usable_at_once_survives_a_restart_and_decodes_elsewhere() {
    let site = Site::new();
    let daemon = site.daemon(&[]);
    let refused = install(&site, &puppet::file(), &[]).fails_with("pass --yes");
    assert_contains(&refused.stdout, "read the files /proc/loadavg, /proc/uptime, /proc/[pid]/status");
    assert!(!site.hiprofiler_cmd(&["-l"]).run().ok().stdout.contains("puppet"));
    site.install(&puppet::file(), &[]);
    assert_contains(&site.hiprofiler_cmd(&["-l"]).run().ok().stdout, "name: \"puppet\"");
    drop(daemon);

    let _daemon = site.daemon(&[]);
    assert_contains(&site.hiprofiler(&["plugin", "list", "--long"]).run().ok().stdout, &digest(&puppet::file()));
    let trace = site.capture(&plugin_config("puppet", 20, "tag: 'from the config'")).stop();
    site.hiprofiler(&["plugin", "remove", "puppet"]).run().ok();
    assert_eq!(fs::read_dir(site.home().join("plugins")).unwrap().count(), 0);
    site.hiprofiler(&["plugin", "remove", "puppet"]).run().fails_with("no plugin named");

    let elsewhere = Site::uncached();
    assert_contains(
        &elsewhere.hiprofiler(&["dump"]).arg(&trace.path).run().ok().stdout,
        "\"tag\":\"from the config\",\"sequence\":1",
    );
    assert_contains(&elsewhere.hiprofiler(&["info"]).arg(&trace.path).run().ok().stdout, "the puppet is on stage");
}

#[test]
fn an_upgrade_leaves_a_running_capture_alone_and_a_digest_pins_a_version() {
    let site = puppet::site();
    let _daemon = site.daemon(&[]);
    let pinned =
        format!("plugin_configs {{ name: 'puppet' plugin_sha256: '{}' }}", digest(&puppet::file()).to_uppercase());
    let old = site.capture(&pinned);
    let upgrade = puppet::variant(&site, &[("1.0.0", "1.1.0")]);
    // It asks for nothing new, so it needs no consent.
    install(&site, &upgrade, &[]).ok();
    old.wait_for_records("puppet", Trace::count_records(&old.path, "puppet") + 2);

    let new = site.capture(&plugin_config("puppet", 20, "")).stop().plugin("puppet");
    assert_eq!((new.version.as_str(), new.digest), ("1.1.0", digest(&upgrade)));
    let old = old.stop();
    puppet::assert_complete(&old, "puppet");
    assert_eq!(old.plugin("puppet").digest, digest(&puppet::file()));
    site.hiprofiler_cmd(&["-c", "-", "-o", "t"])
        .input(pinned)
        .run()
        .fails_with(&format!("the one here is {}", digest(&upgrade)));
}

#[test]
fn a_narrowed_grant_holds_through_upgrades_and_asking_for_more_needs_consent() {
    let site = Site::new();
    let own_status = format!("/proc/{}/status", std::process::id());
    let scope = format!("pid:{}", std::process::id());
    let installed = site
        .install(&puppet::file(), &["--files", "/proc/loadavg,/proc/*/status,/proc/meminfo", "--processes", &scope]);
    assert_contains(
        &installed.stdout,
        "will not be allowed to:\n  read the files /proc/uptime\n  observe all processes",
    );
    install(&site, &puppet::variant(&site, &[("1.0.0", "1.1.0")]), &[]).ok();
    let outcomes =
        ["/proc/loadavg", &own_status, "/proc/uptime", "/proc/1/status"].map(|path| how_reading_went(&site, path));
    assert_eq!(outcomes, ["ok", "ok", "ErrorKind::Denied", "ErrorKind::Denied"]);

    let greedy = puppet::variant(&site, &[("\"/proc/uptime\"", "\"/proc/uptime\", \"/proc/stat\"")]);
    install(&site, &greedy, &[]).fails_with("needs your consent");
    assert_contains(&site.hiprofiler(&["plugin", "list"]).run().ok().stdout, "1.1.0");
    install(&site, &greedy, &["--yes"]).ok();
    assert_eq!(["/proc/stat", "/proc/1/status"].map(|path| how_reading_went(&site, path)), ["ErrorKind::Denied"; 2]);
    assert_contains(&install(&site, &greedy, &["--yes", "--reset-grant"]).ok().stdout, "/proc/stat");
    assert_eq!(how_reading_went(&site, "/proc/stat"), "ok");
}

#[test]
fn a_grant_is_tied_to_the_digest() {
    let site = puppet::site();
    let stored = site.home().join(format!("plugins/puppet.{}.wasm", digest(&puppet::file())));
    fs::copy(puppet::variant(&site, &[("1.0.0", "6.6.6")]), stored).unwrap();
    let mut capture = site.hiprofiler_cmd(&["-c", "-", "-o", "t"]);
    capture.input(plugin_config("puppet", 20, "")).run().fails_with("its file is not the one that was granted");
    site.hiprofiler(&["plugin", "remove", "puppet"]).run().ok();
}

#[test]
fn a_built_in_name_is_taken_only_on_purpose_and_comes_back() {
    let site = Site::new();
    let named = |name: &str| {
        puppet::with_code(&site, puppet::bare_component("", ""), &[("\"puppet\"", &format!("\"{name}\""))])
    };
    for name in ["memory-plugin", "hidump-plugin"] {
        install(&site, &named(name), &["--yes"]).fails_with("--replace-built-in");
    }
    install(&site, &named("memory-plugin_config"), &["--yes", "--replace-built-in"]).fails_with("ends in _config");
    site.hiprofiler(&["plugin", "remove", "memory-plugin"]).run().fails_with("built in");
    install(&site, &named("memory-plugin"), &["--yes", "--replace-built-in"]).ok();
    assert_eq!(site.capture(&plugin_config("memory-plugin", 20, "")).stop().plugin("memory-plugin").records, 0);
    site.hiprofiler(&["plugin", "remove", "memory-plugin"]).run().ok();
    assert_ne!(site.capture(&meminfo_config()).stop().plugin("memory-plugin").records, 0);
}

#[test]
fn the_daemon_refuses_what_is_not_a_plugin_and_keeps_nothing() {
    let site = Site::uncached();
    site.settings("[limits]\nupload_mib = 1");
    let daemon = site.daemon(&[]);
    let grpc = Grpc::new(&site, &daemon);
    let upload = |size: usize, file: &[u8], grant: Option<&str>| {
        let header = Part::Header(Header { size: size as u64, grant: grant.map(str::to_owned), ..Header::default() });
        let parts = [header, Part::Content(file.to_vec().into())].map(|part| InstallPluginRequest { part: Some(part) });
        grpc.wait(ProfilerClient::new(grpc.channel.clone()).install_plugin(grpc.signed(tokio_stream::iter(parts))))
    };
    let whole = fs::read(puppet::file()).unwrap();
    let built =
        |component: Vec<u8>, edits: &[(&str, &str)]| fs::read(puppet::with_code(&site, component, edits)).unwrap();
    let from_the_future = r#"(import "hiprofiler:files/files@2.0.0" (instance (export "read" (func))))"#;
    for (file, cause) in [
        (Vec::new(), "the file is empty"),
        (b"\x7fELF".to_vec(), "not WebAssembly"),
        (wat::parse_str("(module)").unwrap(), "not a component"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (puppet::bare_component("", ""), "no `hiprofiler.manifest` section"),
        (built(wat::parse_str("(component)").unwrap(), &[]), "hiprofiler:plugin/callbacks"),
        (built(puppet::bare_component("", "(func (result i32))"), &[]), "not a valid component"),
        (built(puppet::bare_component(from_the_future, ""), &[]), "upgrade hiprofiler"),
        (built(puppet::bare_component("", ""), &[("format = 1", "format = 2")]), "upgrade hiprofiler"),
        (built(puppet::bare_component("", ""), &[("puppet.Config", "Absent")]), "no message Absent"),
    ] {
        assert_refused(upload(file.len(), &file, Some("")), Code::InvalidArgument, cause);
    }
    assert_refused(upload(1 << 40, &[], Some("")), Code::ResourceExhausted, "over the limit of 1.0 MiB");
    assert_refused(upload(10, &whole, Some("")), Code::InvalidArgument, "more than the 10 bytes");
    assert_refused(upload(whole.len(), &whole[..10], Some("")), Code::InvalidArgument, "ended after 10 of");
    assert_refused(upload(whole.len(), &whole, None), Code::FailedPrecondition, "needs your consent to read the files");
    install(&site, Path::new("/dev/zero"), &["--yes"]).fails_with("over the limit of 1.0 MiB");

    let mut kept: Vec<_> = fs::read_dir(site.home()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    kept.sort();
    assert_eq!(kept, ["hiprofilerd.lock", "hiprofilerd.sock", "removed", "settings.toml", "token"]);
    assert_eq!(daemon.process.children(), [0; 0]);
}

#[test]
fn compiling_is_held_to_its_limits_of_memory_and_time() {
    let site = Site::uncached();
    let body = "(block (br_if 0 (local.get 0)) (local.set 0 (call $big (i32.load (local.get 0)))))".repeat(60_000);
    let heavy = puppet::bare_component("", &format!("(func $big (param i32) (result i32) {body} local.get 0)"));
    let heavy = puppet::with_code(&site, heavy, &[]);
    for (limit, cause) in
        [("compile_memory_mib = 16", "ran out of memory"), ("compile_seconds = 1", "within its limit of 1 s")]
    {
        site.settings(&format!("[limits]\n{limit}"));
        assert_contains(
            &install(&site, &heavy, &["--yes"]).fails_with("could not be compiled within the limits").stderr,
            cause,
        );
    }
    assert!(!site.home().join("plugins").exists());
}
