//! Who may call the daemon, and what each caller can make it do.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use hiprofiler_protos::upstream::{GetCapabilitiesRequest, StopSessionRequest};
use hiprofiler_protos::v1::profiler_client::ProfilerClient;
use hiprofiler_protos::v1::{InstallPluginRequest, RemovePluginRequest, ShutdownRequest};
use tonic::Code;

use crate::support::grpc::{Grpc, assert_refused};
use crate::support::*;

const GROUP: u32 = 40_100;
const TRACING_GROUP: u32 = 40_101;

/// Someone with no account, who has a folder of their own in root's site.
struct User<'a> {
    site: &'a Site,
    uid: u32,
    groups: &'static [u32],
}

impl User<'_> {
    fn command(&self, program: &std::path::Path, arguments: &[&str]) -> Command {
        let (uid, groups, folder) = (self.uid, self.groups, self.site.path(&self.uid.to_string()));
        fs::create_dir_all(&folder).unwrap();
        std::os::unix::fs::chown(&folder, Some(uid), Some(uid)).unwrap();
        let mut command = self.site.command(self.site.share(program));
        let become_user = move || {
            // SAFETY: three system calls, which are safe between fork and exec, on a slice that lives for ever.
            let failed =
                unsafe { libc::setgroups(groups.len(), groups.as_ptr()) | libc::setgid(uid) | libc::setuid(uid) };
            if failed == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        };
        // SAFETY: as above.
        unsafe { command.args(arguments).current_dir(folder).pre_exec(become_user) };
        command
    }

    fn ours(&self, name: &str, arguments: &[&str]) -> Command {
        self.command(&self.site.program(name), arguments)
    }

    fn capture(&self, config: &str) -> Finished {
        self.ours("hiprofiler_cmd", &["-c", "-", "-o", "t", "-t", "0.1"]).input(config).run()
    }

    fn how_reading_went(&self, pid: u32) -> String {
        self.capture(&plugin_config("puppet", 20, &format!("read: '/proc/{pid}/status'"))).ok();
        puppet::records(&Trace::open(&self.site.path(&format!("{}/t", self.uid))), "puppet").remove(0).read
    }
}

fn site_with_groups() -> Site {
    let site = puppet::site();
    site.settings(&format!("group = {GROUP}\ntracing_group = {TRACING_GROUP}\n[limits]\nsessions_per_guest = 1"));
    site
}

#[test]
fn the_socket_admits_the_group_by_peer_credentials_whatever_its_mode() {
    require_root!();
    let site = site_with_groups();
    let _daemon = site.daemon(&[]);
    let list = |groups| User { site: &site, uid: 40_002, groups }.ours("hiprofiler_cmd", &["-l"]).run();
    list(&[7, GROUP]).ok();
    list(&[TRACING_GROUP]).fails_with("you may not use the daemon");
    fs::set_permissions(site.home().join("hiprofilerd.sock"), fs::Permissions::from_mode(0o666)).unwrap();
    list(&[TRACING_GROUP]).fails_with("user 40002 may not use this daemon");
}

#[test]
fn the_daemon_of_an_ordinary_user_admits_its_owner_and_root() {
    require_root!();
    let site = Site::of_user(40_003);
    let _daemon = site.daemon(&[]);
    site.hiprofiler(&["plugin", "remove", "absent"]).run().fails_with("no plugin named");
    let mut as_root = Command::new(site.program("hiprofiler"));
    as_root
        .env("HIPROFILER_HOME", site.home())
        .args(["plugin", "remove", "absent"])
        .run()
        .fails_with("no plugin named");
    User { site: &Site::uncached(), uid: 40_004, groups: &[] }
        .ours("hiprofiler_cmd", &["-l"])
        .env("HIPROFILER_HOME", site.home())
        .run()
        .fails_with("may not use");
}

