//! Scripts, run as a user would type them.

use std::path::Path;
use std::process::Command;

use super::Site;

impl Site {
    /// Runs in the site, with our programs on the PATH, and ends at the first command that fails.
    pub fn shell(&self, script: &str) -> Command {
        let programs = Path::new(env!("CARGO_BIN_EXE_hiprofiler")).parent().unwrap();
        let mut shell = self.command("/bin/bash");
        // The repository's own target folder, where the SDK's dependencies are already built.
        shell.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
        shell.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
        shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        shell.args(["-ec", script]);
        shell
    }
}

/// The fenced blocks of a page: what follows the opening fence, and the lines inside.
pub fn blocks_of(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap_or((block, "")))
}

/// A page as one script. Each `sh` block is run, and each block whose language is followed by a path is written to
/// that path.
pub fn script_of(page: &str) -> String {
    let steps = blocks_of(page).map(|(label, body)| match label.split_once(' ') {
        Some((_, path)) => format!("cat > {path} <<'END_OF_FILE'\n{body}\nEND_OF_FILE\n"),
        None if label == "sh" => format!("{body}\n"),
        None => String::new(),
    });
    steps.collect()
}
