//! Signed plugins, through a real registry, with the real cosign and oras at the other end.

mod faults;
mod interop;
mod policy;
pub mod registry;
mod rollout;
mod workflow;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;
use registry::Registry;

/// Just what the puppet asks for.
const CEILING: [&str; 8] = [
    "--files",
    "/proc/loadavg,/proc/uptime,/proc/*/status",
    "--allow",
    "processes,snapshots",
    "--cpu-percent",
    "100",
    "--output-mib-per-s",
    "64",
];

/// A machine, and a registry with neither TLS nor a password.
struct World {
    registry: Registry,
    site: Site,
}

impl World {
    /// It has the keys `team` and `stranger`, and trusts the first with all that the puppet asks for.
    fn new() -> Self {
        let site = Site::new();
        let world = Self { registry: Registry::plain(&site), site };
        for name in ["team", "stranger"] {
            let make = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256";
            world
                .site
                .shell(&format!("{make} -out {name}.key; openssl pkey -in {name}.key -pubout -out {name}.pub"))
                .run()
                .ok();
        }
        world.trust("team", &CEILING).ok();
        world
    }

    fn plugin(&self, arguments: &[&str]) -> Finished {
        self.registry.client(self.site.hiprofiler(&["plugin"])).args(arguments).run()
    }

    fn trust(&self, name: &str, ceiling: &[&str]) -> Finished {
        self.plugin(&[&["trust", "add", name, &format!("{name}.pub")], ceiling].concat())
    }

    fn reference(&self, tag: &str) -> String {
        format!("oci://{}/team/puppet:{tag}", self.registry.host)
    }

    /// Returns the reference with its digest.
    fn push(&self, file: &Path, tag: &str, signer: Option<&str>) -> String {
        let mut push = self.registry.client(self.site.hiprofiler(&["plugin", "push", "--plain-http"]));
        push.arg(file).arg(self.reference(tag)).args(signer.map(|name| format!("--key={name}.key")));
        push.run().ok().stdout.trim().into()
    }

    fn install(&self, tag: &str, options: &[&str]) -> Finished {
        self.plugin(&[&["install", &self.reference(tag), "--plain-http"], options].concat())
    }

    fn version(&self, version: &str) -> PathBuf {
        quick_puppet(&self.site, &[("1.0.0", version)])
    }

    fn list(&self) -> String {
        self.plugin(&["list"]).ok().stdout
    }

    #[track_caller]
    fn assert_nothing_installed(&self) {
        assert_eq!(fs::read_dir(self.site.home().join("plugins")).into_iter().flatten().count(), 0);
    }
}

/// The puppet's manifest, on code that compiles in no time.
fn quick_puppet(site: &Site, replacements: &[(&str, &str)]) -> PathBuf {
    puppet::with_code(site, puppet::bare_component("", ""), replacements)
}

/// The manifest's digest, from a reference that has one.
fn digest_in(reference: &str) -> &str {
    reference.split_once('@').unwrap().1
}
