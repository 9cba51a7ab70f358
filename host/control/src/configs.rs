//! Checks the text of a config against a device's plugins, and writes the configs of presets.

use anyhow::{Context, Result, anyhow};
use axum::Json;
use axum::body::Body;
use hiprofiler_config::{Diagnostic, Document};
use hiprofiler_protos::upstream::CreateSessionRequest;
use hiprofiler_protos::v1::CheckConfigRequest;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::devices::Device;
use crate::form::{self, Entry};
use crate::http::{Answer, read_body};
use crate::links::Connected;
use hiprofiler_client::config::MAX_BYTES;
use hiprofiler_client::connection::{Client, config_type};
use hiprofiler_client::messages::refusal;
use hiprofiler_client::request::presets::PresetError;
use hiprofiler_client::request::processes;
use hiprofiler_client::request::sources::{Sources, Subject};

#[derive(Serialize, TS)]
pub struct Finding {
    is_error: bool,
    /// Absent when the daemon says it of the config as a whole.
    line: Option<usize>,
    column: Option<usize>,
    message: String,
}

impl Finding {
    fn at(Diagnostic { line, column, message, .. }: Diagnostic, is_error: bool) -> Self {
        Self { is_error, line: Some(line), column: Some(column), message }
    }

    fn general(message: String, is_error: bool) -> Self {
        Self { is_error, line: None, column: None, message }
    }
}

#[derive(Serialize, TS)]
pub struct Checked {
    /// Absent when the text cannot be read.
    entries: Option<Vec<Entry>>,
    findings: Vec<Finding>,
}

pub async fn read_text(body: Body) -> Result<Vec<u8>> {
    read_body(body, MAX_BYTES, &format!("the file is over {} MiB, so it is hardly a config", MAX_BYTES >> 20)).await
}

pub async fn check(Connected(mut client): Connected, body: Body) -> Answer<Checked> {
    let unreadable = |error| Ok(Json(Checked { entries: None, findings: vec![Finding::at(error, true)] }));
    let document = match Document::parse(&read_text(body).await?) {
        Ok(document) => document,
        Err(error) => return unreadable(error),
    };
    let plugins = client.plugins(document.plugin_names()).await?;
    let (request, warnings) = match document.to_request(&|name| config_type(&plugins, name)) {
        Ok(bound) => bound,
        Err(error) => return unreadable(error),
    };
    let entries = Some(form::entries(&request, &plugins)?);
    let mut findings = Vec::from_iter(warnings.into_iter().map(|warning| Finding::at(warning, false)));
    match client.api.check_config(CheckConfigRequest { request: Some(request) }).await {
        Ok(checked) => findings.extend(checked.into_inner().warnings.into_iter().map(|it| Finding::general(it, false))),
        Err(status) => findings.push(Finding::general(refusal(status).to_string(), true)),
    }
    Ok(Json(Checked { entries, findings }))
}

/// The processes to record. With no field, all of them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(default)]
#[ts(rename = "Aim", optional_fields)]
pub struct Subjects {
    pids: Vec<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    app: Option<String>,
    /// Such as `unit:redis`.
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
}

impl Subjects {
    /// Names are looked up only on this machine.
    pub fn resolved(self, is_local: bool) -> Result<Subject> {
        let Self { mut pids, app, group } = self;
        if let Some(group) = group.as_deref().map(processes::group).transpose()?.filter(|_| is_local) {
            processes::check(&group)?;
            pids = processes::members(&group);
        } else if let Some(name) = app.as_ref().filter(|_| is_local) {
            pids = processes::named(name);
        }
        Ok(Subject { pids, app, group, ..Subject::default() })
    }
}

#[derive(Deserialize)]
pub struct Wish {
    presets: Vec<String>,
    #[serde(flatten)]
    subjects: Subjects,
}

pub async fn preset(device: Device, Connected(mut client): Connected, Json(wish): Json<Wish>) -> Answer<Vec<Entry>> {
    let Wish { presets, subjects } = wish;
    if presets.is_empty() {
        return Ok(Json(Vec::new()));
    }
    let flags = Vec::from_iter(presets.iter().map(|preset| format!("--preset={preset}")));
    let request = request_of(&flags, subjects, device.target.remote.is_none(), &mut client).await;
    // `record` says the same in terms of its flags.
    let request = request.map_err(|error| match error.downcast_ref::<PresetError>() {
        Some(PresetError::NeedsProcesses(id)) => {
            anyhow!("Recording {id} needs a target: pick a process, or give a name.")
        }
        Some(PresetError::NeedsPids(id)) => anyhow!("Recording {id} needs pids: pick the process from the list."),
        _ => error,
    })?;
    let plugins = client.plugins(request.plugin_configs.iter().map(|config| config.name.clone()).collect()).await?;
    Ok(Json(form::entries(&request, &plugins)?))
}

/// What `hiprofiler record` asks of the daemon when it is given these flags.
pub async fn request_of(
    flags: &[String],
    subjects: Subjects,
    is_local: bool,
    client: &mut Client,
) -> Result<CreateSessionRequest> {
    let sources = Sources::of_flags(flags).context("the preset does not fit `record`")?;
    sources.to_request(&subjects.resolved(is_local)?, client).await
}
