//! The main paths of each page, in Debian's Firefox.

use serde_json::json;

use super::browser::{browse_in, require_browser};
use super::traces::{frames_trace, open};
use super::{Viewer, scripts};
use crate::support::{CommandExt, Site, meminfo_config, require_program};

const FIREFOX: &str = "firefox-esr";

#[test]
fn the_timeline_and_the_report_work_in_firefox() {
    require_browser!();
    require_program!("firefox-esr");
    let (_site, viewer) = open(frames_trace(), &["--budget=10"]);
    browse_in(FIREFOX, "causes", &viewer.url, &json!({}));
    let (site, viewer) = open(scripts::trace(&[50, 150]), &[]);
    browse_in(FIREFOX, "scripts-timeline", &viewer.url, &json!({}));
    browse_in(FIREFOX, "scripts-report", &scripts::report(&site), &json!("report"));
}

#[test]
fn the_control_page_works_in_firefox() {
    require_browser!();
    require_program!("firefox-esr");
    let site = Site::new();
    let (sleeper, viewer) = (site.command("sleep").arg("3600").start(), Viewer::start(&mut site.hiprofiler(&["view"])));
    browse_in(FIREFOX, "control-edits", &viewer.url, &json!({"pid": sleeper.pid(), "configs": [meminfo_config()]}));
}
