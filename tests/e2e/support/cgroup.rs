//! A cgroup of the test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Site;

pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// The hierarchy whose root has this file, in any layout.
    pub fn root_with(file: &str) -> Option<PathBuf> {
        ["", "unified", "pids"]
            .iter()
            .map(|name| Path::new("/sys/fs/cgroup").join(name))
            .find(|root| root.join(file).exists())
    }

    pub fn new(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        Self(folder)
    }

    /// A program that runs inside.
    pub fn command(&self, site: &Site, program: impl AsRef<Path>) -> Command {
        let mut shell = site.command("sh");
        shell.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&self.0).arg(program.as_ref());
        shell
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // Its last processes may still be exiting.
        let is_busy = |_: &u32| fs::remove_dir(&self.0).is_err_and(|it| it.kind() == std::io::ErrorKind::ResourceBusy);
        (0..500).take_while(is_busy).for_each(|_| std::thread::sleep(std::time::Duration::from_millis(10)));
    }
}
