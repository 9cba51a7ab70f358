//! A folder with its own `HIPROFILER_HOME`, and the programs run in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use super::{CommandExt, Finished, Running, Signal, Trace, wait_until};

const PROGRAMS: [(&str, &str); 3] = [
    ("hiprofiler", env!("CARGO_BIN_EXE_hiprofiler")),
    ("hiprofiler_cmd", env!("CARGO_BIN_EXE_hiprofiler_cmd")),
    ("hiprofilerd", env!("CARGO_BIN_EXE_hiprofilerd")),
];

pub struct Site {
    folder: tempfile::TempDir,
    /// Who runs the programs, when it is not the test's own user.
    user: Option<u32>,
    files: AtomicU32,
}

impl Site {
    /// Shares one cache of machine code with the other tests, to save compiling the same plugins in each.
    pub fn new() -> Self {
        let site = Self::uncached();
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("machine-code");
        fs::create_dir_all(&cache).unwrap();
        fs::create_dir(site.home().join("cache")).unwrap();
        std::os::unix::fs::symlink(cache, site.home().join("cache/machine-code")).unwrap();
        site
    }

    pub fn uncached() -> Self {
        let site = Self { folder: tempfile::tempdir().unwrap(), user: None, files: AtomicU32::new(0) };
        fs::create_dir(site.home()).unwrap();
        for folder in [site.path(""), site.home()] {
            fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
        }
        // Or a test that samples the whole machine would read the memory of other people's programs.
        fs::DirBuilder::new().mode(0o700).create(site.home().join("removed")).unwrap();
        site.unwinder_marks().for_each(|mark| fs::write(mark, "").unwrap());
        site
    }

    /// As a user has it. Only for tests that name their targets.
    pub fn with_unwinders() -> Self {
        let site = Self::new();
        site.unwinder_marks().for_each(|mark| fs::remove_file(mark).unwrap());
        site
    }

    fn unwinder_marks(&self) -> impl Iterator<Item = PathBuf> {
        ["cpython", "hotspot", "v8"].into_iter().map(|name| self.home().join(format!("removed/{name}-unwinder")))
    }

