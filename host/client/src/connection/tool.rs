//! Running the user's ssh, hdc or adb.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
#[cfg(unix)]
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

const QUOTED_BYTES: i64 = 2048;

pub fn setting(variable: &str, default: &str) -> String {
    std::env::var(variable).ok().filter(|value| !value.is_empty()).unwrap_or(default.into())
}

/// The variable that replaces a tool.
pub fn variable(tool: &str) -> String {
    format!("HIPROFILER_{}", tool.to_uppercase())
}

/// Through a shell, as git runs GIT_SSH_COMMAND, so that the setting may have options.
#[cfg(unix)]
fn script(tool: &str, first: &str) -> Command {
    let (setting, mut command) = (setting(&variable(tool), tool), Command::new("sh"));
    let (words, name) = if Path::new(&setting).is_file() { ("\"$0\"", &*setting) } else { (&*setting, tool) };
    command.arg("-c").arg(format!("{first}exec {words} \"$@\"")).arg(name);
    command
}

/// Runs the tool once this process has ended, however that comes. Windows has no shell that could wait for it.
pub fn after_our_end(tool: &str) -> Option<Command> {
    cfg_select! {
        unix => {
            use std::process::Stdio;
            let mut command = script(tool, "read -r _; ");
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            Some(command)
        }
        _ => {
            let _ = tool;
            None
        }
    }
}

/// Ctrl-C ends the capture, and not its connection.
#[cfg(unix)]
pub fn command(tool: &str) -> Command {
    let mut command = script(tool, "");
    if tool != "ssh" {
        command.process_group(0);
        return command;
    }
    // SAFETY: `signal` is safe between fork and exec. ssh keeps the terminal, for its prompts, and leaves an ignored
    // signal ignored.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_IGN);
            Ok(())
        })
    };
    command
}

/// The setting is a file, or words with quotes. Ctrl-C does not reach a new process group.
#[cfg(windows)]
pub fn command(tool: &str) -> Command {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    let setting = setting(&variable(tool), tool);
    let words = shlex::split(&setting.replace('\\', "\\\\")).filter(|_| !Path::new(&setting).is_file());
    let (program, options) = words.as_deref().and_then(<[_]>::split_first).unwrap_or((&setting, &[]));
    let mut command = Command::new(program);
    std::os::windows::process::CommandExt::creation_flags(command.args(options), CREATE_NEW_PROCESS_GROUP);
    command
}

/// The end of the file, with a line break before each line.
pub fn last_words(mut file: File) -> String {
    let mut bytes = Vec::new();
    let _ = file.seek(SeekFrom::End(-QUOTED_BYTES)).or_else(|_| file.seek(SeekFrom::Start(0)));
    let _ = file.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).trim().lines().flat_map(|line| ["\n", line]).collect()
}
