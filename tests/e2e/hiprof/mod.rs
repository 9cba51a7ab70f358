//! Our own format: it says all that upstream's does, outlasts a kill and damage, and is read by time.

mod endings;
mod ranges;
mod same_tables;

use crate::support::*;

fn convert(site: &Site, from: &str, to: &str) -> Finished {
    site.hiprofiler(&["export", from, "--format", to.rsplit('.').next().unwrap(), "-o", to]).run().ok()
}

fn csv(site: &Site, trace: &str, sql: &str) -> String {
    site.hiprofiler(&["query", trace, sql, "--format", "csv"])
        .run()
        .ok()
        .stdout
        .split_once('\n')
        .unwrap()
        .1
        .trim()
        .into()
}

fn size(site: &Site, name: &str) -> u64 {
    site.path(name).metadata().unwrap().len()
}
