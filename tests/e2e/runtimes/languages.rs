//! A known split under named callers, in each language, launched and attached.

use super::*;

/// The command's first argument is how many seconds it runs.
#[track_caller]
fn check(site: &Site, command: impl Fn(&str) -> Vec<String>, stack: impl Fn(&str) -> Vec<String>) {
    let [launched, endless] = ["10", "1000"].map(&command);
    eprintln!("{launched:?}");
    site.hiprofiler(&RECORD).arg("--").args(&launched).run().ok();
    Folded::of(site, &[]).expect_split(&stack);
    record_running(site, &started(site.command(&endless[0]).args(&endless[1..])), 10_000);
    Folded::of(site, &[]).expect_split(&stack);
}

fn with_script(program: &std::path::Path, script: &str, seconds: &str) -> Vec<String> {
    [program, &repository(&format!("tests/workloads/{script}")), seconds.as_ref()]
        .map(|it| it.display().to_string())
        .into()
}

#[test]
#[ignore = "a runtime's start and its compilers weigh more when it shares the machine"]
fn python_is_split_under_its_callers() {
    require_root!();
    require_program!("python3");
    for python in versions_of("python3") {
        let stack = |caller: &str| {
            [";_start;", ";<module>;", ";main;", ";split;", &format!(";{caller};"), ";spin;"].map(String::from).into()
        };
        check(&Site::with_unwinders(), |seconds| with_script(&python, "split.py", seconds), stack);
    }
}

#[test]
#[ignore = "a runtime's start and its compilers weigh more when it shares the machine"]
fn node_is_split_under_its_callers() {
    require_root!();
    require_program!("node");
    require_program!("node24");
    for node in versions_of("node").into_iter().chain(versions_of("node24")) {
        let stack = |caller: &str| vec![";_start;".into(), format!(";(anonymous);split;{caller};spin;")];
        check(&Site::with_unwinders(), |seconds| with_script(&node, "split.js", seconds), stack);
    }
}

#[test]
#[ignore = "a runtime's start and its compilers weigh more when it shares the machine"]
fn java_is_split_under_its_callers() {
    require_root!();
    require_program!("javac");
    let site = Site::with_unwinders();
    build(&site, "javac --release 17 -d . $W/Split.java");
    for java in versions_of("java") {
        let stack =
            |caller: &str| vec![";JavaMain;".into(), format!(";Split.main;Split.split;Split.{caller};Split.spin;")];
        check(&site, |seconds| [java.to_str().unwrap(), "Split", seconds, "20000"].map(String::from).into(), stack);
    }
}

#[test]
#[ignore = "a runtime's start and its compilers weigh more when it shares the machine"]
fn stripped_go_is_split_under_its_inlined_callers() {
    require_root!();
    require_program!("go");
    let site = Site::with_unwinders();
    build(&site, "go build -ldflags '-s -w' -o app $W/split.go");
    let stack = |caller: &str| vec![format!(";runtime.goexit;runtime.main;main.main;main.{caller};main.spin;")];
    check(&site, |seconds| vec!["./app".into(), seconds.into()], stack);
}

#[test]
fn interpreted_and_compiled_frames_have_their_files_and_lines() {
    require_root!();
    require_program!("node");
    require_program!("javac");
    let site = Site::with_unwinders();
    build(&site, "javac --release 17 -d . $W/Split.java; cp $W/split.js .");
    let lines = |command: &mut Command, function: &str| {
        record_running(&site, &started(command), 600);
        Folded::of(&site, &[]).expect(&["[truncated]"], 0.0..=5.0);
        let sql = format!(
            "SELECT DISTINCT replace(source_file, '{}', ''), line FROM stacks WHERE function = '{function}'",
            site.path("").display()
        );
        crate::analyzer::rows(&site, "trace.hiprof".as_ref(), &sql)
    };
    for (java, tier) in
        versions_of("java").iter().flat_map(|it| ["-Xint", "-XX:TieredStopAtLevel=1"].map(|tier| (it, tier)))
    {
        assert!(
            lines(site.command(java).args([tier, "Split", "1000", "2000"]), "Split.third")
                .contains(&"Split.java|17".into()),
            "{java:?} {tier}"
        );
    }
    for (node, tier) in
        versions_of("node").iter().flat_map(|it| ["--max-lazy", "--always-sparkplug"].map(|tier| (it, tier)))
    {
        // V8 keeps positions in bytecode only if it is asked to, and baseline code has only its function's.
        let found = lines(
            site.command(node).args([
                tier,
                "--no-opt",
                "--no-maglev",
                "--no-enable-lazy-source-positions",
                "split.js",
                "1000",
            ]),
            "third",
        );
        assert!(
            found.iter().all(|it| it.starts_with("split.js|1"))
                && found.iter().any(|it| ["split.js|12", "split.js|13"].contains(&&**it)),
            "{node:?} {tier}: {found:?}"
        );
    }
}

