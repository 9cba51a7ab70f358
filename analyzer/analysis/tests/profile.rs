//! Small profiles whose answers can be worked out by eye.

use hiprofiler_analysis::profile::diff::{Diff, Scale};
use hiprofiler_analysis::profile::flame::{FlameTree, Node};
use hiprofiler_analysis::profile::report::{Direction, Options, Report};
use hiprofiler_analysis::profile::{Frame, Key, Profile, TRUNCATED, Thread, Unit};

/// From stacks whose functions have bars between them, outermost first. One that begins with a bar is truncated.
fn profile<'a>(stacks: &[(&'a str, u64)]) -> Profile<'a> {
    let mut profile = Profile::new("cpu", Unit::Count);
    for &(text, weight) in stacks {
        let names = text.rsplit('|').filter(|name| !name.is_empty()).chain(text.starts_with('|').then_some(TRUNCATED));
        let frames: Vec<_> = names.map(|name| profile.frame(Frame::named(name, "/bin/app"))).collect();
        let stack = profile.stack(frames);
        profile.add(Thread { pid: 1, tid: 2, name: "app" }, stack, weight, 1);
    }
    profile
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut text = Vec::new();
    write(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

const STACKS: [(&str, u64); 4] = [("main|a|a|burn", 50), ("main|b|c|burn", 30), ("main", 15), ("|burn", 5)];

#[test]
fn recursion_is_charged_once_and_truncated_stacks_have_their_own_root() {
    let profile = profile(&STACKS);
    let report = Report::new(&profile, &Options { children: true, ..Options::default() });
    let rows: Vec<_> =
        report.rows.iter().map(|row| (row.label.symbol.unwrap(), row.children_weight, row.self_weight)).collect();
    assert_eq!(
        rows,
        [("main", 95, 15), ("burn", 85, 85), ("a", 50, 0), ("b", 30, 0), ("c", 30, 0), ("[truncated]", 5, 0)]
    );
    assert_eq!((report.total_weight, report.truncated_weight), (100, 5));
}

#[test]
fn trees_run_down_from_a_caller_and_up_from_a_callee() {
    let profile = profile(&STACKS);
    let text = |tree| {
        let options =
            Options { keys: vec![Key::Symbol], tree: Some(tree), top: 2, least_percent: 6.0, children: false };
        written(|out| Report::new(&profile, &options).write(out))
    };
    let down = "    95.00%  15.00%     95  main
          |-- 15.00%-- [hit in function]
          |-- 50.00%-- a
          |            a
          |            burn
          |-- 30.00%-- b
";
    assert!(text(Direction::Caller).contains(down), "{}", text(Direction::Caller));
    let up = "|-- 30.00%-- c\n          |            b\n          |            main\n\n  (2 of 6 rows";
    assert!(text(Direction::Callee).contains(up), "{}", text(Direction::Callee));
}

#[test]
fn a_diff_ignores_length_and_puts_the_cause_before_its_caller() {
    let before = profile(&[("main|a|slow", 10), ("main|b", 45), ("main|c", 45)]);
    let longer = profile(&[("main|a|slow", 20), ("main|b", 90), ("main|c", 90)]);
    let slower = profile(&[("main|a|slow", 100), ("main|b", 50), ("main|c", 50)]);
    let changes = |after, scale| -> Vec<_> {
        let diff = Diff::new([&before, after], &[Key::Symbol], scale, 3);
        diff.changes.iter().map(|change| (change.label.symbol.unwrap(), change.children_change)).collect()
    };
    assert_eq!(changes(&longer, Scale::Normalised), []);
    assert_eq!(changes(&slower, Scale::Normalised), [("slow", 40.0), ("a", 40.0), ("b", -20.0)]);
    assert_eq!(changes(&longer, Scale::Absolute)[0], ("main", 100.0));
}

#[test]
fn huge_weights_and_deep_stacks_overflow_nothing() {
    let deep = "f|".repeat(20_000);
    let profile = profile(&[(&deep, u64::MAX), ("g", u64::MAX)]);
    let report = Report::new(&profile, &Options { tree: Some(Direction::Caller), ..Options::default() });
    assert!(matches!(&report.rows[0].tree[..], [root] if root.is_folded && root.weight == i64::MAX as u64));
    assert_eq!(FlameTree::with_limit(&profile, usize::MAX).top_down.len(), 20_000);
}

/// Each node's path from the top, with its weight and its own weight.
fn paths(tree: &FlameTree, nodes: &[Node]) -> Vec<(String, u64, u64)> {
    let mut paths: Vec<(String, u64, u64)> = Vec::new();
    for node in nodes {
        let above = node.parent.map_or(String::new(), |parent| format!("{}|", paths[parent as usize].0));
        paths.push((above + &tree.functions[node.function as usize].0, node.weight, node.own_weight));
    }
    paths
}

#[test]
fn a_flame_tree_has_both_directions() {
    let tree = FlameTree::new(&profile(&STACKS));
    let (down, up) = (paths(&tree, &tree.top_down), paths(&tree, &tree.bottom_up));
    assert_eq!((tree.total, down.len(), up.len()), (100, 9, 9));
    for wanted in [("main", 95, 15), ("main|a|a", 50, 0), ("main|b|c|burn", 30, 30), ("[truncated]|burn", 5, 5)] {
        assert!(down.contains(&(wanted.0.into(), wanted.1, wanted.2)), "{wanted:?} in {down:?}");
    }
    for wanted in [("burn", 85, 0), ("burn|c|b|main", 30, 30), ("main", 15, 15)] {
        assert!(up.contains(&(wanted.0.into(), wanted.1, wanted.2)), "{wanted:?} in {up:?}");
    }
}

#[test]
fn a_cut_flame_tree_keeps_the_weight_of_a_function_with_many_callers() {
    let texts: Vec<String> = (0..1000).map(|caller| format!("main|caller{caller}|memcpy")).collect();
    let stacks: Vec<_> = texts.iter().map(|text| (text.as_str(), 1)).chain([("main|hot", 100)]).collect();
    let tree = FlameTree::with_limit(&profile(&stacks), 3);
    assert_eq!(paths(&tree, &tree.top_down)[..2], [("main".into(), 1100, 0), ("main|hot".into(), 100, 100)]);
    assert_eq!(paths(&tree, &tree.bottom_up)[..2], [("memcpy".into(), 1000, 0), ("hot".into(), 100, 0)]);
    assert_eq!((tree.total, tree.top_down.len(), tree.bottom_up.len(), tree.functions.len()), (1100, 3, 3, 4));
}
