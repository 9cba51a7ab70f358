use hiprofiler_skip::{require_program, require_root};
use hiprofiler_stacks::*;

use crate::support::*;

fn read(workshop: &Workshop, name: &str) -> Binary {
    Binary::parse(std::fs::read(workshop.path(name)).unwrap()).unwrap()
}

#[test]
fn a_stripped_program_has_its_exported_names_and_no_neighbours_name_for_the_rest() {
    let workshop = Workshop::with_subject("-s -rdynamic");
    assert_eq!(functions_of(&workshop, "./subject", options())[..3], ["leaf", "", "main"]);
}

#[test]
fn mini_debug_info_names_a_stripped_program() {
    require_program!("xz");
    let workshop = Workshop::with_subject("");
    workshop.run("objcopy --only-keep-debug subject mini; xz mini; strip subject");
    assert_eq!(functions_of(&workshop, "./subject", options())[..3], UNNAMED);
    workshop.run("objcopy --add-section .gnu_debugdata=mini.xz subject");
    assert_eq!(functions_of(&workshop, "./subject", options())[..3], NAMED);
}

#[test]
fn a_debug_link_is_followed_only_to_the_file_with_its_checksum() {
    let workshop = Workshop::with_subject("-Wl,--build-id=none");
    workshop.run(
        "objcopy --only-keep-debug subject symbols; strip subject; objcopy --add-gnu-debuglink=symbols subject
         mkdir .debug; mv symbols .debug",
    );
    assert_eq!(functions_of(&workshop, "./subject", options())[..3], NAMED);
    workshop.run("echo >> .debug/symbols");
    assert_eq!(functions_of(&workshop, "./subject", options())[..3], UNNAMED);
}

#[test]
fn the_build_id_folder_is_that_of_the_targets_own_root() {
    require_root!();
    let workshop = Workshop::with_subject("-static -DSTATIC -Wl,--build-id=0xabcdef0123");
    workshop.run(
        "folder=usr/lib/debug/.build-id/ab; mkdir -p $folder
         objcopy --only-keep-debug subject $folder/cdef0123.debug; strip subject",
    );
    assert_eq!(functions_of(&workshop, "./subject", options())[..3], UNNAMED);
    assert_eq!(functions_of(&workshop, "unshare --root=. /subject", options())[..3], NAMED);
    // It is read with the target's rights, not with ours.
    workshop.run("chmod 755 .; chmod 700 usr");
    assert_eq!(functions_of(&workshop, "unshare --root=. -S 65534 -G 65534 /subject", options())[..3], UNNAMED);
    workshop.run("chmod 755 usr");
    assert_eq!(functions_of(&workshop, "unshare --root=. -S 65534 -G 65534 /subject", options())[..3], NAMED);
}

#[test]
fn symfs_gives_names_only_from_the_same_build() {
    let workshop = Workshop::with_subject("");
    workshop.run("mkdir right wrong; cp subject right; strip subject; cc -O1 -DLEAF=fael subject.c -o wrong/subject");
    for (folder, expected) in [("right", NAMED), ("wrong", UNNAMED)] {
        let symfs = vec![workshop.path(folder)];
        let options = Options { symfs: symfs.clone(), ..options() };
        assert_eq!(functions_of(&workshop, "./subject", options)[..3], expected);
        let found = find_binary(&symfs, "/elsewhere/subject", read(&workshop, "subject").build_id(), false);
        assert_eq!(found.is_some(), folder == "right");
    }
}

#[test]
fn compressed_debug_info_gives_inlined_functions_and_lines() {
    let workshop = Workshop::with_subject("-g -gz");
    let mut subject = workshop.start("./subject");
    let snapshot = subject.snapshot(Arch::HOST);
    let mut stacks = seeded(&subject, options());
    let location = snapshot.unwind(&mut stacks).frames[1].location;
    let lines = stacks.names(&[location], Detail::Lines).remove(0).lines;
    let number = |text| SUBJECT.lines().position(|line| line.contains(text)).unwrap() as u32 + 1;
    let found: Vec<_> = lines.iter().map(|line| (line.function.as_str(), line.line)).collect();
    assert_eq!(found, [("inlined", number("the inlined call")), ("middle", number("void middle"))]);
    assert!(lines[0].file.ends_with("/subject.c"));
}

