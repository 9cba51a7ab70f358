//! Runs the scripts of analyzer/page/tests.

use std::process::Command;

use serde_json::Value;

use crate::support::{CommandExt, repository};

/// Returns from the test, as skipped, unless [`browse`] can run.
macro_rules! require_browser {
    () => {
        $crate::support::require_program!("node");
        $crate::support::require_program!("chromium");
        $crate::support::require!(
            $crate::support::repository("analyzer/page").join("node_modules/playwright-core").exists(),
            "it needs `npm ci` in analyzer/page"
        );
    };
}
pub(crate) use require_browser;

/// Opens `url` in headless Chromium, and runs analyzer/page/tests/SCRIPT.ts on it with `given`. Gives what the script
/// returns. Fails if the script does, if the page logs an error, or if it asks anything of another place than `url`'s.
#[track_caller]
pub fn browse(script: &str, url: &str, given: &Value) -> Value {
    browse_in("chromium", script, url, given)
}

/// The same in `chromium` or `firefox-esr`.
#[track_caller]
pub fn browse_in(browser: &str, script: &str, url: &str, given: &Value) -> Value {
    let mut node = Command::new("node");
    node.env("PAGE_BROWSER", browser).arg(repository("analyzer/page/tests/run.mjs")).args([
        script,
        url,
        &given.to_string(),
    ]);
    serde_json::from_str(node.run().ok().stdout.lines().last().unwrap()).unwrap()
}
