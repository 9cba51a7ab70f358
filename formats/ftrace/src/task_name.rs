//! The names that the kernel keeps for tasks.

/// The longest name that the kernel keeps for a task.
pub const KERNEL_NAME_BYTES: usize = 15;

/// Whether `comm` is what the kernel keeps of `name`. It cuts even in the middle of a character.
pub fn is_comm_of(comm: &str, name: &str) -> bool {
    comm == String::from_utf8_lossy(&name.as_bytes()[..name.len().min(KERNEL_NAME_BYTES)])
}

/// Whether a process with this comm and argv[0] goes by `name`. A comm that the kernel has cut short decides only where
/// argv[0] does not show the longer name to be another.
pub fn is_named(name: &str, comm: &str, program: &str) -> bool {
    let file_name = program.rsplit('/').next().unwrap_or(program);
    let is_cut_from = |name: &str| is_comm_of(comm, name);
    !name.is_empty() && ([comm, program, file_name].contains(&name) || is_cut_from(name) && !is_cut_from(file_name))
}

#[test]
fn an_app_is_named_by_its_comm_its_program_or_that_files_name() {
    for app in ["worker", "/opt/bin/server", "server"] {
        assert!(is_named(app, "worker", "/opt/bin/server"), "{app}");
    }
    assert!(!is_named("serve", "worker", "/opt/bin/server"));
    assert!(!is_named("", "worker", ""));
}

#[test]
fn long_names_that_begin_alike_are_told_apart() {
    assert!(is_named("com.example.app.one", "com.example.app", "python3"));
    assert!(!is_named("com.example.app.one", "com.example.app", "com.example.app.two"));
}

#[test]
fn a_name_may_be_cut_inside_a_character() {
    assert!(is_comm_of("ééééééé\u{fffd}", "éééééééé"));
}