#[test]
fn a_member_sees_only_what_it_could_ptrace_and_needs_a_second_group_to_trace_the_system() {
    require_root!();
    let site = site_with_groups();
    let _daemon = site.daemon(&[]);
    let member = User { site: &site, uid: 40_005, groups: &[GROUP] };
    let sleep = hiprofiler_skip::find_program("sleep").unwrap();
    let [own, others] =
        [40_005, 40_006].map(|uid| User { site: &site, uid, groups: &[] }.command(&sleep, &["600"]).start());
    let outcomes = [own.pid(), others.pid(), std::process::id()].map(|pid| member.how_reading_went(pid));
    assert_eq!(outcomes, ["ok", "ErrorKind::Denied", "ErrorKind::Denied"]);

    let ftrace = plugin_config("ftrace-plugin", 0, "ftrace_events: 'sched/sched_process_exit'");
    member.capture(&ftrace).fails_with("tracing_group");
    User { groups: &[GROUP, TRACING_GROUP], ..member }.capture(&ftrace).ok();
}

#[test]
fn a_member_samples_only_its_own_processes_and_sees_no_kernel_function() {
    require_root!();
    let site = site_with_groups();
    let _daemon = site.daemon(&[]);
    let member = User { site: &site, uid: 40_020, groups: &[GROUP] };
    let roots = Command::new("sleep").arg("600").start();
    member.ours("hiprofiler", &["record", "-p", &roots.pid().to_string()]).run().fails_with("could debug");
    member.ours("hiprofiler", &["record", "-a"]).run().fails_with("permission to trace the whole system");
    let nap = site.share(&workload("nap"));
    member.ours("hiprofiler", &["record", "-o", "t", "--trace-offcpu", "--"]).arg(nap).arg("3").run().ok();
    let perf_data = Trace::open(&site.path("40020/t")).perf_data.unwrap();
    let names = String::from_utf8_lossy(&perf_data);
    assert!(names.contains("\0rest\0") && !names.contains("schedule\0"));
}

#[test]
fn a_member_hooks_the_heaps_of_its_own_processes_and_of_their_children_and_no_others() {
    require_root!();
    let site = site_with_groups();
    let _daemon = site.daemon(&[]);
    let member = User { site: &site, uid: 40_030, groups: &[GROUP] };
    let roots = Command::new("sleep").arg("600").start();
    member.ours("hiprofiler", &["record", "--heap", "-p", &roots.pid().to_string()]).run().fails_with("could debug");
    let [churn, privileged] = ["churn", "privileged"].map(|name| site.path(name));
    for (program, mode) in [(&churn, 0o755), (&privileged, 0o2755)] {
        fs::copy(workload("churn"), program).unwrap();
        fs::set_permissions(program, fs::Permissions::from_mode(mode)).unwrap();
    }
    let arguments = ["record", "-o", "t", "--heap", "--", "sh", "-c", "../churn 1; ../privileged 1; true"];
    let finished = member.ours("hiprofiler", &arguments).run().ok();
    assert_eq!(finished.stdout, "done\ndone\n");
    assert_contains(&finished.stderr, "could debug");
    let leaks = site.hiprofiler(&["export", "40030/t", "--format", "folded", "-o", "-"]).run().ok().stdout;
    assert!(leaks.contains(";leak_malloc 819200\n") && !leaks.contains("privileged"), "{leaks}");
}

#[test]
fn a_member_manages_no_plugin_and_touches_no_other_users_capture() {
    require_root!();
    let site = site_with_groups();
    let _daemon = site.daemon(&[]);
    let member = User { site: &site, uid: 40_007, groups: &[GROUP] };
    let plugin = site.share(&puppet::file());
    member
        .ours("hiprofiler", &["plugin", "install", "--yes"])
        .arg(plugin)
        .run()
        .fails_with("only root and the daemon's owner");
    member.ours("hiprofiler", &["plugin", "remove", "puppet"]).run().fails_with("only root and the daemon's owner");

    let roots = site.record(&["--plugin", "puppet", "--keep-last", "5"]);
    assert!(!member.ours("hiprofiler", &["session", "list"]).run().ok().stdout.contains("puppet"));
    member.ours("hiprofiler", &["session", "stop", "1"]).run().fails_with("you have no session 1");
    member.ours("hiprofiler_cmd", &["stop"]).run().ok();
    let mut members =
        member.ours("hiprofiler_cmd", &["-c", "-", "-o", "first", "-t", "3600"]).input(meminfo_config()).start();
    members.wait_for_text("tracing ");
    member.capture(&meminfo_config()).fails_with("sessions_per_guest");

    // Nor does root's `stop` end another user's.
    site.hiprofiler_cmd(&["stop"]).run().ok();
    roots.finish();
    assert_eq!(
        site.sessions().iter().map(|session| session["creator"].as_str().unwrap()).collect::<Vec<_>>(),
        ["user 40007"]
    );
    site.hiprofiler(&["session", "stop", "2"]).run().ok();
    members.wait().ok();
}

