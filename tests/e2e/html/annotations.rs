//! Source and disassembly.

use std::fs;

use hiprofiler_stacks::{Binary, Detail};

use super::made_up::{self, Program};
use super::*;
use crate::support::{assert_contains, require_program, require_root};

#[test]
fn spin_is_charged_to_its_loop_and_its_calls() {
    require_root!();
    let site = Site::new();
    let trace = record(&site, &["-e", "cpu-clock", "-g", "-f", "3989"], "spin", "1000");
    let spin = report(&site, &trace, &["--add_disassembly", "--add_source_code", "--source_dirs", &workloads_folder()]);
    let share =
        |test: &dyn Fn(&Value) -> bool| 100.0 * spin.weight_where("cpu", test) as f64 / spin.total("cpu") as f64;
    for (function, wanted) in [("heavy", 50.0), ("medium", 30.0), ("light", 20.0)] {
        let of_line = share(&|site| spin.source(site).contains(&format!("void {function}(void)")));
        let of_call = share(&|site| spin.instruction(site)["callee"] == function);
        assert!((of_line - wanted).abs() <= 3.0 && (of_call - wanted).abs() <= 3.0, "{function}: {of_line} {of_call}");
    }
    let burn = list(&spin.data["listings"]).iter().find(|listing| listing["name"] == "burn").unwrap();
    let back =
        list(&burn["rows"]).iter().find(|row| row["jump"].as_u64().is_some_and(|to| to < index(&row["offset"]) as u64));
    let the_loop = index(&back.unwrap()["jump"])..=index(&back.unwrap()["offset"]);
    assert!(
        share(&|site| spin.function(site) == "burn" && the_loop.contains(&index(&spin.instruction(site)["offset"])))
            > 95.0
    );

    let narrowed = report(&site, &trace, &["--add-disassembly", "--min-func-percent=40", "--binary-filter", "/spin"]);
    let has = |name: &str| list(&narrowed.data["listings"]).iter().any(|listing| listing["name"] == name);
    assert_eq!(["heavy", "medium", "__libc_start_main"].map(has), [true, false, false]);
}

/// The offsets and texts of a function's instructions, as objdump has them.
fn objdump(site: &Site, function: &str) -> Vec<(u64, String)> {
    let mut objdump = site.command("aarch64-linux-gnu-objdump");
    let text =
        objdump.args(["--no-show-raw-insn", &format!("--disassemble={function}"), "right/spin"]).run().ok().stdout;
    let instruction = |line: &str| {
        let (address, text) = line.trim().split_once(":\t")?;
        Some((u64::from_str_radix(address, 16).ok()?, text.replace('\t', " ")))
    };
    text.lines().filter_map(instruction).collect()
}

#[test]
fn an_arm_binary_is_disassembled_from_symfs_and_another_build_never_is() {
    require_program!("aarch64-linux-gnu-gcc");
    let site = Site::uncached();
    for (folder, level) in [("right", "-O2"), ("wrong", "-O1")] {
        fs::create_dir(site.path(folder)).unwrap();
        let arguments =
            ["-g", level, "-Wl,--build-id", "-o", &format!("{folder}/spin"), &(workloads_folder() + "/spin.c")];
        site.command("aarch64-linux-gnu-gcc").args(arguments).run().ok();
    }
    let (binary, burn) = (Binary::parse(fs::read(site.path("right/spin")).unwrap()).unwrap(), objdump(&site, "burn"));
    let find = |code: &[(u64, String)], start: &str| code.iter().find(|(_, text)| text.starts_with(start)).unwrap().0;
    let (multiply, call) = (find(&burn, "madd"), find(&objdump(&site, "heavy"), "bl"));
    assert_eq!(binary.name(multiply, Detail::Symbols).address, multiply, "addresses are file offsets");
    let program = Program { path: "/data/spin", build_id: binary.build_id(), ..Program::default() };
    let stacks: [made_up::Stack; 2] = [("spin", &[multiply, call + 4], 3), ("spin", &[burn[0].0, call + 4], 1)];
    made_up::write(&site, "arm.data", &program, &stacks);

    let arm = report(
        &site,
        "arm.data",
        &["--add-disassembly", "--symfs=wrong", "--symfs=right", "--source-dirs", &workloads_folder()],
    );
    let listing = list(&arm.data["listings"]).iter().find(|listing| listing["name"] == "burn").unwrap();
    let mnemonic = |text: &str| text.split(' ').next().unwrap().to_owned();
    let ours: Vec<_> = list(&listing["rows"]).iter().map(|row| mnemonic(row["text"].as_str().unwrap())).collect();
    assert_eq!(ours, burn.iter().map(|(_, text)| mnemonic(text)).collect::<Vec<_>>());
    let weight_of = |start: &str| {
        arm.weight_where("cpu", |site| arm.instruction(site)["text"].as_str().unwrap().starts_with(start))
    };
    assert_eq!([weight_of("madd "), weight_of(&format!("bl {:#x}", burn[0].0))], [3_000_000, 4_000_000]);
    assert_eq!(arm.weight_where("cpu", |site| arm.source(site).contains("x = x * 6364")), 3_000_000);

    let wrong = report(&site, "arm.data", &["--add-disassembly", "--symfs=wrong"]);
    assert_contains(&wrong.stderr, "/data/spin: no file here has its build id");
    made_up::write(&site, "bare.data", &Program { build_id: &[], ..program }, &stacks);
    let bare = report(&site, "bare.data", &["--add-disassembly", "--symfs=wrong"]);
    assert_contains(&bare.stderr, "/data/spin: the recording has no build id");
    assert!([wrong, bare].iter().all(|it| list(&it.data["listings"]).is_empty()));
}

#[test]
fn a_trace_cannot_have_other_files_quoted() {
    let (site, elsewhere) = (Site::uncached(), tempfile::tempdir().unwrap());
    let paths = [site.path("main.c"), site.path("notes.txt"), site.path(".hidden.c"), elsewhere.path().join("other.c")];
    paths.iter().for_each(|path| fs::write(path, format!("f in {}", path.display())).unwrap());
    let symbols = paths.each_ref().map(|path| ("f", path.to_str().unwrap()));
    let program = Program { path: "/bin/app", symbols: &symbols, ..Program::default() };
    made_up::write(&site, "perf.data", &program, &[("a", &[16], 1), ("a", &[32], 1), ("a", &[48], 1), ("a", &[64], 1)]);

    let quoted = |arguments: &[&str]| -> Vec<bool> {
        let text = report(&site, "perf.data", arguments).data.to_string();
        paths.iter().map(|path| text.contains(&format!("f in {}", path.display()))).collect()
    };
    assert_eq!(quoted(&[]), [false; 4]);
    assert_eq!(quoted(&["--add-source-code"]), [true, false, false, false]);
    assert_eq!(quoted(&["--source-dirs", elsewhere.path().to_str().unwrap()]), [false, false, false, true]);
}
