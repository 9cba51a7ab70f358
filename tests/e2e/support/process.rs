//! Running programs, under a watchdog.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{assert_contains, wait_for, wait_until};

pub trait CommandExt {
    /// Starts it, and keeps its output.
    fn start(&mut self) -> Running;
    /// Gives it this on standard input.
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;
    /// Runs it to its end.
    fn run(&mut self) -> Finished {
        self.start().wait()
    }
}

impl CommandExt for Command {
    fn start(&mut self) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        // A program that was just written is busy until every thread that forked meanwhile has reached exec.
        let child = wait_for("the program's file to be closed", || match self.spawn() {
            Err(error) if error.kind() == std::io::ErrorKind::ExecutableFileBusy => None,
            spawned => Some(spawned.unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"))),
        });
        Running { child, stdout, stderr }
    }

    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.rewind().unwrap();
        self.stdin(Stdio::from(file))
    }
}

/// A process that the test started. It is killed when this is dropped.
pub struct Running {
    pub child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Waits until either output has this text.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        wait_until(text, || {
            let exited = self.child.try_wait().unwrap();
            let output = self.stdout() + &self.stderr();
            assert!(output.contains(text) || exited.is_none(), "it ended, {exited:?}, before {text:?}:\n{output}");
            output.contains(text)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let status = wait_for("a program to exit", || self.child.try_wait().unwrap());
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// The pids of its children, from all of its threads.
    pub fn children(&self) -> Vec<u32> {
        children_of(self.pid())
    }
}

pub fn children_of(parent: u32) -> Vec<u32> {
    let pids = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_child = |pid: &u32| {
        let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
        String::from_utf8_lossy(&status).contains(&format!("\nPPid:\t{parent}\n"))
    };
    pids.filter(is_child).collect()
}

/// A line of /proc/PID/status, without its key and unit.
pub fn proc_status(pid: u32, key: &str) -> Option<String> {
    let status = String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_end_matches(" kB").to_owned())
}

/// Whether a process has exited. An orphan stays a zombie where init is slow to reap it.
pub fn is_gone(pid: u32) -> bool {
    proc_status(pid, "State").is_none_or(|state| state.starts_with('Z'))
}

/// For a descendant of a process that the test started.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts that it exited with 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Asserts that it exited by itself, not with 0, and with this in its message.
    #[track_caller]
    pub fn fails_with(self, message: &str) -> Self {
        assert!(self.status.code().is_some_and(|code| code != 0), "{}\n{}{}", self.status, self.stdout, self.stderr);
        assert_contains(&self.stderr, message);
        self
    }
}
