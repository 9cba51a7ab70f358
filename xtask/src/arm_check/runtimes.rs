//! Python's frames, through its unwinder and the copier, and a stripped Go program's.

use std::process::Command;

use anyhow::{Result, ensure};

use super::rig::Rig;
use super::{Check, output_of};
use crate::repository;

pub const CHECKS: &[Check] = &[("python", python), ("go", go)];

fn python(rig: &mut Rig) -> Result<String> {
    std::fs::copy(repository().join("tests/workloads/split.py"), rig.guest.folder.join("split.py"))?;
    split(rig, "python", "python3.11 /share/split.py 1000", |caller| format!(";<module>;main;split;{caller};spin"))
}

fn go(rig: &mut Rig) -> Result<String> {
    let mut go = Command::new("go");
    go.args(["build", "-ldflags", "-s -w", "-o"])
        .arg(rig.guest.folder.join("split"))
        .env("GOARCH", rig.machine.arch.debian_name());
    output_of(go.env("CGO_ENABLED", "0").arg(repository().join("tests/workloads/split.go")))?;
    split(rig, "go", "/share/split 1000", |caller| format!("runtime.main;main.main;main.{caller};main.spin"))
}

fn split(rig: &mut Rig, trace: &str, program: &str, stack: fn(&str) -> String) -> Result<String> {
    rig.guest.run(&format!(
        "{program} >/tmp/{trace} & pid=$!; await $pid grep -q ready /tmp/{trace}
         record {trace} -g -e cpu-clock -f 199 -p $pid --duration 25; kill $pid"
    ))?;
    let stacks = rig.stacks(trace, "cpu")?;
    let weights = ["half", "third", "fifth"].map(|caller| stacks.weight(|it| it.contains(&stack(caller))) as f64);
    let (all, cut) = (stacks.weight(|_| true) as f64, stacks.weight(|it| it.starts_with("[truncated]")) as f64);
    let shares = weights.map(|weight| 100.0 * weight / weights.iter().sum::<f64>());
    let seen = format!("split {shares:.1?}, and {:.1}% of stacks whole", 100.0 - 100.0 * cut / all);
    let is_near = shares.iter().zip([50.0, 30.0, 20.0]).all(|(share, expected)| (share - expected).abs() <= 3.0);
    ensure!(is_near && cut <= 0.02 * all && weights.iter().sum::<f64>() > 0.75 * all, seen);
    Ok(seen)
}
