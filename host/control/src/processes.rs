//! A device's processes. They come from a short capture, so they are what the caller may see, on any machine.

use std::collections::BTreeMap;

use axum::Json;
use hiprofiler_htrace::{Envelope, Frames};
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::capture_request::{Action, Start};
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::{CaptureRequest, FilePiece};
use hiprofiler_reader::Schemas;
use hiprofiler_reader::json::Decoded;
use serde::Serialize;
use serde_json::Value;
use ts_rs::TS;

use crate::configs::{Subjects, request_of};
use crate::http::Answer;
use crate::links::Connected;
use hiprofiler_client::messages::refusal;
use hiprofiler_client::request::presets::built_in_taking;

/// The label of that capture, which the list of sessions leaves out.
pub const LABEL: &str = "the control page's list of processes";
/// CPU use is measured from the sample at the start to the one at the end.
const DURATION_MS: u64 = 500;

#[derive(Serialize, TS)]
pub struct Process {
    pid: u64,
    parent: u64,
    uid: u64,
    name: String,
    threads: u64,
    /// Of all cores together.
    cpu_percent: f64,
    cpu_ms: u64,
    resident_bytes: u64,
}

pub async fn list(Connected(mut client): Connected) -> Answer<Vec<Process>> {
    let [of_cpu, of_memory] = ["ProcessConfig", "MemoryConfig"].map(built_in_taking);
    let flags = [
        format!("--plugin={of_cpu}:report_cpu: true"),
        format!("--plugin={of_memory}:report_process_tree: true"),
        "--interval=60000".into(),
    ];
    let request = Some(request_of(&flags, Subjects::default(), true, &mut client).await?);
    let start = Start { request, duration_ms: DURATION_MS, label: LABEL.into(), ..Start::default() };
    let requests = tokio_stream::once(CaptureRequest { action: Some(Action::Start(start)) });
    let mut events = client.api.capture(requests).await.map_err(refusal)?.into_inner();

    let (mut schemas, mut processes, mut resident) = (Schemas::default(), BTreeMap::new(), BTreeMap::new());
    while let Some(event) = events.message().await.map_err(refusal)? {
        let Some(Event::Trace(FilePiece { piece: Some(Piece::Records(records)) })) = event.event else { continue };
        for envelope in Frames::new(&records).filter_map(Envelope::parse) {
            let Ok(message) = schemas.decode(&envelope) else { continue };
            let sample = serde_json::to_value(Decoded(&message))?;
            for entry in sample["processesinfo"].as_array().into_iter().flatten() {
                let pid = number(&entry["pid"]);
                if envelope.name == of_memory {
                    resident.insert(pid, number(&entry["vm_rss_kb"]).saturating_mul(1024));
                } else {
                    processes.insert(pid, process_of(entry));
                }
            }
        }
    }
    let with_memory = |(pid, process)| Process { resident_bytes: resident.get(&pid).copied().unwrap_or(0), ..process };
    Ok(Json(processes.into_iter().map(with_memory).collect()))
}

fn process_of(entry: &Value) -> Process {
    let cpu = &entry["cpuinfo"];
    Process {
        pid: number(&entry["pid"]),
        parent: number(&entry["ppid"]),
        // The schema's field is signed.
        uid: u64::from(entry["uid"].as_i64().unwrap_or(0) as u32),
        name: entry["name"].as_str().unwrap_or_default().into(),
        threads: number(&cpu["thread_sum"]),
        cpu_percent: cpu["cpu_usage"].as_f64().unwrap_or(0.0),
        cpu_ms: number(&cpu["cpu_time_ms"]),
        resident_bytes: 0,
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}
