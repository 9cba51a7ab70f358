//! What the control page of earlier releases stored.

use serde_json::json;

use super::Control;
use crate::support::*;

#[test]
fn the_first_releases_device_config_and_capture_are_all_there() {
    let (site, id) = (Site::new(), "20261231-013958");
    let stored = repository("tests/fixtures/release-0.1/home");
    site.command("cp").arg("-rT").arg(stored).arg(site.home()).run().ok();
    let control = Control::start(&site);
    assert_eq!(control.get("devices", &[]), json!([{"name": "Lab board", "address": "ssh://root@board:22"}]));
    let config = control.get("configs/file", &[("name", "memory.pbtxt")]);
    assert_contains(config.as_str().unwrap(), "PMEM_MEM_TOTAL");
    assert_eq!(control.get(&format!("captures/{id}/config"), &[]), config);

    let about = &control.finished(id)["about"];
    assert_eq!((&about["name"], &about["tally"]["plugins"][0]["records"]), (&json!("Cold start"), &json!(6)));
    assert_eq!(control.trace(id).records("memory-plugin").len(), 6);
    assert_eq!(control.ok(&format!("POST captures/{id}/open"), &[], ""), 1);
}
