//! The reference for plugins' authors lists all that there is.

use std::fs;

use hiprofiler_manifest::Manifest;
use wit_parser::{LiveTypes, Resolve, TypeDefKind, TypeOwner, UnresolvedPackageGroup};

use super::page;
use crate::support::*;

const REFERENCE: &str = "docs/writing-plugins.md";

/// Asserts that each name is in the first column of a table, between the heading and the next.
#[track_caller]
fn assert_listed(heading: &str, names: &[impl AsRef<str>]) {
    let text = page(REFERENCE);
    let section = text.split_once(&format!("# {heading}\n")).unwrap().1.split("\n#").next().unwrap();
    let first_column = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let listed: Vec<_> = first_column.flat_map(|cell| cell.split(['`', '.'])).collect();
    let missing: Vec<_> = names.iter().map(AsRef::as_ref).filter(|name| !listed.contains(name)).collect();
    assert!(!names.is_empty() && missing.is_empty(), "{REFERENCE} lacks {missing:?} under {heading:?}");
}

#[test]
fn it_lists_every_key_of_the_manifest_and_every_capability() {
    // The refusal of an unknown key names the known ones.
    let keys = |table: &str| -> Vec<String> {
        let refusal = Manifest::parse(&format!("format = 1\n{table}\nunknown = 1")).unwrap_err().to_string();
        let known = refusal.split_once("`unknown`, expected").map_or("", |parts| parts.1);
        known.split('`').skip(1).step_by(2).map(Into::into).collect()
    };
    let mut all = keys("");
    for table in all.clone() {
        all.extend([format!("[{table}]"), format!("[{table}.name]")].iter().flat_map(|table| keys(table)));
    }
    assert!(["kernel_log", "include", "field"].iter().all(|key| all.iter().any(|found| found == key)), "{all:?}");
    all.retain(|key| key != "capabilities");
    assert_listed("The manifest", &all);
}

#[test]
fn it_lists_every_option_role_and_kind_of_stack_event() {
    let files = ["hiprofiler/v1/tracks.proto", "hiprofiler/v1/stacks.proto"];
    let pool = protox::Compiler::new([repository("protos")]).unwrap().open_files(files).unwrap().descriptor_pool();
    let values = |name: &str, prefix: &str| -> Vec<String> {
        let choices = pool.get_enum_by_name(name).unwrap();
        let names = choices.values().map(|value| value.name().trim_start_matches(prefix).to_owned());
        names.filter(|name| !name.ends_with("UNSPECIFIED")).collect()
    };
    assert_listed("Tracks", &pool.all_extensions().map(|option| option.name().to_owned()).collect::<Vec<_>>());
    assert_listed("Tracks", &values("hiprofiler.v1.Role", ""));
    assert_listed("Stacks", &values("hiprofiler.v1.Stacks.EventKind", "EVENT_KIND_"));
}

#[test]
fn it_lists_every_probe_and_every_field_that_one_reads() {
    let folders = fs::read_dir(repository("wit")).unwrap().map(|entry| entry.unwrap().file_name());
    let probes: Vec<String> = folders.map(|name| name.into_string().unwrap()).filter(|name| name != "plugin").collect();
    assert_listed("Probes", &probes);

    let package = |name: &str| UnresolvedPackageGroup::parse_dir(repository(&format!("wit/{name}"))).unwrap();
    let (mut resolve, mut read) = (Resolve::default(), LiveTypes::default());
    resolve.push_groups(package("plugin"), probes.iter().map(|name| package(name)).collect()).unwrap();
    let functions = resolve.interfaces.iter().flat_map(|(_, interface)| interface.functions.values());
    for function in functions.filter(|function| function.item_name() == "read") {
        read.add_type(&resolve, &function.result.unwrap());
    }
    let rows = read.iter().map(|id| &resolve.types[id]).filter_map(|kind| {
        let members: Vec<&str> = match &kind.kind {
            TypeDefKind::Record(record) => record.fields.iter().map(|field| &*field.name).collect(),
            TypeDefKind::Variant(variant) => variant.cases.iter().map(|case| &*case.name).collect(),
            TypeDefKind::Enum(choices) => choices.cases.iter().map(|case| &*case.name).collect(),
            _ => return None,
        };
        let TypeOwner::Interface(owner) = kind.owner else { return None };
        let probe = resolve.interfaces[owner].name.as_ref().filter(|name| *name != "types")?;
        Some(format!("| `{probe}.{}` | `{}` |\n", kind.name.as_ref()?, members.join("`, `")))
    });
    let (rows, text) = (rows.collect::<Vec<_>>(), page(REFERENCE));
    let missing: String = rows.iter().filter(|row| !text.contains(*row)).cloned().collect();
    assert!(!rows.is_empty() && missing.is_empty(), "{REFERENCE} lacks:\n{missing}");
}
