//! An installed plugin is aimed and offered as a built-in one is.

use crate::support::*;

const CAPABILITIES: &str = "[capabilities]";

fn install_with_presets(site: &Site, presets: &str) {
    site.install(&puppet::variant(site, &[(CAPABILITIES, &format!("{presets}\n{CAPABILITIES}"))]), &[]);
}

fn first_record(site: &Site, arguments: &[&str]) -> (puppet::Record, Trace) {
    let trace = site.record(&[&["--duration", "0.1"], arguments].concat()).finish();
    (puppet::records(&trace, "puppet").remove(0), trace)
}

#[test]
fn a_plugin_is_told_the_target_within_its_grant() {
    let site = puppet::site();
    let sleepers = [(); 2].map(|()| site.command("sleep").arg("600").start());
    let [first, second] = [0, 1].map(|index| sleepers[index].pid());
    let told = |arguments: &[&str]| first_record(&site, &[&["--plugin", "puppet:read: 'target'"], arguments].concat());
    assert_eq!(told(&[]).0.read, "the whole system");
    assert_eq!(told(&["-t", &first.to_string()]).0.read, format!("[{first}] [{first}] \"\" false"));
    assert_eq!(told(&["--app", "yet-to-start"]).0.read, "[] [] \"yet-to-start\" false");

    site.install(&puppet::file(), &["--processes", &format!("pid:{first},name:sh")]);
    let (record, trace) = told(&["-p", &format!("{first},{second}")]);
    assert_eq!(record.read, format!("[{first}] [] \"\" false"));
    assert_contains(&trace.stderr, "puppet: it may not observe 1 of the target's processes");
    assert_eq!(told(&["-p", &second.to_string()]).0.read, "Denied");
    assert_eq!(told(&["--app", "yet-to-start"]).0.read, "Denied");

    let trace = site.record(&["--plugin", "puppet:read: 'target'", "--", "sh", "-c", "echo $$"]).finish();
    assert_eq!(puppet::records(&trace, "puppet")[0].read, format!("[{}] [] \"\" true", trace.stdout.trim()));
    let mut meta = site.hiprofiler(&["query"]);
    meta.arg(&trace.path).arg("SELECT value FROM meta WHERE name = 'command'");
    assert_contains(&meta.run().ok().stdout, "sh -c \"echo $$\"");
}

#[test]
fn a_strangers_preset_is_chosen_by_name_and_aimed() {
    let site = Site::new();
    install_with_presets(
        &site,
        "[presets.dance]\ntitle = 'Dance'\nconfig = 'padding: 3'\nfor_pids = \"tag: '$pids'\"\nfor_name = 'tag: $name'",
    );
    let pid = std::process::id().to_string();
    assert_eq!(first_record(&site, &["--preset", "dance", "-p", &pid]).0.tag, format!("[{pid}]"));
    assert_eq!(first_record(&site, &["--preset", "dance", "--app", "a\" b: '"]).0.tag, "a\" b: '");
    site.hiprofiler(&["record", "--preset", "dance"]).run().fails_with("recording dance needs processes");
    site.hiprofiler(&["record", "--preset", "danse"]).run().fails_with("scheduling, syscalls, load, dance");
}

#[test]
fn a_strangers_preset_takes_over_none_of_ours() {
    let site = Site::new();
    install_with_presets(&site, "[presets.memory]\ntitle = 'Memory'\nconfig = \"tag: 'theirs'\"");
    for ours in [&["--memory"][..], &["--preset", "memory"]] {
        let plugins = site.record(&[ours, &["true"]].concat()).finish().receipt().plugins;
        assert_eq!(Vec::from_iter(plugins.iter().map(|it| it.plugin.as_str())), ["memory-plugin"]);
    }
    assert_eq!(first_record(&site, &["--preset", "puppet/memory"]).0.tag, "theirs");
}

#[test]
fn a_strangers_preset_names_no_file() {
    let site = Site::new();
    install_with_presets(
        &site,
        "[side_files.notes]\nfield = 'output_file'\n[presets.p]\ntitle = 'P'\nconfig = \"output_file: 'precious'\"",
    );
    site.hiprofiler(&["record", "--preset", "p", "true"]).run().fails_with("only you may name a file");
}
