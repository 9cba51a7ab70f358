//! What stands on Windows and macOS for the commands that need Linux. Each is refused by name.

use std::process::ExitCode;

use anyhow::Result;

/// Linux's main thread has this much, and Windows' an eighth.
const STACK_BYTES: usize = 8 << 20;

pub fn run(main: fn() -> Result<ExitCode>) -> Result<ExitCode> {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(main)?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Whatever was typed.
#[derive(clap::Args)]
pub struct Anything {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _words: Vec<std::ffi::OsString>,
}

pub async fn count<R, L, S, F: ?Sized>(_request: R, _launched: L, _stop: S, _show: &mut F) -> Result<()> {
    anyhow::bail!("`stat` needs Linux: {}", hiprofiler_client::connection::NAME_A_TARGET)
}

pub mod serving {
    pub fn run(_: crate::daemon::Options) -> anyhow::Result<super::ExitCode> {
        anyhow::bail!("`hiprofilerd` needs Linux: run it on the machine to profile, and reach that with --target")
    }
}

pub mod agent {
    pub use super::Anything as Options;

    pub fn run(_: &Options) -> anyhow::Result<super::ExitCode> {
        anyhow::bail!("`agent` needs Linux: run it on the machine to profile")
    }
}

pub mod doctor {
    pub fn run() -> anyhow::Result<super::ExitCode> {
        anyhow::bail!("`doctor` needs Linux: run it on the machine to profile")
    }
}

pub mod test {
    pub use super::Anything as Options;

    pub fn run(_: &Options) -> anyhow::Result<super::ExitCode> {
        anyhow::bail!(
            "`plugin test` needs Linux, for its sandbox: run it there, or try the plugin with `plugin install --target` \
             and `record --target`"
        )
    }
}

pub mod background {
    use anyhow::Result;

    pub enum Background {}

    impl Background {
        pub fn fork() -> Result<Result<Self, super::ExitCode>> {
            anyhow::bail!("`start` and --nonblock need Linux: record with -t, and end it early with Ctrl-C")
        }

        pub fn detach(self) -> Result<()> {
            match self {}
        }
    }
}