#[test]
fn a_library_is_named_inside_an_archive() {
    require_program!("python3");
    let workshop = Workshop::with_subject("");
    // The padding in the member's header puts its data on a 64 KiB boundary, as zipalign would.
    workshop.run(
        r#"echo 'void packed(void) {}' | cc -shared -xc - -o libx.so
        python3 -c 'import zipfile
member = zipfile.ZipInfo("lib/libx.so")
member.extra = bytes(65536 - 30 - len(member.filename))
with zipfile.ZipFile("base.apk", "w") as apk: apk.writestr(member, open("libx.so", "rb").read())'"#,
    );
    let library = read(&workshop, "libx.so");
    let mut subject = workshop.start(&format!("./subject archive base.apk 65536 {}", library.bytes().len()));
    let address = subject.word() + all_functions(&library)["packed"];
    let mut stacks = seeded(&subject, options());
    assert_eq!(function_at(&mut stacks, subject.pid(), now_ns(), address), "packed");
    let file = stacks.file(stacks.locate(subject.pid(), now_ns(), Address::Instruction(address)).file);
    assert!(file.path.ends_with("/base.apk!/lib/libx.so"), "{}", file.path);
    assert!(find_binary(&[], &file.path, &file.build_id, false).is_some());
}

#[test]
fn plt_stubs_have_the_names_that_objdump_gives_them() {
    require_program!("aarch64-linux-gnu-gcc");
    let workshop = Workshop::new();
    let mut builds = vec![("", ""), ("aarch64-linux-gnu-", "")];
    builds.extend(cfg!(target_arch = "x86_64").then_some(("", "-fcf-protection -Wl,-z,ibtplt")));
    for (prefix, flags) in builds {
        let listing = workshop.run(&format!("{prefix}gcc {flags} subject.c -o built; {prefix}objdump -d built"));
        let ours = all_functions(&read(&workshop, "built"));
        let stubs = listing.lines().filter_map(|line| line.strip_suffix("@plt>:")?.split_once(" <"));
        let agrees = |&(address, name): &(&str, &str)| {
            assert_eq!(ours.get(&format!("{name}@plt")), u64::from_str_radix(address, 16).ok().as_ref(), "{name}");
        };
        assert!(stubs.inspect(agrees).count() > 10, "{prefix} {flags}");
    }
}

#[test]
fn cpp_and_rust_names_are_demangled() {
    require_program!("c++");
    let workshop = Workshop::new();
    workshop.run("echo 'namespace shape { int area(int w, long) { return w; } }' | c++ -shared -xc++ - -o shape.so");
    assert!(all_functions(&read(&workshop, "shape.so")).contains_key("shape::area(int, long)"));

    let mut stacks = Stacks::new(options());
    stacks.seed(std::process::id()).unwrap();
    let name = function_at(&mut stacks, std::process::id(), now_ns(), now_ns as *const () as u64);
    assert_eq!(name, "stacks::support::now_ns");
}

#[test]
fn the_vdso_is_named() {
    let mut stacks = Stacks::new(options());
    let seeded = stacks.seed(std::process::id()).unwrap();
    let (vdso, start) = seeded.iter().find(|(mapping, _)| mapping.path.as_os_str() == "[vdso]").unwrap();
    let locations: Vec<_> = (0..vdso.end - vdso.start).step_by(4).map(|offset| Location { offset, ..*start }).collect();
    let mut symbols = stacks.names(&locations, Detail::Symbols).into_iter().filter_map(|name| name.symbol);
    assert!(symbols.any(|symbol| symbol.name.ends_with("clock_gettime")));
}

#[test]
fn the_kernel_is_named() {
    require_root!();
    let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let address = kallsyms.lines().find_map(|line| line.strip_suffix(" T schedule")).unwrap();
    let address = u64::from_str_radix(address, 16).unwrap() + 4;
    assert_eq!(function_at(&mut Stacks::new(options()), 1, now_ns(), address), "schedule");
}

#[test]
fn a_jit_map_is_used_unless_it_is_older_than_its_process() {
    let workshop = Workshop::with_subject("");
    let mut subject = workshop.start("./subject jit");
    let (code, pid) = (subject.word(), subject.pid());
    let name = |address| function_at(&mut seeded(&subject, options()), pid, now_ns(), address);
    let fresh = [name(code + 0x3f), name(code + 0x40)];
    workshop.run(&format!("touch -d '1 minute ago' /tmp/perf-{pid}.map"));
    let stale = name(code);
    std::fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
    assert_eq!((fresh, stale), (["compiled <script>".into(), String::new()], String::new()));
}
