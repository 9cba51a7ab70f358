//! Makes and builds projects. These are in C, which builds in a second: the tutorial's test builds one in Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hiprofiler_manifest::Package;
use hiprofiler_plugin_build::{Inspection, Language, build, create};
use hiprofiler_skip::require_program;
use tempfile::TempDir;

fn project(name: &str) -> (TempDir, PathBuf) {
    let parent = tempfile::Builder::new().prefix("with a space 和").tempdir().unwrap();
    let folder = parent.path().join(name);
    create(&folder, Language::C).unwrap();
    (parent, folder)
}

fn edit(path: &Path, change: impl Fn(String) -> Vec<u8>) {
    fs::write(path, change(fs::read_to_string(path).unwrap())).unwrap();
}

fn error_after(file: &str, from: &str, to: &str) -> String {
    let (_parent, folder) = project("p");
    edit(&folder.join(file), |text| text.replace(from, to).into());
    format!("{:#}", build(&folder).unwrap_err())
}

#[test]
fn a_project_gives_the_same_file_wherever_it_is_and_however_it_was_saved() {
    require_program!("clang-19");
    let ((_one, clean), (_other, saved)) = (project("load"), project("load"));
    for file in ["plugin.toml", "proto/messages.proto", "compile_flags.txt"] {
        let as_notepad = |text: String| format!("\u{feff}{text}").replace('\n', "\r\n").replace(" = ", "\u{a0}= ");
        edit(&saved.join(file), |text| as_notepad(text).encode_utf16().flat_map(u16::to_le_bytes).collect());
    }
    fs::remove_dir_all(saved.join("hiprofiler-sdk")).unwrap();

    let built = build(&clean).unwrap();
    assert!(built.file == build(&saved).unwrap().file);
    assert!(saved.join("hiprofiler-sdk/include/hiprofiler.h").exists());
    assert_eq!(built.save(&clean).unwrap(), clean.join("load.wasm"));
    assert_eq!(Package::read(&fs::read(clean.join("load.wasm")).unwrap()).unwrap().manifest.name, "load");
}

#[test]
fn the_c_code_passes_gcc_with_warnings_as_errors() {
    require_program!("clang-19");
    require_program!("gcc");
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for source in [None, Some("plugins-wasm/examples/interrupts"), Some("tests/plugins/c-sdk")] {
        let (_parent, folder) = project("p");
        let shell = |script: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-ec", script]).env("SOURCE", repository.join(source.unwrap_or_default()));
            assert!(shell.current_dir(&folder).status().unwrap().success(), "{script} for {source:?}");
        };
        if source.is_some() {
            shell(r#"rm -r src; cp -r "$SOURCE"/* ."#);
        }
        build(&folder).unwrap();
        shell("gcc -Wall -Wextra -Werror -fsyntax-only -Ihiprofiler-sdk/include src/*.c hiprofiler-sdk/src/*.c");
    }
}

#[test]
fn a_call_that_needs_an_operating_system_is_refused_at_the_build() {
    require_program!("clang-19");
    let error = error_after("src/plugin.c", r#"hp_read_file("/proc/loadavg", NULL)"#, r#"getenv("LOAD")"#);
    assert!(error.contains("environ_get") && error.contains("use the SDK"), "{error}");
}

#[test]
fn mistakes_in_the_manifest_and_the_schema_are_placed() {
    let error = error_after("plugin.toml", "sample_interval_ms", "interval");
    assert!(error.contains("plugin.toml cannot be used") && error.contains("line 6"), "{error}");
    let error = error_after("plugin.toml", "\"Report\"", "\"Result\"");
    assert!(error.contains("no message Result"), "{error}");
    let error = error_after("proto/messages.proto", "double min_load", "real min_load");
    assert!(error.contains("messages.proto:8:3"), "{error}");
}

#[test]
fn a_new_project_takes_no_bad_name_and_overwrites_nothing() {
    let (parent, folder) = project("p");
    fs::write(folder.join("plugin.toml"), "mine").unwrap();
    assert!(create(&folder, Language::Rust).unwrap_err().to_string().contains("already exists"));
    assert_eq!(fs::read_to_string(folder.join("plugin.toml")).unwrap(), "mine");
    assert!(create(&parent.path().join("My Plugin"), Language::Rust).unwrap_err().to_string().contains("a-z"));
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
    assert!(build(parent.path()).unwrap_err().to_string().contains("hiprofiler plugin new"));
}

#[test]
fn a_long_schema_is_cut_short_unless_all_is_asked_for() {
    let inspection = Inspection::of(include_bytes!("../../../plugins-wasm/dist/memory-plugin.wasm")).unwrap();
    let [short, whole] = [false, true].map(|is_whole| {
        let mut text = Vec::new();
        inspection.write(is_whole, &mut text).unwrap();
        String::from_utf8(text).unwrap()
    });
    assert!(short.contains("    repeated SysMeminfoType sys_meminfo_counters = 3;\n"), "{short}");
    assert!(short.contains("which --full shows") && !short.contains("VMEMINFO_PGFAULT"), "{short}");
    assert!(!whole.contains("which --full shows") && whole.contains("VMEMINFO_PGFAULT"));
}
