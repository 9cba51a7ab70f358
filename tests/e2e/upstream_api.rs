//! `IProfilerService`, call by call.

use hiprofiler_protos::upstream::profiler_plugin_state::Event;
use hiprofiler_protos::upstream::*;
use hiprofiler_protos::v1::{Gap, Receipt};
use prost::Message;
use tonic::Code;

use crate::support::grpc::{self, Grpc, assert_refused};
use crate::support::puppet::Record;
use crate::support::*;

/// In the order that they must be dropped in, reversed.
fn serve() -> (Site, Daemon, Grpc) {
    let site = puppet::site();
    let daemon = site.daemon(&[]);
    let grpc = Grpc::new(&site, &daemon);
    (site, daemon, grpc)
}

fn config(session: &str, puppet: &str) -> String {
    format!("session_config {{ {session} }} {}", plugin_config("puppet", 5, puppet))
}

fn fetch_all(grpc: &Grpc, id: u32) -> Vec<ProfilerPluginData> {
    let mut stream = grpc.fetch(id).unwrap();
    let responses: Vec<_> = std::iter::from_fn(|| grpc.next(&mut stream)).collect();
    assert!(responses.iter().map(|response| response.has_more).eq((1..=responses.len()).map(|n| n < responses.len())));
    responses.into_iter().flat_map(|response| response.plugin_data).collect()
}

fn decoded<M: Message + Default>(records: &[ProfilerPluginData], name: &str) -> Vec<M> {
    records.iter().filter(|record| record.name == name).map(|record| M::decode(record.data.clone()).unwrap()).collect()
}

fn wait_for_bytes(site: &Site, bytes: u64) {
    wait_until("the plugin's records", || site.sessions()[0]["bytes"].as_u64() >= Some(bytes));
}

#[test]
fn an_offline_session_stops_by_itself_and_a_restart_adds_to_its_file_with_a_new_config() {
    let (site, _daemon, grpc) = serve();
    let names = grpc.get_capabilities(GetCapabilitiesRequest::default()).unwrap().capabilities;
    assert!(["memory-plugin", "puppet"].iter().all(|name| names.iter().any(|plugin| plugin.name == *name)));
    let id = grpc.run(&config("result_file: '/data/local/tmp/t.htrace' sample_duration: 100", "tag: 'first'"));
    assert!(grpc.next(&mut grpc.fetch(id).unwrap()).is_none());
    wait_until("the duration to pass", || site.sessions()[0]["state"] == "stopped");

    let update_configs = grpc::request(&config("", "tag: 'second'")).plugin_configs;
    grpc.start_session(StartSessionRequest { session_id: id, update_configs, request_id: 2 }).unwrap();
    grpc.stop(id).unwrap();
    grpc.stop(id).unwrap();
    let trace = Trace::open(&site.home().join("output/t.htrace"));
    let records = puppet::records(&trace, "puppet");
    assert_eq!([records[0].tag.as_str(), &records.last().unwrap().tag], ["first", "second"]);
    assert_eq!(trace.plugin("puppet").records as usize, records.len() + 2);
    let counted = site.hiprofiler(&["query"]).arg(&trace.path).arg("SELECT 'sum=' || sum(records) FROM receipt").run();
    assert_contains(&counted.ok().stdout, &format!("sum={}\n", records.len() + 2));
    grpc.destroy(id).unwrap();
    assert_refused(grpc.destroy(id), Code::NotFound, "there is no session");
}

#[test]
fn an_online_session_streams_while_it_runs_and_reports_its_events() {
    let (_site, _daemon, grpc) = serve();
    let others = plugin_config("cpu-plugin", 5, "pid: -1") + &plugin_config("gpu-plugin", 5, "");
    let id = grpc.create(&(config("session_mode: ONLINE sample_duration: 1", "tag: 'live'") + &others)).unwrap();
    let mut started = grpc.start(id).unwrap().plugin_status;
    started.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!(
        started.iter().map(|state| state.event()).collect::<Vec<_>>(),
        [Event::PluginErr, Event::PluginErr, Event::PluginLoadSucc]
    );

    let mut events =
        grpc.subscribe_profiler_evt(SubscribeProfilerEvtRequest { session_id: id, ..Default::default() }).unwrap();
    let (mut stream, mut data) = (grpc.fetch(id).unwrap(), Vec::new());
    assert_refused(grpc.fetch(id), Code::AlreadyExists, "already reading");
    while decoded::<Record>(&data, "puppet").len() < 20 {
        data.extend(grpc.next(&mut stream).unwrap().plugin_data);
    }
    grpc.stop(id).unwrap();
    data.extend(std::iter::from_fn(|| grpc.next(&mut stream)).flat_map(|response| response.plugin_data));
    let receipt: Receipt = decoded(&data, "hiprofiler.receipt").pop().unwrap();
    assert!(decoded::<Record>(&data, "puppet").iter().map(|record| record.sequence).eq(1..receipt.plugins[0].records));
    assert!(
        data.iter()
            .filter(|record| record.name == "puppet")
            .all(|record| record.tv_nsec != 0 && record.version == "1.02")
    );

    let events: Vec<_> = std::iter::from_fn(|| grpc.next(&mut events)).collect();
    let of_puppet = events.iter().flat_map(|response| &response.plugin_state).filter(|state| state.name == "puppet");
    assert_eq!(of_puppet.map(|state| state.event()).collect::<Vec<_>>(), [Event::PluginLoadSucc, Event::DataReady]);
    assert!(!events.last().unwrap().has_more);
}

