//! Links between pages.

use super::{page, pages};
use crate::support::*;

/// A page without its fenced blocks.
fn prose(text: &str) -> String {
    text.split("\n```").step_by(2).collect()
}

/// Each link that stays in the repository.
fn links(text: &str) -> Vec<String> {
    let text: String = prose(text).split('`').step_by(2).collect();
    let targets = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|target| !target.contains("://")).map(Into::into).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(text).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let (mut count, mut broken) = (0, Vec::new());
    for path in pages() {
        for link in links(&page(&path)) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let to = if file.is_empty() { repository(&path) } else { repository(&path).with_file_name(file) };
            let has_anchor = || anchors(&std::fs::read_to_string(&to).unwrap()).iter().any(|found| found == anchor);
            if !to.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{path}: {link}"));
            }
            count += 1;
        }
    }
    assert!(count > 50 && broken.is_empty(), "of {count} links, these lead nowhere: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let listed = links(&page("README.md"));
    let missing: Vec<_> = pages().into_iter().filter(|path| path != "README.md" && !listed.contains(path)).collect();
    assert!(missing.is_empty(), "add {missing:?} to the README's table");
}
