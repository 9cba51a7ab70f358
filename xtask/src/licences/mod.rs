//! The licences of what we depend on: a check of them all, and the notices that go with the programs.

mod crates;
mod npm;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use spdx::{Expression, ParseMode};

const PERMISSIVE: [&str; 12] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];

struct Dependency {
    /// With its version.
    name: String,
    /// An SPDX expression, or empty when it declares none.
    licence: String,
    authors: Vec<String>,
    /// Where its files are. For npm, only after `npm ci`.
    folder: PathBuf,
    /// Whether its code can end up in a program or a built-in plugin.
    is_shipped: bool,
}

fn dependencies() -> Result<Vec<Dependency>> {
    let mut all = Vec::new();
    for lock in crate::tools::tracked_files(&["*Cargo.lock"])? {
        all.extend(crates::read(&lock.with_file_name("Cargo.toml"))?);
    }
    for lock in crate::tools::tracked_files(&["*package-lock.json"])? {
        all.extend(npm::read(&lock)?);
    }
    Ok(all)
}

/// Whether permissive licences alone can satisfy the expression. An exception only ever grants more.
fn is_permissive(licence: &str) -> bool {
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|expression| {
        expression.evaluate(|required| required.license.id().is_some_and(|id| PERMISSIVE.contains(&id.name)))
    })
}

pub fn check() -> Result<()> {
    let all = dependencies()?;
    let refused = all.iter().filter(|dependency| !is_permissive(&dependency.licence));
    let refused: Vec<String> =
        refused.map(|dependency| format!("{} ({:?})", dependency.name, dependency.licence)).collect();
    ensure!(refused.is_empty(), "replace these, whose licences are not known to be permissive: {}", refused.join(", "));
    println!("All {} dependencies have a permissive licence", all.len());
    Ok(())
}

/// Each shipped dependency with its licence, and then each text once.
pub fn notices() -> Result<String> {
    check()?;
    let mut list = String::from(
        "hiprofiler's programs and plugins contain the Rust standard library (MIT OR Apache-2.0), SQLite (public\n\
         domain), and code from the packages below. The texts of their licences follow the list.\n\n",
    );
    let mut texts: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for dependency in dependencies()?.into_iter().filter(|dependency| dependency.is_shipped) {
        npm::install_if_missing(&dependency.folder)?;
        let found = licence_texts(&dependency.folder)?;
        write!(list, "{}: {}", dependency.name, dependency.licence)?;
        if found.is_empty() && !dependency.authors.is_empty() {
            write!(list, ", by {}", dependency.authors.join(", "))?;
        }
        writeln!(list, "{}", if found.is_empty() { " (it carries no text of its own)" } else { "" })?;
        found.into_iter().for_each(|text| texts.entry(text).or_default().push(dependency.name.clone()));
    }
    for (text, names) in texts {
        write!(list, "\n{}\n{}\n\n{text}\n", "=".repeat(79), names.join("\n"))?;
    }
    Ok(list)
}

fn licence_texts(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    // capstone-sys carries its C library, which has licences of its own.
    for entry in entries.chain(fs::read_dir(folder.join("capstone")).into_iter().flatten()) {
        let (path, starts) = (entry?.path(), ["licen", "unlicense", "copying", "copyright", "notice"]);
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if path.is_file() && starts.iter().any(|start| name.starts_with(start)) {
            texts.push(String::from_utf8_lossy(&fs::read(&path)?).replace("\r\n", "\n").trim_matches('\n').to_owned());
        }
    }
    Ok(texts)
}

#[test]
fn a_choice_needs_one_permissive_licence_and_a_conjunction_needs_all() {
    for licence in ["MIT/Apache-2.0", "GPL-2.0-only OR MIT", "Apache-2.0 WITH LLVM-exception", "(MIT OR Zlib) AND ISC"]
    {
        assert!(is_permissive(licence), "{licence}");
    }
    for licence in ["", "SEE LICENSE IN x", "CDDL-1.0", "MPL-2.0", "MIT AND LGPL-2.1-or-later", "LicenseRef-own"] {
        assert!(!is_permissive(licence), "{licence}");
    }
}
