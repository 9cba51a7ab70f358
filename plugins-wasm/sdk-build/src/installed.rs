//! Leaves the work to the installed `hiprofiler`, which has the compiler in it already.

use std::error::Error;
use std::process::Command;

pub fn write_messages() -> Result<(), Box<dyn Error>> {
    let program = std::env::var_os(crate::PROGRAM_VARIABLE).unwrap_or_else(|| "hiprofiler".into());
    let fault = match Command::new(&program).args(["plugin", "write-messages"]).status() {
        Ok(status) if status.success() => return Ok(()),
        // It has said what is wrong with the schema.
        Ok(status) if status.code() == Some(1) => std::process::exit(1),
        Ok(status) => format!("{} failed ({status})", program.display()),
        Err(error) => format!("cannot run {}: {error}", program.display()),
    };
    let remedy =
        "Put a current hiprofiler on the PATH, or give hiprofiler-sdk-build the feature \"compiler\" in Cargo.toml";
    Err(format!("{fault}. {remedy}").into())
}
