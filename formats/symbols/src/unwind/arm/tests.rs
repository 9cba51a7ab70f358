use std::process::Command;

use hiprofiler_skip::require_program;

use super::*;
use crate::Binary;

/// The compiler's own DWARF rules are the known answer, at every instruction that objdump lists.
#[test]
fn the_code_and_the_tables_agree_with_dwarf() {
    require_program!("arm-linux-gnueabihf-gcc");
    let folder = tempfile::tempdir().unwrap();
    let workloads = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/workloads");
    let sources = ["heap_waits.c", "churn.c", "heap_family.c"].map(|it| format!("{workloads}/{it}")).join(" ");
    for flags in ["-mthumb -O2", "-mthumb -Os -funwind-tables", "-mthumb -O0", "-marm -O2 -funwind-tables", "-marm -O1"]
    {
        let script = format!(
            "arm-linux-gnueabihf-gcc -g -w {flags} -shared -fPIC -Wl,-z,muldefs {sources} -o whole
            arm-linux-gnueabihf-strip whole -o stripped; arm-linux-gnueabihf-objdump -d --no-show-raw-insn whole"
        );
        let listing = Command::new("sh").args(["-ec", &script]).current_dir(&folder).output().unwrap();
        assert!(listing.status.success(), "{}", String::from_utf8_lossy(&listing.stderr));
        let listing = String::from_utf8(listing.stdout).unwrap();
        let instructions = Vec::from_iter(listing.lines().filter_map(|line| {
            let (address, text) = line.trim().split_once(":\t")?;
            Some((u64::from_str_radix(address, 16).ok()?, text))
        }));
        let [whole, stripped] =
            ["whole", "stripped"].map(|it| Binary::parse(std::fs::read(folder.path().join(it)).unwrap()).unwrap());
        for (name, binary) in [("whole", &whole), ("stripped", &stripped)] {
            let code = binary.call_frames().arm.as_ref().unwrap();
            let (mut right, mut wrong, mut unknown, mut previous) = (0, Vec::new(), Vec::new(), "");
            for pair in instructions.windows(2).filter(|pair| !pair[0].1.starts_with(['.', 'n'])) {
                let ((address, text), (next, _)) = (pair[0], pair[1]);
                // GCC describes two steps that free a large frame as one.
                let frees =
                    |text: &str| text.starts_with("add") && (text.contains("\tsp, ") || text.contains("\tr7, "));
                if frees(std::mem::replace(&mut previous, text)) && frees(text) {
                    continue;
                }
                let Some(expected) = whole.call_frames().find_row(address) else { continue };
                let as_caller = (text.starts_with("bl\t") || text.starts_with("blx\t"))
                    .then(|| code.rule(next, false, flags.contains("thumb")));
                for rule in [code.rule(address, true, code.is_thumb(address))].into_iter().chain(as_caller) {
                    let (Rule::Dwarf(row) | Rule::Inferred(row)) = rule else {
                        unknown.push(address);
                        continue;
                    };
                    match (top(&row), top(&expected)) {
                        // One of them goes by the frame pointer.
                        ((one, _), (other, _)) if one != other => {}
                        (one, other)
                            if one == other
                                && return_place(&row).is_none_or(|it| Some(it) == return_place(&expected)) =>
                        {
                            right += 1
                        }
                        _ => wrong.push(address),
                    }
                }
            }
            let is_right = right > 1000 && wrong.is_empty() && unknown.is_empty();
            assert!(is_right, "{flags}, {name}: {right} are right, {wrong:x?} wrong, and {unknown:x?} unknown");
        }
    }
}

fn top(row: &Row) -> (u16, i64) {
    let CfaRule::RegisterAndOffset { register, offset } = row.cfa else { panic!() };
    (register.0, offset)
}

#[test]
fn the_loaders_call_of_constructors_ends_a_stack() {
    let Ok(bytes) = std::fs::read("/usr/arm-linux-gnueabihf/lib/ld-linux-armhf.so.3") else {
        return hiprofiler_skip::skipped("it needs libc6-armhf-cross");
    };
    let entry = u32::from_le_bytes(*bytes[24..].first_chunk().unwrap()) as usize;
    // The last bytes of `bl` and `blx`. Its code has the same offset in the file as in memory.
    let calls = Vec::from_iter((entry + 3..).step_by(4).filter(|&at| matches!(bytes[at], 0xeb | 0xfa | 0xfb)).take(2));
    let loader = Binary::parse(bytes).unwrap();
    assert!(calls.into_iter().all(|at| loader.arm_rule(at as u64, false, false) == ArmRule::Outermost));
}

#[test]
fn random_code_and_tables_give_no_panic() {
    let mut random = fastrand::Rng::with_seed(32);
    let mut section = |address, size| {
        (address, crate::binary::data::reader(std::iter::repeat_with(|| random.u8(..)).take(size).collect()))
    };
    let (text, tables) = (section(0x1000, 4096), Tables(section(0x3000, 512), Some(section(0x4000, 512))));
    let code = Code { text, tables: Some(tables), functions: vec![(0x1100..0x1200, true)], entry: 0x1001 };
    let rules =
        (0xff0..0x2010).step_by(6).flat_map(|at| [code.rule(at, at % 4 == 0, true), code.rule(at, at % 8 == 0, false)]);
    assert!(rules.filter(|rule| matches!(rule, Rule::Inferred(_))).count() > 0);
}