#[test]
fn a_members_files_are_written_with_its_own_rights_or_in_its_own_output_folder() {
    require_root!();
    require_program!("grpcurl");
    let site = site_with_groups();
    let daemon = site.daemon(&[]);
    let member = User { site: &site, uid: 40_008, groups: &[GROUP] };
    let mut elsewhere = member.ours("hiprofiler_cmd", &["-c", "-", "-o", "../roots"]);
    elsewhere.input(meminfo_config()).run().fails_with("Permission denied");

    let roots = Grpc::new(&site, &daemon).run(&format!("session_config {{ result_file: 't' }} {}", meminfo_config()));
    let grpcurl = hiprofiler_skip::find_program("grpcurl").unwrap().canonicalize().unwrap();
    let socket = format!("unix://{}", site.home().join("hiprofilerd.sock").display());
    let call = |method: &str, json: &str| {
        member.command(&grpcurl, &["-plaintext", "-d", json, &socket, &format!("IProfilerService/{method}")]).run()
    };
    let create = |file: &str| {
        call(
            "CreateSession",
            &format!(r#"{{"session_config": {{"result_file": "{file}"}}, "plugin_configs": [{{"name": "puppet"}}]}}"#),
        )
    };
    create("../t").fails_with("PermissionDenied");
    call("StopSession", &format!(r#"{{"session_id": {roots}}}"#)).fails_with("belongs to another user");
    create(site.home().join("output/t").to_str().unwrap()).ok();
    call("StartSession", r#"{"session_id": 2}"#).ok();
    call("DestroySession", r#"{"destroy_all": true}"#).ok();
    let file = site.home().join("output/user-40008/t");
    puppet::assert_complete(&Trace::open(&file), "puppet");
    assert_eq!((file.metadata().unwrap().uid(), file.metadata().unwrap().mode() & 0o777), (40_008, 0o600));
    assert_eq!(site.sessions()[0]["state"], "running");
}

#[test]
fn a_result_file_cannot_leave_the_output_folder() {
    let site = Site::new();
    let daemon = site.daemon(&[]);
    let grpc = Grpc::new(&site, &daemon);
    let (output, outside) = (site.home().join("output"), site.path("outside"));
    for folder in [&output, &outside] {
        fs::create_dir(folder).unwrap();
    }
    std::os::unix::fs::symlink(&outside, output.join("folder-link")).unwrap();
    std::os::unix::fs::symlink(outside.join("t"), output.join("file-link")).unwrap();
    let create = |path: &str| grpc.create(&format!("session_config {{ result_file: '{path}' }} {}", meminfo_config()));
    for path in [outside.join("t").to_str().unwrap(), "../../outside/t", output.join("../token").to_str().unwrap()] {
        assert_refused(create(path), Code::PermissionDenied, "outside the daemon's output folder");
    }
    assert!(create("folder-link/t").is_err() && create("folder-link/new/t").is_err());
    assert_refused(create("file-link"), Code::InvalidArgument, "symbolic link");
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
}

#[test]
fn tcp_needs_the_token_which_only_the_owner_can_read() {
    let site = Site::new();
    let daemon = site.daemon(&[]);
    let mut grpc = Grpc::new(&site, &daemon);
    grpc.get_capabilities(GetCapabilitiesRequest::default()).unwrap();
    assert_eq!(site.home().join("token").metadata().unwrap().mode() & 0o777, 0o600);
    for (token, cause) in
        [(None, "needs the token"), (Some(String::new()), "is wrong"), (Some(site.token() + "0"), "is wrong")]
    {
        grpc.token = token;
        assert_refused(grpc.get_capabilities(GetCapabilitiesRequest::default()), Code::Unauthenticated, cause);
    }
}

#[test]
fn no_auth_admits_recording_and_nothing_else() {
    let site = puppet::site();
    let daemon = site.daemon(&["--no-auth"]);
    let mut grpc = Grpc::new(&site, &daemon);
    let config = format!("session_config {{ result_file: '/data/local/tmp/t' }} {}", meminfo_config());
    let owners = grpc.run(&config);
    grpc.token = None;
    grpc.run(&config);
    assert_refused(grpc.stop(owners), Code::PermissionDenied, "another user");
    grpc.stop_session(StopSessionRequest { stop_all: true, ..Default::default() }).unwrap();
    assert!(Trace::open(&site.home().join("output/anonymous/t")).receipt().is_final);
    assert_eq!(site.sessions()[0]["state"], "running");

    let (mut own, only_root) = (ProfilerClient::new(grpc.channel.clone()), "only root and the daemon's owner");
    assert_refused(
        grpc.wait(own.install_plugin(tokio_stream::iter([InstallPluginRequest::default()]))),
        Code::PermissionDenied,
        only_root,
    );
    assert_refused(
        grpc.wait(own.remove_plugin(RemovePluginRequest { name: "puppet".into() })),
        Code::PermissionDenied,
        only_root,
    );
    assert_refused(grpc.wait(own.shutdown(ShutdownRequest {})), Code::PermissionDenied, only_root);
}

#[test]
fn a_client_with_no_token_gets_no_kernel_addresses_and_a_quota_on_the_disk() {
    let site = puppet::site();
    site.settings("[limits]\nguest_output_mib = 1");
    let daemon = site.daemon(&["--no-auth"]);
    let mut grpc = Grpc::new(&site, &daemon);
    grpc.token = None;
    let ftrace = plugin_config("ftrace-plugin", 0, "ftrace_events: 'oom/mark_victim' parse_ksyms: true");
    let config =
        format!("session_config {{ result_file: 't' }} {ftrace} {}", plugin_config("puppet", 5, "padding: 50000"));
    let id = grpc.run(&config);
    wait_until("the quota to end the capture", || site.sessions()[0]["state"] == "stopped");
    grpc.stop(id).unwrap();
    let trace = Trace::open(&site.home().join("output/anonymous/t"));
    assert!((800 << 10..=1 << 20).contains(&trace.path.metadata().unwrap().len()));
    assert!(!trace.plugin("ftrace-plugin").grants.contains(&"see kernel addresses".to_owned()));
    assert!(trace.records("ftrace-plugin").iter().all(|result| result["symbols_detail"].is_null()));
    assert_refused(grpc.start(id), Code::ResourceExhausted, "is full");
    assert_refused(grpc.create(&config), Code::ResourceExhausted, "guest_output_mib");
}

#[test]
fn only_loopback_is_listened_on() {
    let site = Site::uncached();
    for address in ["0.0.0.0:0", "[::]:0"] {
        site.ours("hiprofilerd", &["--listen", address]).run().fails_with("is not a loopback address");
    }
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    site.ours("hiprofilerd", &["--listen", &taken.local_addr().unwrap().to_string()]).run().fails_with("in use");
    assert!(!site.home().join("hiprofilerd.sock").exists());
}

#[test]
fn the_first_daemon_takes_upstreams_port_and_the_second_a_free_one() {
    require_root!();
    require_program!("ip");
    let (first, second) = (Site::uncached(), Site::uncached());
    // A network namespace of its own has the usual port range, and nothing listening.
    let script = r#"ip link set lo up && for home in "$1" "$2"; do HIPROFILER_HOME=$home "$0" -s -q; done
        for home in "$1" "$2"; do HIPROFILER_HOME=$home "$0" -k; done"#;
    let mut command = first.command("unshare");
    command.args(["-n", "sh", "-c", script]).args([first.program("hiprofiler_cmd"), first.home(), second.home()]);
    let printed = command.run().ok().stdout;
    let other = printed.strip_prefix("OK\nip:127.0.0.1\nport:50051\nOK\nip:127.0.0.1\nport:").expect(&printed);
    assert!(!matches!(other.trim_end().parse::<u16>().unwrap(), 0 | 50051));
}
