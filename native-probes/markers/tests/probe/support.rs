use std::io::{BufRead, BufReader, Lines};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use hiprofiler_access::{Access, Guest};
use hiprofiler_manifest::Capabilities;
use hiprofiler_marker_format::tags;
use hiprofiler_markers_probe::{Batch, MarkerProbe, Options};

pub const NOBODY: u32 = 65534;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("marking");
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-I"]).arg(root.join("native-probes/meter/c"));
    assert!(cc.arg(root.join("tests/workloads/marking.c")).arg("-o").arg(&program).status().unwrap().success());
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    program
});

/// A process name that no other test uses, since each capture sees the whole machine.
pub fn unique_name() -> String {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    format!("m{}-{}", std::process::id(), SERIAL.fetch_add(1, Ordering::Relaxed))
}

/// A run of tests/workloads/marking.c.
pub struct App {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl App {
    /// As `nobody` if the tests run as root.
    pub fn spawn(name: &str, scene: &str, number: u32) -> Self {
        // Through its descriptor, because `nobody` may not enter the build folder.
        let program = std::fs::File::open(&*PROGRAM).unwrap();
        let mut command = Command::new(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&program)));
        if hiprofiler_skip::is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Self::run(command.args([name, scene, &number.to_string()]))
    }

    /// Waits until it has set the library up.
    pub fn ready(name: &str, scene: &str, number: u32) -> Self {
        let mut app = Self::spawn(name, scene, number);
        assert_eq!(app.line(), "ready");
        app
    }

    /// As root, under `unshare`.
    pub fn ready_in_namespaces(options: &[&str], name: &str, scene: &str) -> Self {
        let mut app = Self::run(Command::new("unshare").args(options).arg(&*PROGRAM).args([name, scene]));
        assert_eq!(app.line(), "ready");
        app
    }

    fn run(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn line(&mut self) -> String {
        self.output.next().expect("the app ended").unwrap()
    }

    pub fn release(&mut self) {
        self.child.stdin.take();
    }

    /// Lets it play its scene, and returns what it printed.
    pub fn play(&mut self) -> Vec<String> {
        self.release();
        let lines = self.output.by_ref().map(Result::unwrap).collect();
        let status = self.child.wait().unwrap();
        assert!(status.success(), "{status}");
        lines
    }
}

impl Drop for App {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn access(processes: &str, guest: Option<Guest>) -> Access {
    Access { granted: Capabilities::from_toml(&format!("markers = true\nprocesses = ['{processes}']")).unwrap(), guest }
}

pub fn options(name: &str) -> Options {
    Options { tags: tags::ALL, apps: vec![name.to_owned()], ..Options::default() }
}

pub fn capture(options: Options) -> MarkerProbe {
    MarkerProbe::open(&access("all", None), options).unwrap()
}

pub fn finish(mut probe: MarkerProbe) -> Batch {
    let mut all = Batch::default();
    probe.stop();
    while probe.deadline().is_some() {
        all.append(probe.read());
    }
    assert_eq!(probe.abandon(), Batch::default());
    all
}

/// Without their newlines.
pub fn texts(batch: &Batch) -> Vec<&str> {
    batch.markers.iter().map(|marker| marker.text.strip_suffix('\n').unwrap()).collect()
}

/// The losses whose cause has these words.
pub fn lost(batch: &Batch, words: &str) -> u64 {
    batch.losses.iter().filter(|loss| loss.cause.contains(words)).map(|loss| loss.count).sum()
}

pub fn now_ns(clock: rustix::time::ClockId) -> u64 {
    let now = rustix::time::clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
