use hiprofiler_skip::require_program;
use hiprofiler_stacks::*;

use crate::support::*;

fn unwound(workshop: &Workshop, mode: &str) -> (Vec<String>, bool) {
    let mut subject = workshop.start(&format!("./subject {mode}"));
    let snapshot = subject.snapshot(Arch::HOST);
    let mut stacks = seeded(&subject, options());
    (snapshot.functions(&mut stacks), snapshot.unwind(&mut stacks).cut.is_none())
}

#[test]
fn stacks_without_frame_pointers_are_whole_until_they_outgrow_the_copy() {
    let workshop = Workshop::with_subject("");
    let (functions, is_whole) = unwound(&workshop, "plain");
    assert!(functions[..3] == NAMED && functions.last().unwrap() == "_start" && is_whole, "{functions:?}");

    let (functions, is_whole) = unwound(&workshop, "thread");
    assert!(functions[..3] == ["leaf", "middle", "worker"] && is_whole, "{functions:?}");

    let (functions, is_whole) = unwound(&workshop, "signal");
    assert!(functions[2] == "handler" && functions.contains(&"main".into()) && is_whole, "{functions:?}");

    let (functions, is_whole) = unwound(&workshop, "deep");
    assert!(functions.len() > 50 && functions[2..].iter().all(|name| name == "recurse") && !is_whole, "{functions:?}");
}

#[test]
fn debug_frame_and_frame_pointers_stand_in_for_eh_frame() {
    for flags in ["-g", "-fno-omit-frame-pointer", "-static -DSTATIC -fasynchronous-unwind-tables"] {
        let workshop = Workshop::with_subject(&format!("-fno-asynchronous-unwind-tables -fno-unwind-tables {flags}"));
        assert_eq!(unwound(&workshop, "plain").0[..3], NAMED, "{flags}");
    }
}

#[test]
fn an_arm_stack_with_signed_return_addresses_is_whole_through_signals_and_code_with_no_rules() {
    require_program!("aarch64-linux-gnu-gcc");
    require_program!("qemu-aarch64");
    let workshop = Workshop::new();
    workshop.run(
        "aarch64-linux-gnu-gcc -O1 -fomit-frame-pointer -mbranch-protection=pac-ret -static -DSTATIC subject.c -o arm",
    );
    let binary = Binary::parse(std::fs::read(workshop.path("arm")).unwrap()).unwrap();
    let base = binary.segments()[0].address;
    // With no rules, a function is left by its frame pointer.
    let functions = |mode: &str, without_rules: &str| {
        let snapshot = workshop.start(&format!("qemu-aarch64 -cpu max ./arm {mode}")).snapshot(Arch::Aarch64);
        let name = |address: u64| binary.name(address.wrapping_sub(base), Detail::Symbols).symbol.map(|it| it.name);
        let code_at = |address| Some(name(address).filter(|it| it != without_rules).map(|_| (&binary, address - base)));
        let (frames, cut) = unwind(snapshot.registers, &snapshot.stack, &[], code_at);
        let functions: Vec<String> = frames.iter().filter_map(|frame| name(frame.address.for_lookup())).collect();
        assert!(functions.last().unwrap() == "_start" && cut.is_none(), "{functions:?}");
        functions
    };
    let plain = functions("plain", "");
    assert_eq!(plain[..3], NAMED);
    assert_eq!(functions("plain", "__libc_start_call_main"), plain);
    let signalled = functions("signal", "");
    assert!(
        signalled[2] == "handler" && signalled[3].contains("pthread_kill") && signalled[5] == "main",
        "{signalled:?}"
    );
}

#[test]
fn a_32_bit_arm_stack_is_whole_by_dwarf_by_tables_and_by_its_code_alone() {
    require_program!("arm-linux-gnueabihf-gcc");
    require_program!("qemu-arm");
    let workshop = Workshop::new();
    for flags in
        ["-mthumb -O2 -g", "-mthumb -O2 -funwind-tables", "-marm -O1 -funwind-tables", "-mthumb -O0", "-marm -O2"]
    {
        workshop.run(&format!(
            "arm-linux-gnueabihf-gcc {flags} -fno-optimize-sibling-calls -static -DSTATIC subject.c -o arm
            arm-linux-gnueabihf-strip arm -o stripped"
        ));
        let [binary, stripped] =
            ["arm", "stripped"].map(|it| Binary::parse(std::fs::read(workshop.path(it)).unwrap()).unwrap());
        let base = binary.segments().iter().find(|it| it.is_executable).map(|it| it.address - it.offset).unwrap();
        // glibc begins a thread just after the symbol of `clone` ends, so that frame has no name.
        for (mode, third, outermost) in [
            ("plain", "main", ["start_main", "_start"]),
            ("thread", "worker", ["start_thread", ""]),
            ("signal", "handler", ["start_main", "_start"]),
        ] {
            let snapshot = workshop.start(&format!("qemu-arm ./arm {mode}")).snapshot(Arch::Arm);
            let unwound = |binary| {
                unwind(snapshot.registers, &snapshot.stack, &[], |at| Some(Some((binary, at.checked_sub(base)?))))
            };
            let (calls, cut) = unwound(&binary);
            let name = |call: &Call| binary.name(call.address.for_lookup() - base, Detail::Symbols).symbol;
            let functions = Vec::from_iter(calls.iter().map(|call| name(call).map(|it| it.name).unwrap_or_default()));
            let [.., before, last] = &functions[..] else { panic!("{flags}, {mode}: {functions:?}") };
            let is_right =
                functions[..3] == ["leaf", "middle", third] && before.contains(outermost[0]) && last == outermost[1];
            assert!(is_right && cut.is_none(), "{flags}, {mode}: {functions:?}, {cut:?}");
            assert_eq!(functions.contains(&"main".into()), mode != "thread");
            assert_eq!(unwound(&stripped), (calls, None), "{flags}, {mode}");
        }
    }
}

#[test]
fn a_stack_is_whole_though_an_earlier_one_in_its_place_ended_sooner() {
    let workshop = Workshop::with_subject("");
    let mut subject = workshop.start("./subject plain");
    let mut snapshot = subject.snapshot(Arch::HOST);
    let (mut stacks, whole) = (seeded(&subject, options()), snapshot.stack.clone());
    let wanted = snapshot.unwind(&mut seeded(&subject, options()));
    // Return addresses of zero end it at once.
    snapshot.stack.fill(0);
    let short = snapshot.unwind(&mut stacks);
    assert!(short.cut.is_none() && short.frames.len() < wanted.frames.len());
    snapshot.stack = whole;
    assert_eq!([snapshot.unwind(&mut stacks), snapshot.unwind(&mut stacks)], [wanted.clone(), wanted]);
}

#[test]
fn a_batch_larger_than_one_message_keeps_its_order() {
    let workshop = Workshop::with_subject("");
    let mut subject = workshop.start("./subject deep");
    let Snapshot { pid, time_ns, registers, stack } = subject.snapshot(Arch::HOST);
    let sample = |index: usize| RawSample { pid, time_ns, registers, stack: &stack[..index * 1024], more: &[] };
    let stacks = seeded(&subject, options()).unwind(&(0..64).map(sample).collect::<Vec<_>>());
    let depths: Vec<usize> = stacks.iter().map(|stack| stack.frames.len()).collect();
    assert!(depths.len() == 64 && depths.is_sorted() && depths[0] == 1 && depths[63] > 55, "{depths:?}");
}
