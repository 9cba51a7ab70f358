use hiprofiler_skip::{require, require_root};

use super::*;
use crate::testing::{access, fault_on, this_thread};

fn names(events: &[&str]) -> Vec<String> {
    events.iter().map(|&event| event.into()).collect()
}

#[test]
fn a_member_counts_only_while_its_leader_does() {
    let counters =
        Counters::open(&access(), &names(&["{page-faults,task-clock}", "task-clock"]), &this_thread()).unwrap();
    let tallies = &counters.places[0].1;
    require!(!tallies[0].parts.is_empty(), "it needs the right to count events");
    tallies[0].parts[0].set_enabled(false).unwrap();
    let raw = || [1, 2].map(|event| tallies[event].read().unwrap().unwrap()[0]);
    let ([member, loner], [member_later, loner_later]) = (raw(), raw());
    assert!(member > 0 && member_later == member && loner_later > loner);
}

/// Page faults stand for a hardware event, which the second CPU either has in a kind of its own or lacks.
#[test]
fn a_thread_is_counted_on_every_kind_of_core_and_not_scaled_for_the_others() {
    require_root!();
    require!(cpus::online().starts_with(&[0, 1]), "it needs two CPUs");
    for (lacking, expected) in [(vec![], 4000), (vec![1], 1000)] {
        let events = names(&["{page-faults,task-clock}"]);
        let kinds = |selector: &Selector| (selector.name == "page-faults").then(|| lacking.clone());
        let mut counters = Counters::open_on(&access(), &events, &this_thread(), true, kinds).unwrap();
        // Through the inherited events of a later thread.
        std::thread::spawn(|| [(0, 1000), (1, 3000)].map(|(cpu, count)| fault_on(cpu, count))).join().unwrap();
        let count = counters.read().unwrap().remove(0);
        assert!((expected..expected * 12 / 10).contains(&count.value.unwrap()) && count.coverage > 0.9, "{count:?}");
        let told = counters.take_warnings();
        assert_eq!(told.iter().filter(|it| it.starts_with("page-faults leaves out CPU 1")).count(), lacking.len());
    }
}

#[test]
fn a_cpu_that_comes_back_is_counted_again_and_keeps_its_earlier_count() {
    require_root!();
    let mut counters = Counters::open(&access(), &names(&["page-faults"]), &Target::All).unwrap();
    let on_first = |counters: &Counters| counters.read_each().unwrap()[0].1[0].value.unwrap();
    fault_on(0, 1000);
    counters.follow_cpus().unwrap();
    assert_eq!(counters.take_warnings(), [""; 0]);

    counters.places[0].1[0].parts[0].set_enabled(false).unwrap();
    counters.hotplug.as_mut().unwrap().pretend_absence(0);
    let before = on_first(&counters);
    counters.follow_cpus().unwrap();
    fault_on(0, 500);
    assert!(before >= 1000 && on_first(&counters) >= before + 500);
    assert!(counters.take_warnings()[0].starts_with("CPU 0 came online"));
    assert_eq!(counters.places.len(), cpus::online().len());
}

#[test]
fn under_a_narrow_grant_new_threads_are_counted_and_children_are_not() {
    require_root!();
    let grant = format!("counters = true\nprocesses = ['pid:{}']", std::process::id());
    let access = Access { granted: hiprofiler_manifest::Capabilities::from_toml(&grant).unwrap(), guest: None };
    let (events, target) = (names(&["page-faults"]), Target::Processes(vec![std::process::id()]));
    // As this kernel does it, and as an old one would.
    for counters in
        [Counters::open(&access, &events, &target), Counters::open_on(&access, &events, &target, false, |_| None)]
    {
        let mut counters = counters.unwrap();
        let (is_watched, parent) = (counters.watched.is_some(), crate::testing::own_tid());
        let work = || {
            counters.read().unwrap();
            fault_on(0, 1000);
            let faulty = "x=a; for _ in $(seq 25); do x=$x$x; done";
            assert!(std::process::Command::new("sh").args(["-c", faulty]).status().unwrap().success());
            crate::testing::own_tid()
        };
        let tid = std::thread::scope(|scope| scope.spawn(work).join().unwrap());
        let owner = if is_watched { tid } else { parent };
        let each = counters.read_each().unwrap();
        let (_, counts) = each.iter().find(|(place, _)| matches!(place, Place::Thread(it, _) if *it == owner)).unwrap();
        assert!((1000..2000).contains(&counts[0].value.unwrap()), "{counts:?}");
        assert_eq!(counters.take_warnings().len(), usize::from(is_watched));
    }
}
