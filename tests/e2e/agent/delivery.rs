//! Getting there, or being counted.

use std::collections::BTreeMap;

use super::*;

fn every_period_arrives_or_is_counted(protocol: &str) {
    require_back_ends!();
    let site = Site::new();
    let (receiver, load) = (Receiver::start(&site, &[]), site.command(workload("nap")).arg("1000000").start());
    fs::write(site.path("answers"), "200 throttle hang 200 400 partial down").unwrap();
    let port = if protocol == "grpc" { receiver.grpc } else { receiver.http };
    let config = format!(
        "{QUICK}frequency = 199\n[otlp]\nurl = 'http://127.0.0.1:{port}'\nprotocol = '{protocol}'\ntimeout_ms = 3000"
    );
    let start = || Agent::start(&site, &config, &["-p", &load.pid().to_string()]);
    let first = start();
    wait_until("the outage", || receiver.requests().iter().any(|request| request["answer"] == "down"));
    assert_eq!(first.metric("agent_rejected_profiles_total"), 1.0);
    first.wait_for_metric("agent_spool_periods", 3.0);
    let before = first.page();
    assert_contains(&first.process.stderr(), "one was too old");
    drop(first);
    fs::write(site.path("answers"), "").unwrap();
    start().stop();
    // An agent that samples nothing shows the account.
    let account = Agent::start(&site, &config, &["-f", "0", "--period", "3600"]).page();
    let periods = |outcome: &str| {
        sum_of(&account, &format!("agent_periods_total{{destination=\"otlp\",outcome=\"{outcome}\"")) as usize
    };

    let requests = receiver.requests();
    let mut answers = BTreeMap::<u64, Vec<&str>>::new();
    for request in &requests {
        answers.entry(number(&request["samples"][0]["start"])).or_default().push(request["answer"].as_str().unwrap());
    }
    let answers = Vec::from_iter(answers.into_values());
    assert_eq!(answers[..4], [vec!["200"], vec!["throttle", "hang", "200"], vec!["400"], vec!["partial"]]);
    assert!(
        answers[4..].iter().all(|it| it.split_last() == Some((&"200", &vec!["down"; it.len() - 1][..]))),
        "{answers:?}"
    );
    assert!(requests[2]["time"].as_f64().unwrap() - requests[1]["time"].as_f64().unwrap() >= 2.0, "it did not wait");
    assert_eq!((periods("delivered"), periods("refused")), (answers.len() - 2, 2));
    assert!((1..=2).contains(&periods("agent_killed")), "{account}");
    assert_eq!(sum_of(&account, "agent_spool_periods"), 0.0);

    // The first agent's periods are all there, each beginning where the last one ended.
    let spans =
        BTreeMap::from_iter(receiver.samples().iter().map(|it| (number(&it["start"]), number(&it["duration"]))));
    let closed = sum_of(&before, "agent_periods_total") + sum_of(&before, "agent_spool_periods");
    let empty = sum_of(&before, "agent_periods_total{destination=\"otlp\",outcome=\"empty\"");
    let spans = Vec::from_iter(spans.into_iter().take((closed - empty) as usize));
    let missing_ns: u64 = spans.windows(2).map(|pair| (pair[0].0 + pair[0].1).abs_diff(pair[1].0)).sum();
    assert!(spans.len() as f64 == closed - empty && missing_ns as f64 / 1e9 < empty + 0.1, "{spans:?}\n{before}");
}

#[test]
fn over_http_every_period_arrives_or_is_counted_though_the_receiver_fails_and_the_agent_is_killed() {
    every_period_arrives_or_is_counted("http/protobuf");
}

#[test]
fn over_grpc_every_period_arrives_or_is_counted_though_the_receiver_fails_and_the_agent_is_killed() {
    every_period_arrives_or_is_counted("grpc");
}

#[test]
fn tls_and_credentials_come_from_opentelemetrys_variables_or_from_files_that_may_change() {
    require_back_ends!();
    require_program!("openssl");
    let site = Site::new();
    let certify = "for name in ours other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout $name.key -out $name.pem; done";
    site.shell(certify).run().ok();
    let (receiver, load) =
        (Receiver::start(&site, &["ours.pem", "ours.key"]), site.command(workload("nap")).arg("1000000").start());
    let pid = load.pid().to_string();
    let variables = [
        ("ENDPOINT", format!("https://127.0.0.1:{}/base/", receiver.http)),
        ("HEADERS", "X-Scope=a%20b".into()),
        ("CERTIFICATE", "ours.pem".into()),
        ("CLIENT_CERTIFICATE", "ours.pem".into()),
        ("CLIENT_KEY", "ours.key".into()),
        ("COMPRESSION", "none".into()),
    ];
    let mut command = site.hiprofiler(&["agent", "-p", &pid, "-f", "199", "--duration", "1"]);
    command.envs(variables.map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)));
    command.env("OTEL_RESOURCE_ATTRIBUTES", "region=north").env("OTEL_SERVICE_NAME", "napper").run().ok();
    let request = receiver.requests().pop().unwrap();
    let labels = &request["samples"][0]["labels"];
    let found = [&request["path"], &request["headers"]["x-scope"], &labels["region"], &labels["service.name"]];
    assert_eq!(found, ["/base/v1development/profiles", "a b", "north", "napper"]);

    fs::write(site.path("token"), "\u{feff}first\r\n").unwrap();
    fs::copy(site.path("other.pem"), site.path("ca.pem")).unwrap();
    let config = format!(
        "{QUICK}frequency = 199\n[otlp]\nurl = 'https://127.0.0.1:{}'\nprotocol = 'grpc'\nca_file = 'ca.pem'\ntoken_file = 'token'",
        receiver.grpc
    );
    let mut agent = Agent::start(&site, &config, &["-p", &pid]);
    agent.process.wait_for_text("invalid peer certificate");
    let has =
        |token: &str| receiver.requests().iter().any(|it| it["headers"]["authorization"] == format!("Bearer {token}"));
    assert!(!has("first"), "the token went to a server that is not trusted");
    fs::rename(site.path("ours.pem"), site.path("ca.pem")).unwrap();
    wait_until("the first token", || has("first"));
    fs::write(site.path("token"), "second").unwrap();
    wait_until("the second token", || has("second"));
    agent.stop();
}
