//! `--target ssh://`, against an sshd that the test starts on loopback.

use std::fs;
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use crate::support::*;

pub struct Sshd {
    _process: Running,
    pub target: String,
    pub client: String,
}

impl Sshd {
    /// Logs in to the `device` site, which has our programs on its PATH.
    pub fn start(device: &Site) -> Self {
        let path = |name: &str| device.path(name).display().to_string();
        for key in ["host-key", "user-key"] {
            Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &path(key)]).run().ok();
        }
        device.program("hiprofilerd");
        // sshd needs an account and a folder that only its package would make, so it gets its own view of both.
        let accounts = format!("tester:*:0:0::{}:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n", path(""));
        fs::write(path("passwd"), accounts).unwrap();
        let script = "mount --bind passwd /etc/passwd && mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd &&
            { test -d /var/empty || { mount -t tmpfs tmpfs /var && mkdir /var/empty; }; } &&
            exec \"$0\" -D -e -f \"$PWD/sshd_config\"";
        let sshd = hiprofiler_skip::find_program("sshd").unwrap().canonicalize().unwrap();
        let (process, port) = wait_for("a free port", || {
            let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let settings = [
                format!("ListenAddress 127.0.0.1:{port}"),
                format!("HostKey {}\nAuthorizedKeysFile {}", path("host-key"), path("user-key.pub")),
                format!("SetEnv PATH={}:/usr/bin:/bin HIPROFILER_HOME={}", path("bin"), path("home")),
                // As a talkative login script would.
                "ForceCommand printf 'Welcome'; eval \"exec $SSH_ORIGINAL_COMMAND\"".into(),
                "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none".into(),
            ];
            fs::write(path("sshd_config"), settings.join("\n")).unwrap();
            let mut process = device.command("unshare").args(["-m", "sh", "-c", script]).arg(&sshd).start();
            wait_until("sshd", || {
                process.stderr().contains("listening") || process.child.try_wait().unwrap().is_some()
            });
            let said = process.stderr();
            assert!(said.contains("listening") || said.contains("already in use"), "{said}");
            said.contains("listening").then_some((process, port))
        });
        fs::write(
            path("known_hosts"),
            format!("[127.0.0.1]:{port} {}", fs::read_to_string(path("host-key.pub")).unwrap()),
        )
        .unwrap();
        let client = format!(
            "ssh -F none -o BatchMode=yes -o IdentitiesOnly=yes -o UserKnownHostsFile={} -i {}",
            path("known_hosts"),
            path("user-key")
        );
        Self { _process: process, target: format!("ssh://tester@127.0.0.1:{port}"), client }
    }

    fn aim(&self, mut command: Command) -> Command {
        command.env("HIPROFILER_SSH", &self.client).args(["--target", &self.target]);
        command
    }
}

#[test]
fn upload_record_snapshot_and_dump_with_and_without_a_daemon_on_the_device() {
    require_root!();
    require_program!("sshd");
    let (laptop, device) = (Site::uncached(), Site::new());
    let sshd = Sshd::start(&device);
    let remote = |arguments: &[&str]| sshd.aim(laptop.hiprofiler(arguments));
    remote(&["plugin", "install", "--yes"]).arg(puppet::file()).run().ok();
    assert!(device.home().join("plugins/puppet.toml").exists() && !laptop.home().join("plugins").exists());

    for has_daemon in [false, true] {
        let _daemon = has_daemon.then(|| device.daemon(&[]));
        let arguments = ["record", "--plugin", "puppet:tag: 'from afar'", "--keep-last", "600", "-o", "t"];
        let mut recording = remote(&arguments).process_group(0).start();
        recording.wait_for_text("Recording as session");
        let session: serde_json::Value =
            serde_json::from_str(&remote(&["session", "list", "--json"]).run().ok().stdout).unwrap();
        remote(&["session", "snapshot", &session["id"].to_string(), "-o", "snapshot"]).run().ok();
        // Ctrl-C reaches ssh too, and must not cut the connection.
        rustix::process::kill_process_group(rustix::process::Pid::from_child(&recording.child), Signal::INT).unwrap();
        recording.wait().ok();
        puppet::assert_complete(&Trace::open(&laptop.path("t")), "puppet");
        for file in ["t", "snapshot"] {
            assert_contains(
                &laptop.hiprofiler(&["dump", file]).run().ok().stdout,
                "\"tag\":\"from afar\",\"sequence\":1",
            );
            assert!(!device.path(file).exists());
        }
    }

    let mut upstream = sshd.aim(laptop.hiprofiler_cmd(&["-c", "-", "-o", "u", "-t", "0.1", "-s", "-k"]));
    upstream.input(plugin_config("puppet", 10, "")).run().ok();
    puppet::assert_complete(&Trace::open(&laptop.path("u")), "puppet");
    remote(&["record", "--memory"]).args(["--", "true"]).run().fails_with("the daemon launches nothing");
    remote(&["plugin", "list"])
        .env("HIPROFILER_REMOTE_DAEMON", "absent")
        .run()
        .fails_with("absent is missing on tester@127.0.0.1");
}

#[test]
fn stat_and_list_work_on_the_device() {
    require_root!();
    require_program!("sshd");
    let (laptop, device) = (Site::uncached(), Site::new());
    let sshd = Sshd::start(&device);
    let remote = |arguments: &[&str]| sshd.aim(laptop.hiprofiler(arguments));
    assert_eq!(remote(&["list", "sw"]).run().ok().stdout, device.hiprofiler(&["list", "sw"]).run().ok().stdout);

    let mut caller = Command::new(workload("sampled")).args(["calls", "77"]).start();
    caller.wait_for_text("ready");
    let pid = caller.pid().to_string();
    let mut stat = remote(&["stat", "--json", "-e", "syscalls:sys_enter_getppid", "-p", &pid]).start();
    stat.wait_for_text("Counting");
    caller.signal(Signal::USR1);
    assert_contains(&stat.wait().ok().stdout, "\"count\":77,");

    let mut endless = remote(&["stat", "-e", "cpu-clock"]).process_group(0).start();
    endless.wait_for_text("Counting");
    rustix::process::kill_process_group(rustix::process::Pid::from_child(&endless.child), Signal::INT).unwrap();
    assert_contains(&endless.wait().ok().stdout, "CPUs used");
    remote(&["stat", "-e", "cycels"]).run().fails_with("is no event");
    remote(&["stat"]).arg("true").run().fails_with("launches nothing");
    remote(&["list"]).env("HIPROFILER_REMOTE_DAEMON", "absent").run().fails_with("absent is missing");
}
