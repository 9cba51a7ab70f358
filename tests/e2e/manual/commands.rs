//! The manual against `--help`.

use std::collections::HashMap;
use std::fmt::Write;

use super::{page, pages};
use crate::support::*;

const PROGRAMS: [&str; 3] = ["hiprofiler", "hiprofiler_cmd", "hiprofilerd"];
const MARK: &str = "<!-- The rest is written from --help by: UPDATE_DOCS=1 scripts/test manual::commands -->\n";

/// What `-h` prints for one command.
struct Help {
    name: String,
    about: String,
    usage: String,
    /// Each argument and option, with what it does.
    rows: Vec<(String, String)>,
    has_commands: bool,
}

/// Every command of every program.
fn helps() -> Vec<Help> {
    let (site, mut all) = (Site::new(), Vec::new());
    PROGRAMS.iter().for_each(|program| walk(&site, program, &mut all));
    all
}

fn walk(site: &Site, name: &str, all: &mut Vec<Help>) {
    let words: Vec<&str> = name.split(' ').collect();
    let text = site.ours(words[0], &words[1..]).arg("-h").env("COLUMNS", "10000").run().ok().stdout;
    let (mut rows, mut commands) = (Vec::new(), Vec::new());
    for (heading, lines) in text.split("\n\n").filter_map(|section| section.split_once(":\n")) {
        for line in lines.lines().filter(|_| !heading.starts_with("Example")) {
            let (item, meaning) = line.trim().split_once("  ").unwrap_or_else(|| panic!("{name}: no help for {line}"));
            match item {
                "help" | "-h, --help" | "-V, --version" => {}
                _ if heading == "Commands" => commands.push(format!("{name} {item}")),
                _ => rows.push((item.to_owned(), meaning.trim().to_owned())),
            }
        }
    }
    let usage = text.lines().find_map(|line| line.strip_prefix("Usage: ")).unwrap().into();
    let about = text.lines().next().unwrap().into();
    all.push(Help { name: name.into(), about, usage, rows, has_commands: !commands.is_empty() });
    commands.iter().for_each(|command| walk(site, command, all));
}

/// Options that an earlier command has too are only named, when there are several.
fn reference(helps: &[Help]) -> String {
    let (mut text, mut first_use) = (String::new(), HashMap::new());
    for help in helps.iter().filter(|help| !help.usage.ends_with("<COMMAND>")) {
        write!(text, "\n## {}\n\n`{}`\n\n{}.\n", help.name, help.usage, help.about).unwrap();
        let rows: Vec<_> = help.rows.iter().map(|row| (*first_use.entry(row).or_insert(&help.name), row)).collect();
        if !rows.is_empty() {
            text += "\n| Argument | Meaning |\n|---|---|\n";
        }
        for run in rows.chunk_by(|(one, _), (next, _)| one == next && **one != help.name) {
            let cells = match run {
                [(_, (item, meaning))] => [format!("`{item}`"), meaning.replace('<', "&lt;")],
                _ => {
                    let names = run.iter().map(|(_, (item, _))| format!("`{}`", item.split(" <").next().unwrap()));
                    let first = run[0].0;
                    [Vec::from_iter(names).join(", "), format!("As for [`{first}`](#{})", first.replace(' ', "-"))]
                }
            };
            writeln!(text, "| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")).unwrap();
        }
    }
    text
}

#[test]
fn the_reference_is_what_help_prints() {
    let written = page("docs/commands.md");
    let wanted = format!("{}{MARK}{}", written.split(MARK).next().unwrap(), reference(&helps()));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(repository("docs/commands.md"), wanted).unwrap();
    }
    let difference = written.lines().zip(wanted.lines()).find(|(written, wanted)| written != wanted);
    assert!(written == wanted, "docs/commands.md is stale, as in {difference:#?}\n{MARK}");
}

#[test]
fn every_command_in_the_manual_exists_and_has_the_options_that_it_is_given() {
    let (helps, mut count, mut wrong) = (helps(), 0, Vec::new());
    for path in pages() {
        let text = page(&path);
        let blocks = blocks_of(&text).filter(|(label, _)| *label == "sh").flat_map(|(_, body)| body.lines());
        let inline = text.split("\n```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
        for line in blocks.chain(inline).flat_map(|line| line.split(" && ")) {
            let words = line.trim_start_matches("sudo ").split_whitespace();
            let words: Vec<&str> = words.take_while(|word| !["--", "#", "|"].contains(word)).collect();
            let Some(help) = helps.iter().rfind(|help| words.starts_with(&Vec::from_iter(help.name.split(' ')))) else {
                continue;
            };
            let is_known = |word: &&str| match word.trim_matches(['[', ']']).split('=').next().unwrap() {
                "-h" | "--help" | "--version" | "-" => true,
                flag if flag.starts_with('-') => {
                    help.rows.iter().any(|row| row.0.split([' ', ',']).any(|it| it == flag))
                }
                name => !help.has_commands || !name.starts_with(|c: char| c.is_ascii_lowercase()),
            };
            if !words[help.name.split(' ').count()..].iter().all(is_known) {
                wrong.push(format!("{path}: {line}"));
            }
            count += 1;
        }
    }
    assert!(count > 50 && wrong.is_empty(), "of {count} commands, these would be refused: {wrong:#?}");
}