#[test]
fn maglev_code_with_no_positions_has_its_inlined_functions_and_their_lines() {
    require_root!();
    require_program!("node24");
    let site = Site::with_unwinders();
    build(&site, "cp $W/split.js .");
    let node = started(site.command("node24").args(["--no-turbofan", "split.js", "1000"]));
    crate::sampling::let_run(&node, 500);
    record_running(&site, &node, 1000);
    let folded = Folded::of(&site, &[]);
    for (caller, least) in [("half", 30.0), ("third", 15.0), ("fifth", 10.0)] {
        folded.expect(&[&format!(";(anonymous);split;{caller};spin;")], least..=least * 2.0 + 10.0);
    }
    let sql = "SELECT DISTINCT function, line FROM stacks WHERE function IN ('half', 'third', 'fifth', 'spin')";
    let lines = crate::analyzer::rows(&site, "trace.hiprof".as_ref(), sql);
    assert!(["half|9", "third|13", "fifth|17", "spin|5"].iter().all(|it| lines.contains(&it.to_string())), "{lines:?}");
}

#[test]
fn a_function_that_is_collected_before_it_is_named_is_marked_and_its_callers_stay() {
    require_root!();
    require_program!("node");
    let site = Site::with_unwinders();
    let script = "function litter() { for (let index = 0; index < 5000; index++) globalThis.last = new Array(50); }
        function once(count) { new Function('call', `call(${count})`)(litter); }
        for (let count = 0; ; count++) { once(count); if (count == 100) console.log('ready'); }";
    for node in versions_of("node") {
        let options = ["--no-opt", "--no-maglev", "--single-threaded", "--max-semi-space-size=1", "-e", script];
        let finished = record_running(&site, &started(site.command(node).args(options)), 1000);
        let (folded, gone) = (Folded::of(&site, &[]), ";(gone before it was named);");
        folded.expect(&[";once;"], 0.95 * folded.percent(&[";_start;"])..=100.0);
        folded.expect(&[";once;", gone, ";litter;"], 1.0..=100.0);
        assert_eq!(folded.percent(&["[truncated]", gone]), folded.percent(&[gone]));
        assert_contains(&finished.stderr, "the program changed its runtime's frames");
    }
}

#[test]
fn a_constructor_and_a_regular_expression_have_names() {
    require_root!();
    require_program!("node");
    let site = Site::with_unwinders();
    let script = "class Order { constructor() { console.log('ready'); for (;;) /(a|b)*c/.test('ab'.repeat(300)); } }; new Order()";
    for node in versions_of("node") {
        record_running(&site, &started(site.command(node).args(["-e", script])), 500);
        Folded::of(&site, &[]).expect(&[";Order;", ";(regular expression or stub);"], 80.0..=100.0);
    }
}

#[test]
fn go_has_its_callers_in_c_and_c_has_its_callers_in_go() {
    require_root!();
    require_program!("go");
    let site = Site::new();
    build(&site, "out=$PWD/app; cd $W/cgo; CGO_ENABLED=1 CC=cc go build -buildvcs=false -o $out");
    record_running(&site, &started(&mut site.command("./app")), 2000);
    let folded = Folded::of(&site, &[]);
    folded.expect(&["[truncated]"], 0.0..=20.0);
    folded.expect(&[";runtime.goexit", ";main.callsC;", ";c_spin;"], 10.0..=90.0);
    folded.expect(&[";runtime.goexit", ";main.callsGoThroughC;", ";c_calls_back;", ";main.calledBack;"], 10.0..=90.0);
    folded.expect(&[";main.callsGoThroughC;", ";c_spin;"], 0.0..=0.0);

    site.hiprofiler(&["record", "--heap", "-o", "trace.hiprof", "--", "./app", "once"]).run().ok();
    let leaks = Folded::of(&site, &["--weight", "leaked"]).0;
    assert_eq!(
        leaks
            .iter()
            .filter(|it| it.0.contains(";main.callsC;") && it.0.contains(";c_spin;"))
            .map(|it| it.1)
            .sum::<u64>(),
        4000
    );
}
