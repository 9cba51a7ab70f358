//! Lists and watches one node's pods, and keeps of each only what labels need.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

const WATCH_SECONDS: u64 = 300;
/// After a watch's first event, so that a burst of them is one answer.
const GATHERING: Duration = Duration::from_secs(1);
const MOST_BYTES: usize = 32 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Pod {
    pub uid: String,
    pub name: String,
    pub namespace: String,
    /// The name of its Deployment, StatefulSet or the like, or else its own.
    pub workload: String,
    pub service: String,
    /// The id of each, its name, and whether it runs.
    pub containers: Vec<(String, String, bool)>,
    pub is_deleted: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    pub pods: Vec<Pod>,
    /// To go on from. `None` when the server has forgotten the one that was given.
    pub version: Option<String>,
}

/// A pod, a list of them, or the status of a failure.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    items: Option<Vec<Object>>,
    status: serde_json::Value,
    code: u16,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    name: String,
    namespace: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Object,
}

pub fn query(node: &str, since: Option<&str>) -> String {
    // Version 0 lets the server answer from its cache, which a fleet's agents would otherwise all go past.
    let [node, version] = [node, since.unwrap_or("0")].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
    let watch = since.map(|_| format!("&watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}"));
    format!("?fieldSelector=spec.nodeName%3D{node}&resourceVersion={version}{}", watch.unwrap_or_default())
}

pub async fn changes(request: RequestBuilder, since: Option<String>) -> Result<Changes> {
    let patience = Duration::from_secs(30 + since.as_ref().map_or(0, |_| WATCH_SECONDS));
    let mut response = request.timeout(patience).send().await.map_err(reqwest::Error::without_url)?;
    let (status, mut bytes, mut deadline) = (response.status(), Vec::new(), Instant::now() + patience);
    let is_watch = since.is_some() && status.is_success();
    while let Ok(chunk) = timeout_at(deadline, response.chunk()).await
        && let Some(chunk) = chunk.map_err(reqwest::Error::without_url)?
    {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= MOST_BYTES, "its answer is over the limit of {MOST_BYTES} bytes");
        if is_watch && chunk.contains(&b'\n') {
            deadline = deadline.min(Instant::now() + GATHERING);
        }
    }
    if is_watch {
        return of_events(&bytes, since);
    } else if status == StatusCode::GONE && since.is_some() {
        return Ok(Changes::default());
    }
    let object = serde_json::from_slice::<Object>(&bytes);
    ensure!(status.is_success(), "{status} {}", super::post::quoted(&object.unwrap_or_default().message));
    let Object { items, metadata, .. } = object?;
    let pods = items.into_iter().flatten().map(|item| pod(item, false)).collect();
    Ok(Changes { pods, version: Some(metadata.resource_version) })
}

fn of_events(bytes: &[u8], version: Option<String>) -> Result<Changes> {
    let mut changes = Changes { pods: Vec::new(), version };
    for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        let Event { r#type, object } = serde_json::from_slice(line)?;
        match &*r#type {
            "ERROR" if object.code == StatusCode::GONE => return Ok(Changes { version: None, ..changes }),
            "ERROR" => bail!("{} {}", object.code, super::post::quoted(&object.message)),
            _ => changes.version = Some(object.metadata.resource_version.clone()),
        }
        changes.pods.extend((r#type != "BOOKMARK").then(|| pod(object, r#type == "DELETED")));
    }
    Ok(changes)
}

fn pod(Object { metadata, status, .. }: Object, is_deleted: bool) -> Pod {
    let Metadata { uid, name, namespace, labels, annotations, owner_references, .. } = metadata;
    let workload = owner_references.iter().find(|it| it.controller && it.kind != "Node").map_or(&*name, |owner| {
        // A Deployment adds its template's hash to a name, and a CronJob the minute.
        let is_added = |&(_, end): &(&str, &str)| match &*owner.kind {
            "ReplicaSet" => labels.get("pod-template-hash").is_some_and(|hash| hash == end),
            kind => kind == "Job" && end.len() >= 8 && end.bytes().all(|it| it.is_ascii_digit()),
        };
        owner.name.rsplit_once('-').filter(is_added).map_or(&*owner.name, |(start, _)| start)
    });
    let named = annotations.get("resource.opentelemetry.io/service.name").or(labels.get("app.kubernetes.io/name"));
    let service = super::post::quoted(named.map(|it| it.trim()).filter(|it| !it.is_empty()).unwrap_or(workload));
    let lists = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];
    let mut containers = Vec::new();
    for container in lists.iter().filter_map(|list| status[list].as_array()).flatten() {
        let runs = container["state"]["running"].is_object();
        for (id, runs) in
            [(&container["containerID"], runs), (&container["lastState"]["terminated"]["containerID"], false)]
        {
            let (id, name) = (id.as_str().and_then(|id| id.rsplit("://").next()), container["name"].as_str());
            containers.extend(id.zip(name).map(|(id, name)| (id.into(), name.into(), runs)));
        }
    }
    Pod { workload: workload.into(), uid, name, namespace, service, containers, is_deleted }
}

#[test]
fn a_watch_gives_its_whole_events_and_starts_over_when_its_version_is_forgotten() {
    let event = |kind: &str, owner: &str, name: &str, version: u32| {
        let owners = serde_json::json!([{"kind": owner, "name": name, "controller": true}]);
        let labels = serde_json::json!({"pod-template-hash": "5d9f"});
        let metadata =
            serde_json::json!({"resourceVersion": version.to_string(), "labels": labels, "ownerReferences": owners});
        format!("{}\n", serde_json::json!({"type": kind, "object": {"metadata": metadata}}))
    };
    let events = event("ADDED", "ReplicaSet", "cart-5d9f", 5)
        + &event("DELETED", "Job", "backup-29000000", 6)
        + &event("MODIFIED", "StatefulSet", "db-2", 7)
        + &event("BOOKMARK", "", "", 9);
    let changes = of_events(format!("{events}{{\"type\":").as_bytes(), None).unwrap();
    let pods = Vec::from_iter(changes.pods.iter().map(|pod| (&*pod.service, pod.is_deleted)));
    assert_eq!((pods, changes.version), (vec![("cart", false), ("backup", true), ("db-2", false)], Some("9".into())));
    let gone = events + "{\"type\":\"ERROR\",\"object\":{\"status\":\"Failure\",\"code\":410}}\n";
    assert_eq!(of_events(gone.as_bytes(), None).unwrap().version, None);
}