#[test]
fn what_was_sent_to_a_reader_that_vanished_is_counted_and_the_next_gets_a_whole_stream() {
    let (site, daemon, grpc) = serve();
    let id = grpc.run(&config("session_mode: ONLINE", "padding: 1000"));
    let vanishing = Grpc::new(&site, &daemon);
    let (mut stream, mut received) = (vanishing.fetch(id).unwrap(), Vec::new());
    while decoded::<Record>(&received, "puppet").is_empty() {
        received.extend(vanishing.next(&mut stream).unwrap().plugin_data);
    }
    let written = || site.sessions()[0]["bytes"].as_u64().unwrap();
    wait_for_bytes(&site, written() + 20_000);
    drop((stream, vanishing));
    let mut stream = wait_for("the daemon to notice", || grpc.fetch(id).ok());
    wait_for_bytes(&site, written() + 20_000);
    grpc.stop(id).unwrap();

    let data: Vec<_> = std::iter::from_fn(|| grpc.next(&mut stream)).flat_map(|it| it.plugin_data).collect();
    let records = decoded::<Record>(&data, "puppet");
    puppet::assert_whole_segments(&records);
    assert!(data[0].name == "hiprofiler.schema" && decoded::<Record>(&data, "puppet.side").len() == 1);
    let receipt = decoded::<Receipt>(&data, "hiprofiler.receipt").pop().unwrap().plugins.remove(0);
    let lost: u64 = receipt.losses.iter().filter(|loss| loss.unit == "records").map(|loss| loss.count).sum();
    let marked: u64 = decoded::<Gap>(&data, "hiprofiler.gap").iter().map(|gap| gap.records).sum();
    assert_eq!((lost, marked), (records[0].sequence - 1, lost));
    assert_eq!(1 + lost + records.len() as u64, receipt.records);
}

#[test]
fn a_plugin_that_dies_is_a_running_error() {
    let (site, _daemon, grpc) = serve();
    let id = grpc.run(&config("session_mode: ONLINE", "trick: PANIC"));
    wait_until("the plugin to fail", || site.sessions()[0]["state"] == "stopped");
    let failed = grpc.stop(id).unwrap().plugin_status.remove(0);
    assert_eq!(failed.event(), Event::RunningErr);
    assert_contains(&failed.event_detail, "the puppet's strings");
}

#[test]
fn a_full_buffer_recycles_the_oldest_or_flattens_the_newest_and_marks_the_gap() {
    let (site, _daemon, grpc) = serve();
    for policy in ["RECYCLE", "FLATTEN"] {
        let session = format!("session_mode: ONLINE buffers {{ pages: 25 policy: {policy} }}");
        let id = grpc.run(&config(&session, "padding: 4000 records: 100"));
        wait_for_bytes(&site, 400_000);
        grpc.stop(id).unwrap();
        let data = fetch_all(&grpc, id);
        let (records, gaps) = (decoded::<Record>(&data, "puppet"), decoded::<Gap>(&data, "hiprofiler.gap"));
        puppet::assert_whole_segments(&records);
        let (first, last, kept) = (records[0].sequence, records.last().unwrap().sequence, records.len() as u64);
        assert!((20..=25).contains(&kept) && last - first + 1 == kept, "{policy} kept {kept}, {first} to {last}");
        assert!(if policy == "RECYCLE" { last == 100 } else { first == 1 }, "{policy} kept {first} to {last}");
        assert_eq!(gaps.iter().map(|gap| gap.records).collect::<Vec<_>>(), [100 - kept]);
        let losses = decoded::<Receipt>(&data, "hiprofiler.receipt").pop().unwrap().plugins.remove(0).losses;
        assert_eq!(losses.iter().find(|loss| loss.unit == "records").unwrap().count, 100 - kept);
        assert_eq!(decoded::<Record>(&data, "puppet.side").len(), 1);
        grpc.destroy(id).unwrap();
    }
}

