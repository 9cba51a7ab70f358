//! A device's plugins. An upload has two steps, and only the second, which carries the grant, reaches the daemon.

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use hiprofiler_manifest::Capabilities;
use hiprofiler_protos::v1::{ListPluginsRequest, Plugin, RemovePluginRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::form;
use crate::http::{Answer, Done, read_body};
use crate::links::Connected;
use hiprofiler_client::connection::{Client, config_type};
use hiprofiler_client::installation::{self, Installation};
use hiprofiler_client::messages::refusal;
use hiprofiler_client::request::presets::Presets;

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

#[derive(Deserialize)]
pub struct Upload {
    /// The file's name, for messages.
    name: String,
    /// JSON in the form of a manifest's `[capabilities]` table.
    grant: Option<String>,
    #[serde(default)]
    replace_built_in: bool,
}

pub async fn list(Connected(mut client): Connected) -> Answer<Value> {
    let mut request = ListPluginsRequest::default();
    let names = client.api.list_plugins(request.clone()).await.map_err(refusal)?.into_inner().plugins;
    request.schemas_of = names.into_iter().map(|plugin| plugin.name).collect();
    let listed = client.api.list_plugins(request).await.map_err(refusal)?.into_inner();
    let describe = |Plugin { name, version, digest, description, built_in, granted, requested, .. }: &Plugin| {
        let (granted, requested) = (Capabilities::from_toml(granted), Capabilities::from_toml(requested));
        // A later release may grant what this one has no words for.
        let (allowed, withheld) = match (granted, requested) {
            (Ok(granted), Ok(requested)) => (granted.in_words(), requested.beyond(&granted)),
            _ => (vec!["do what only a later release of hiprofiler can show".into()], Vec::new()),
        };
        json!({
            "name": name, "version": version, "digest": digest, "description": description, "built_in": built_in,
            "allowed": allowed, "withheld": withheld,
            "schema": config_type(&listed.plugins, name).map_or(vec![Vec::new()], form::schema),
        })
    };
    let (plugins, presets) = (Vec::from_iter(listed.plugins.iter().map(describe)), Presets::new(&listed.plugins));
    Ok(Json(json!({"plugins": plugins, "presets": presets.summaries(), "warnings": listed.warnings})))
}

/// Says what the file asks for, and what the grant, or else the offer, would allow.
pub async fn review(Connected(mut client): Connected, Query(upload): Query<Upload>, body: Body) -> Answer<Value> {
    let installation = upload.receive(body, &mut client).await?;
    let Installation { package, offered, installed, .. } = &installation;
    let manifest = &package.manifest;
    Ok(Json(json!({
        "name": manifest.name, "version": manifest.version, "description": manifest.description,
        "digest": package.digest,
        "installed_version": installed.as_ref().map(|(version, _)| version),
        "is_reserved": hiprofiler_daemon::is_reserved_name(&manifest.name),
        "asks": each_of(&manifest.capabilities)?,
        "review": installation.review(upload.grant()?.as_ref().unwrap_or(offered)),
    })))
}

pub async fn install(Connected(mut client): Connected, Query(upload): Query<Upload>, body: Body) -> Done {
    let installation = upload.receive(body, &mut client).await?;
    let grant = upload.grant()?.context("a plugin is installed only with a grant: review what it asks for first")?;
    Ok(installation.upload(&mut client, Some(&grant), upload.replace_built_in).await?)
}

pub async fn remove(Connected(mut client): Connected, Query(Named { name }): Query<Named>) -> Done {
    Ok(client.api.remove_plugin(RemovePluginRequest { name }).await.map(drop).map_err(refusal)?)
}

impl Upload {
    async fn receive(&self, body: Body, client: &mut Client) -> Result<Installation> {
        let limit = installation::size_limit(client).await?;
        let file = read_body(body, limit, &installation::too_large(&self.name, limit)).await?;
        Installation::prepare(client, file, &self.name, false).await
    }

    fn grant(&self) -> Result<Option<Capabilities>> {
        let parse = |text: &String| {
            let grant: Capabilities = serde_json::from_value(serde_json::from_str(text)?)?;
            grant.check()?;
            anyhow::Ok(grant)
        };
        self.grant.as_ref().map(parse).transpose().context("the grant cannot be used")
    }
}

/// Each capability that is asked for, with its key, its value and its words.
fn each_of(asked: &Capabilities) -> Result<Vec<Value>> {
    let nothing = Capabilities { memory_mib: 0, cpu_percent: 0, output_mib_per_s: 0, ..Capabilities::default() };
    let (nothing, mut each) = (serde_json::to_value(nothing)?, Vec::new());
    for (key, value) in serde_json::to_value(asked)?.as_object().into_iter().flatten() {
        let mut alone = nothing.clone();
        alone[key] = value.clone();
        let words = serde_json::from_value::<Capabilities>(alone)?.in_words();
        each.extend(words.into_iter().map(|words| json!({"key": key, "value": value, "words": words})));
    }
    Ok(each)
}
