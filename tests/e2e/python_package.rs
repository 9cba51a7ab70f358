//! The package in python/, and the page about it.

use crate::support::*;

#[test]
fn it_finds_spins_split_and_keeps_every_type() {
    require_root!();
    require!(has_python_module("pyarrow") && has_python_module("pandas"), "it needs Python's pyarrow and pandas");
    let site = Site::new();
    let mut record = site.hiprofiler(&["record", "-e", "cpu-clock:u", "-g", "-f", "3989", "-o", "app.hiprof", "--"]);
    record.arg(workload("spin")).arg("1000").run().ok();
    let programs = site.program("hiprofiler").with_file_name("");
    let python = || {
        let mut python = site.command("python3");
        python.env("PYTHONPATH", repository("python")).env("PYTHONDONTWRITEBYTECODE", "1");
        python.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        python
    };
    python().arg(repository("tests/clients/library_user.py")).arg("app.hiprof").run().ok();

    let page = std::fs::read_to_string(repository("docs/python.md")).unwrap();
    let (_, example) = blocks_of(&page).find(|(label, _)| *label == "python").unwrap();
    assert_contains(&python().input(example).run().ok().stdout, "[('burn', ");
}
