//! `report --html`: the data in the file, and its page in headless Chromium.

mod annotations;
mod browser;
mod command;
mod made_up;
mod own_weight;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{CommandExt, Site, workload};

const OUT: &str = "report.html";

/// What a report holds, with what the command said.
struct Report {
    data: Value,
    stderr: String,
    url: String,
}

#[track_caller]
fn report(site: &Site, file: impl AsRef<Path>, arguments: &[&str]) -> Report {
    let stderr = site.hiprofiler(&["report", "--html", OUT]).arg(file.as_ref()).args(arguments).run().ok().stderr;
    let unpack = format!("sed -n 's/^<script id=\"data\"[^>]*>\\([^<]*\\).*/\\1/p' {OUT} | base64 -d | gzip -d");
    let data = serde_json::from_str(&site.command("sh").args(["-c", &unpack]).run().ok().stdout).unwrap();
    Report { data, stderr, url: format!("file://{}", site.path(OUT).display()) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn index(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

impl Report {
    fn measures(&self) -> Vec<&str> {
        list(&self.data["measures"]).iter().map(|it| it["measure"].as_str().unwrap()).collect()
    }

    /// The sites of each stack, innermost first, and its weight.
    fn stacks(&self, measure: &str) -> Vec<(Vec<&Value>, u64)> {
        let found = list(&self.data["measures"]).iter().find(|it| it["measure"] == measure).unwrap();
        let caller = |&stack: &usize| Some(stack - index(&self.data["callers_back"][stack])).filter(|&it| it != stack);
        let stack = |sample: &Value| {
            let links = std::iter::successors(Some(index(&sample[1])), caller);
            let sites = links.map(|link| &self.data["sites"][index(&self.data["innermost"][link])]);
            (sites.collect(), sample[2].as_u64().unwrap())
        };
        list(&found["samples"]).iter().map(stack).collect()
    }

    fn function(&self, site: &Value) -> &str {
        self.data["functions"][index(&site[0])][0].as_str().unwrap()
    }

    fn total(&self, measure: &str) -> u64 {
        self.stacks(measure).iter().map(|(_, weight)| weight).sum()
    }

    /// The weight of the stacks that have a site that passes the test.
    fn weight_where(&self, measure: &str, test: impl Fn(&Value) -> bool) -> u64 {
        self.stacks(measure).iter().filter(|(sites, _)| sites.iter().any(|it| test(it))).map(|it| it.1).sum()
    }

    fn weight(&self, measure: &str, function: &str) -> u64 {
        self.weight_where(measure, |site| self.function(site) == function)
    }

    /// The quoted source line of a site, or nothing.
    fn source(&self, site: &Value) -> &str {
        let source = list(&self.data["sources"]).iter().find(|source| source["file"] == site[1][0]);
        source.and_then(|source| source["lines"][site[1][1].to_string()].as_str()).unwrap_or_default()
    }

    /// The row of a site in its listing, or null.
    fn instruction(&self, site: &Value) -> &Value {
        site[2].as_array().map_or(&Value::Null, |at| &self.data["listings"][index(&at[0])]["rows"][index(&at[1])])
    }
}

fn record(site: &Site, options: &[&str], name: &str, argument: &str) -> PathBuf {
    site.record(&[options, &["--", workload(name).to_str().unwrap(), argument]].concat()).finish().path
}

fn workloads_folder() -> String {
    crate::support::repository("tests/workloads").to_str().unwrap().into()
}
