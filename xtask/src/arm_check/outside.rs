//! The checks with other people's files: upstream's configs, and what Debian's perf records.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::rig::Rig;
use super::system::{spinning, split_of_spin};
use super::{Check, output_of, packages};

pub const CHECKS: &[Check] = &[("configs", configs), ("perf-data", perf_data)];

/// Each runs beside a program that allocates, under the name that the config asks for.
fn configs(rig: &mut Rig) -> Result<String> {
    let folder = rig.configs.clone().context("no folder was given")?;
    let mut names = Vec::new();
    for file in fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let (path, trace) = (file?.path(), format!("config-{}", names.len()));
        let config = fs::read_to_string(&path)?;
        let app = config.split_once("process_name: \"").and_then(|(_, rest)| rest.split('"').next()).unwrap_or("app");
        ensure!(app.bytes().all(|it| it.is_ascii_alphanumeric() || b"._".contains(&it)), "{app:?} is an odd name");
        fs::write(rig.guest.folder.join("config"), &config)?;
        rig.guest.run(&format!(
            "mkdir -p /data/local/tmp; cp /bin/heap_hazards {app}; hazard ./{app} grows
            hiprofiler_cmd -c - -o /share/{trace}.htrace -t 2 </share/config; ends_well"
        ))?;
        let tables = ["running", "counters", "perf_sample", "native_hook"];
        let rows = tables.map(|table| rig.number(&trace, &format!("count(*) FROM {table}")));
        let rows: u64 = rows.into_iter().sum::<Result<_>>()?;
        ensure!(rows > 0 || !config.contains("plugin_name"), "{} recorded nothing", path.display());
        names.push(format!("{} ({rows} rows)", path.file_stem().unwrap_or_default().display()));
    }
    ensure!(!names.is_empty(), "{} is empty", folder.display());
    Ok(names.join(", "))
}

fn perf_data(rig: &mut Rig) -> Result<String> {
    let arch = rig.machine.programs();
    output_of(Command::new("cp").arg("-a").arg(packages::perf(arch)?).arg(rig.guest.folder.join("perf")))?;
    let (triplet, work) = (arch.triplet(), spinning(rig, "spin"));
    rig.guest.run(&format!(
        "LD_LIBRARY_PATH=/share/perf/usr/lib/{triplet}:/share/perf/lib/{triplet} /share/perf/usr/bin/perf record \
            -e cpu-clock -F 999 --call-graph dwarf,2048 -o perf.data env -u LD_LIBRARY_PATH {work}
        mv perf.data /share/perf.htrace; mkdir -p /share/symfs; cd /
        tar -ch usr/bin/spin usr/lib/{triplet}/ld-* usr/lib/{triplet}/libc.so* usr/lib/*-musl*/libc.so | tar -xC /share/symfs"
    ))?;
    let seen = split_of_spin(rig, "perf", &["--symfs", "symfs"])?;
    let report = ["report", "perf.htrace", "--symfs", "symfs", "--add-disassembly", "--html", "perf.html"];
    output_of(&mut rig.hiprofiler(&report))?;
    let unpack = r#"sed -n 's/^<script id="data"[^>]*>\([^<]*\).*/\1/p' perf.html | base64 -d | gzip -d"#;
    let page = output_of(Command::new("sh").args(["-c", unpack]).current_dir(&rig.guest.folder))?;
    ensure!(["imul ", "madd ", "mla "].iter().any(|it| page.contains(it)), "perf.html lacks burn's multiplication");
    Ok(seen)
}