#[test]
fn discard_cache_data_drops_what_was_not_fetched_and_says_so() {
    let (site, _daemon, grpc) = serve();
    let id = grpc.run(&config("session_mode: ONLINE discard_cache_data: true", "padding: 1000 records: 10"));
    wait_for_bytes(&site, 10_000);
    grpc.stop(id).unwrap();
    let data = fetch_all(&grpc, id);
    assert_eq!(decoded::<Record>(&data, "puppet"), []);
    let gap = decoded::<Gap>(&data, "hiprofiler.gap").remove(0);
    assert_eq!((gap.records, gap.cause.as_str()), (10, "discard_cache_data was set"));
}

#[test]
fn a_session_that_is_not_kept_alive_expires_with_a_complete_file() {
    let (site, _daemon, grpc) = serve();
    let keep = |session_id, keep_alive_time| {
        grpc.keep_session(KeepSessionRequest { session_id, keep_alive_time, request_id: 0 })
    };
    let [kept, left] =
        ["kept", "left"].map(|name| grpc.run(&config(&format!("result_file: '{name}' keep_alive_time: 600000"), "")));
    keep(left, 1000).unwrap();
    wait_until("one session to expire", || site.sessions().len() == 1);
    keep(kept, 0).unwrap();
    assert_refused(keep(left, 0), Code::NotFound, "expired");
    assert_refused(keep(kept, 999), Code::InvalidArgument, "from 1000 to 3600000");
    let trace = Trace::open(&site.home().join("output/left"));
    puppet::assert_complete(&trace, "puppet");
    assert!(trace.header.duration_ns >= 1_000_000_000);
    assert_contains(&trace.receipt().warnings[0], "not kept alive");
}

#[test]
fn stop_all_and_destroy_all_ignore_the_id() {
    let (site, _daemon, grpc) = serve();
    let names = ["a", "b"];
    for name in names {
        grpc.run(&config(&format!("result_file: '{name}'"), ""));
    }
    grpc.stop_session(StopSessionRequest { stop_all: true, session_id: 99, request_id: 0 }).unwrap();
    assert!(names.iter().all(|name| Trace::open(&site.home().join("output").join(name)).receipt().is_final));
    grpc.destroy_session(DestroySessionRequest { destroy_all: true, session_id: 99, request_id: 0 }).unwrap();
    assert!(site.sessions().is_empty());
}

#[test]
fn refusals_have_the_fitting_code_and_name_the_cause() {
    let site = puppet::site();
    site.settings("[limits]\nsessions = 2");
    let daemon = site.daemon(&[]);
    let grpc = Grpc::new(&site, &daemon);
    let online = |more: &str| config(&format!("session_mode: ONLINE {more}"), "");
    for (config, code, cause) in [
        (config("", ""), Code::InvalidArgument, "needs a result_file"),
        (config("result_file: 'folder/'", ""), Code::InvalidArgument, "names a folder"),
        (online("keep_alive_time: 5"), Code::InvalidArgument, "keep_alive_time"),
        (online("buffers { pages: 131073 }"), Code::InvalidArgument, "131072"),
        (online("buffers { pages: 1 } buffers { pages: 1 }"), Code::InvalidArgument, "2 buffers for 1 plugins"),
        (plugin_config("../plugins/puppet", 1, ""), Code::NotFound, "memory-plugin"),
        ("plugin_configs { name: 'puppet' plugin_sha256: 'ff' }".into(), Code::FailedPrecondition, "pins puppet"),
    ] {
        assert_refused(grpc.create(&config), code, cause);
    }
    assert_refused(grpc.start(77), Code::NotFound, "no session 77");
    let id = grpc.create(&online("")).unwrap();
    assert_refused(grpc.fetch(id), Code::FailedPrecondition, "has not been started");
    let update_configs = grpc::request(&meminfo_config()).plugin_configs;
    let update = StartSessionRequest { session_id: id, update_configs, request_id: 0 };
    assert_refused(grpc.start_session(update), Code::InvalidArgument, "not in this session");
    grpc.start(id).unwrap();
    assert_refused(grpc.start(id), Code::FailedPrecondition, "already running");
    let failing = grpc.create(&config("session_mode: ONLINE", "trick: FAIL in: START")).unwrap();
    assert_refused(grpc.start(failing), Code::FailedPrecondition, "the puppet declines");
    assert_refused(grpc.create(&online("")), Code::ResourceExhausted, "already has 2 sessions");
}
