//! A device's plugins. An upload has two steps, and only the second, which carries the grant, reaches the daemon.

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use hiprofiler_manifest::Capabilities;
use hiprofiler_protos::v1::{self as v1, ListPluginsRequest, RemovePluginRequest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

use crate::form;
use crate::http::{Answer, Done, read_body};
use crate::links::Connected;
use hiprofiler_client::connection::{Client, config_type};
use hiprofiler_client::installation::{self, Installation, Review};
use hiprofiler_client::messages::refusal;
use hiprofiler_client::request::presets::{Presets, Summary};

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

#[derive(Serialize, TS)]
pub struct PluginList {
    plugins: Vec<Plugin>,
    presets: Vec<Summary>,
    warnings: Vec<String>,
}

#[derive(Serialize, TS)]
struct Plugin {
    name: String,
    version: String,
    digest: String,
    description: String,
    built_in: bool,
    is_unwinder: bool,
    /// The trusted key's name, where it was installed from, and why it may not run. Each may be empty.
    signer: String,
    source: String,
    disabled: String,
    allowed: Vec<String>,
    withheld: Vec<String>,
    /// The fields of each message. The first is the config itself.
    schema: Vec<Vec<form::Field>>,
}

#[derive(Serialize, TS)]
pub struct Reviewed {
    name: String,
    version: String,
    description: String,
    digest: String,
    installed_version: Option<String>,
    is_reserved: bool,
    /// What else consent is for, such as an older version or another signer.
    questions: Vec<String>,
    asks: Vec<Ask>,
    review: Review,
}

/// One capability of a manifest.
#[derive(Serialize, TS)]
struct Ask {
    key: String,
    #[ts(type = "boolean | number | string[]")]
    value: Value,
    words: String,
}

pub async fn list(Connected(mut client): Connected) -> Answer<PluginList> {
    let mut request = ListPluginsRequest::default();
    let names = client.api.list_plugins(request.clone()).await.map_err(refusal)?.into_inner().plugins;
    request.schemas_of = names.into_iter().map(|plugin| plugin.name).collect();
    let listed = client.api.list_plugins(request).await.map_err(refusal)?.into_inner();
    let describe = |plugin: &v1::Plugin| {
        let v1::Plugin { name, version, digest, description, built_in, granted, requested, .. } = plugin.clone();
        let v1::Plugin { is_unwinder, signer, source, disabled, .. } = plugin.clone();
        let (granted, requested) = (Capabilities::from_toml(&granted), Capabilities::from_toml(&requested));
        // A later release may grant what this one has no words for.
        let (allowed, withheld) = match (granted, requested) {
            (Ok(granted), Ok(requested)) => (granted.in_words(), requested.beyond(&granted)),
            _ => (vec!["do what only a later release of hiprofiler can show".into()], Vec::new()),
        };
        let schema = config_type(&listed.plugins, &name).map_or(vec![Vec::new()], form::schema);
        Plugin {
            name,
            version,
            digest,
            description,
            built_in,
            is_unwinder,
            signer,
            source,
            disabled,
            allowed,
            withheld,
            schema,
        }
    };
    let (plugins, presets) = (Vec::from_iter(listed.plugins.iter().map(describe)), Presets::new(&listed.plugins));
    Ok(Json(PluginList { plugins, presets: presets.summaries(), warnings: listed.warnings }))
}

/// Says what the file asks for, and what the grant, or else the offer, would allow.
pub async fn review(Connected(mut client): Connected, Query(upload): Query<Upload>, body: Body) -> Answer<Reviewed> {
    let installation = upload.receive(body, &mut client).await?;
    let Installation { package, offered, installed, .. } = &installation;
    let manifest = &package.manifest;
    Ok(Json(Reviewed {
        name: manifest.name.clone(),
        version: manifest.version.clone(),
        description: manifest.description.clone(),
        digest: package.digest.clone(),
        installed_version: installed.as_ref().map(|(version, _)| version.clone()),
        is_reserved: hiprofiler_built_in::is_reserved_name(&manifest.name),
        questions: installation.questions.iter().filter(|_| installed.is_some()).cloned().collect(),
        asks: each_of(&manifest.capabilities)?,
        review: installation.review(upload.grant()?.as_ref().unwrap_or(offered)),
    }))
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

fn each_of(asked: &Capabilities) -> Result<Vec<Ask>> {
    let nothing = Capabilities { memory_mib: 0, cpu_percent: 0, output_mib_per_s: 0, ..Capabilities::default() };
    let (nothing, mut each) = (serde_json::to_value(nothing)?, Vec::new());
    for (key, value) in serde_json::to_value(asked)?.as_object().into_iter().flatten() {
        let mut alone = nothing.clone();
        alone[key] = value.clone();
        let words = serde_json::from_value::<Capabilities>(alone)?.in_words();
        each.extend(words.into_iter().map(|words| Ask { key: key.clone(), value: value.clone(), words }));
    }
    Ok(each)
}