    /// Belongs to another user, who runs every program in it. Needs root. The uid needs no account.
    pub fn of_user(uid: u32) -> Self {
        let site = Self { user: Some(uid), ..Self::uncached() };
        for folder in [site.path(""), site.home(), site.home().join("removed")] {
            std::os::unix::fs::chown(folder, Some(uid), Some(uid)).unwrap();
        }
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.home().join("token")).unwrap().trim().to_owned()
    }

    /// The sessions of every daemon in the home, as `session list --json` shows them.
    pub fn sessions(&self) -> Vec<serde_json::Value> {
        let listed = self.hiprofiler(&["session", "list", "--json"]).run().ok();
        listed.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn settings(&self, toml: &str) {
        fs::write(self.home().join("settings.toml"), toml).unwrap();
    }

    /// A program of ours where any user can run it, which the build folder may not be.
    pub fn program(&self, name: &str) -> PathBuf {
        self.share(Path::new(PROGRAMS.iter().find(|(known, _)| *known == name).unwrap().1))
    }

    /// The same file, inside the site.
    pub fn share(&self, file: &Path) -> PathBuf {
        let shared = self.path("bin").join(file.file_name().unwrap());
        if !shared.exists() {
            fs::create_dir_all(self.path("bin")).unwrap();
            fs::set_permissions(self.path("bin"), Permissions::from_mode(0o755)).unwrap();
            fs::hard_link(file, &shared).or_else(|_| fs::copy(file, &shared).map(drop)).unwrap();
        }
        shared
    }

    /// Any program, run in the site by its user.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path("")).env("HIPROFILER_HOME", self.home()).stdin(Stdio::null());
        command.env_remove("SUDO_UID").env_remove("SUDO_GID");
        if let Some(uid) = self.user {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// Root's perf mounts tracefs and leaves it so, which must not outlast it.
    pub fn linux_perf(&self) -> Command {
        let mut command = self.command(if hiprofiler_skip::is_root() { "unshare" } else { "env" });
        command.args(hiprofiler_skip::is_root().then_some("-m")).arg("perf");
        command
    }

    pub fn hiprofiler(&self, arguments: &[&str]) -> Command {
        self.ours("hiprofiler", arguments)
    }

    pub fn hiprofiler_cmd(&self, arguments: &[&str]) -> Command {
        self.ours("hiprofiler_cmd", arguments)
    }

    pub fn ours(&self, name: &str, arguments: &[&str]) -> Command {
        let built = PROGRAMS.iter().find(|(known, _)| *known == name).unwrap().1;
        let mut command = self.command(if self.user.is_some() { self.program(name) } else { built.into() });
        command.args(arguments);
        command
    }

    /// Starts the shared daemon, on a free port, and waits until it listens.
    pub fn daemon(&self, arguments: &[&str]) -> Daemon {
        let mut process = self.ours("hiprofilerd", &["--listen", "127.0.0.1:0"]).args(arguments).start();
        process.wait_for_text("listening on");
        wait_until("the whole line", || process.stderr().ends_with('\n'));
        let port = process.stderr().split("127.0.0.1:").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
        Daemon { process, port }
    }

    /// Starts `hiprofiler_cmd` on this config, and returns once its plugins are armed.
    #[track_caller]
    pub fn capture(&self, config: &str) -> Capture {
        let path = self.new_trace_path();
        let mut process = self.hiprofiler_cmd(&["-c", "-", "-t", "3600", "-o"]).arg(&path).input(config).start();
        process.wait_for_text("tracing ");
        Capture { process, path }
    }

    /// Starts `hiprofiler record` with these arguments, and returns once its plugins are armed.
    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> Capture {
        let path = self.new_trace_path();
        let mut process = self.hiprofiler(&["record", "-o"]).arg(&path).args(arguments).start();
        process.wait_for_text("Recording as session");
        Capture { process, path }
    }

    /// Installs a plugin with all that it asks for, unless `narrowing` says less.
    #[track_caller]
    pub fn install(&self, plugin: &Path, narrowing: &[&str]) -> Finished {
        self.hiprofiler(&["plugin", "install", "--yes", "--reset-grant"])
            .arg(self.user.map_or(plugin.into(), |_| self.share(plugin)))
            .args(narrowing)
            .run()
            .ok()
    }

    fn new_trace_path(&self) -> PathBuf {
        self.path(&format!("trace{}.htrace", self.files.fetch_add(1, Ordering::Relaxed)))
    }
}

pub struct Daemon {
    pub process: Running,
    pub port: u16,
}

impl Drop for Daemon {
    /// Lets it remove its tracefs instances, which a kill would not.
    fn drop(&mut self) {
        if self.process.child.try_wait().unwrap().is_none() {
            self.process.signal(Signal::TERM);
            self.process.signal(Signal::CONT);
            let _ = self.process.child.wait();
        }
    }
}

/// A running `hiprofiler_cmd` or `hiprofiler record`.
pub struct Capture {
    pub process: Running,
    pub path: PathBuf,
}

impl Capture {
    /// Waits until the file has this many records of that name.
    #[track_caller]
    pub fn wait_for_records(&self, name: &str, count: usize) {
        wait_until(name, || Trace::count_records(&self.path, name) >= count);
    }

    /// Ends it as Ctrl-C does, and asserts that it succeeded.
    #[track_caller]
    pub fn stop(self) -> Trace {
        self.process.signal(Signal::INT);
        self.finish()
    }

    /// Waits for it to end by itself, and asserts that it succeeded.
    #[track_caller]
    pub fn finish(mut self) -> Trace {
        let finished = self.process.wait().ok();
        Trace::open(&self.path).with_output(finished)
    }
}
