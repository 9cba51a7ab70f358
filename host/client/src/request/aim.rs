//! The flags that say which processes a command is about.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use hiprofiler_protos::v1;
use serde::{Deserialize, Serialize};

use super::presets::Subject;
use super::processes;

/// Processes by what they belong to.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Groups {
    /// The processes of this cgroup and those below it, whenever they start. As in /proc/PID/cgroup, or its folder
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// Those of this systemd unit or slice
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// Those of the container whose id begins so
    #[arg(long, value_name = "ID")]
    container: Option<String>,
    /// With -p or --app: also their descendants that run already
    #[arg(long)]
    with_children: bool,
}

impl Groups {
    /// As a plugin's config spells it. `roots` are what `-p` or `--app` gave.
    pub fn name(&self, roots: &[i32]) -> Result<Option<String>> {
        let kinds = [("cgroup", &self.cgroup), ("unit", &self.unit), ("container", &self.container)];
        let named = kinds.into_iter().find_map(|(kind, name)| Some(format!("{kind}:{}", name.as_ref()?)));
        if named.is_some() || !self.with_children {
            return Ok(named);
        }
        ensure!(!roots.is_empty(), "--with-children needs processes that run: give them with -p");
        Ok(Some(format!("family:{}", Vec::from_iter(roots.iter().map(i32::to_string)).join(","))))
    }

    pub fn is_empty(&self) -> bool {
        self.name(&[]).is_ok_and(|name| name.is_none())
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").args(["pid", "tid", "app", "cgroup", "unit", "container", "all"]))]
pub struct Aim {
    /// These processes, and the children that they start
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// Only these threads, and those that they start. What knows no threads takes their whole processes
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pub tid: Vec<u32>,
    /// The processes with this name. Sampling waits for their launch
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    #[command(flatten)]
    groups: Groups,
    /// The whole system
    #[arg(short)]
    all: bool,
}

impl Aim {
    /// `launched` is the pid of a command that is held. Names are looked up only on this machine.
    pub fn subject(&self, is_local: bool, launched: Option<u32>) -> Result<Subject> {
        let (tids, app) = (self.tid.clone(), self.app.clone());
        let pids = match (launched, &app) {
            (Some(pid), _) => {
                return Ok(Subject { pids: vec![pid.cast_signed()], is_launched: true, ..Subject::default() });
            }
            (_, Some(name)) if is_local => processes::named(name),
            (_, None) if is_local && !tids.is_empty() => processes::of_threads(&tids)?,
            _ => self.pid.clone(),
        };
        let Some(name) = self.groups.name(&pids)? else { return Ok(Subject { pids, tids, app, ..Subject::default() }) };
        let pids = if is_local { processes::members(&processes::group(&name)?) } else { Vec::new() };
        Ok(Subject { pids, group: Some(name), ..Subject::default() })
    }

    /// `-p` on a server's first process often misses all its work.
    pub fn mention_children(&self, subject: &Subject) {
        let family = hiprofiler_manifest::Group::Family(self.pid.iter().map(|pid| pid.cast_unsigned()).collect());
        if !self.pid.is_empty() && subject.group.is_none() {
            let own = std::process::id().cast_signed();
            let others = processes::members(&family).into_iter().filter(|pid| *pid != own && !self.pid.contains(pid));
            match others.count() {
                0 => {}
                1 => crate::messages::note("A child that runs already is left out: --with-children takes it too"),
                count => crate::messages::note(&format!(
                    "{count} children that run already are left out: --with-children takes them too"
                )),
            }
        }
    }
}

impl Subject {
    /// What the daemon tells plugins.
    pub fn target(&self, command: &[OsString]) -> v1::Target {
        v1::Target {
            pids: self.pids.iter().filter(|_| self.group.is_none()).map(|pid| pid.cast_unsigned()).collect(),
            tids: self.tids.clone(),
            app: self.app.clone().unwrap_or_default(),
            command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            group: self.group.clone().unwrap_or_default(),
        }
    }
}
