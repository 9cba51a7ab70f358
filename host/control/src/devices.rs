//! The machines that the page can reach, and the list of them in `devices.toml`.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use anyhow::{Context, Result, anyhow};
use axum::Json;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::request::Parts;
use hiprofiler_encoding::{NO_BREAK_SPACE, decode_text};
use hiprofiler_home::Home;
use hiprofiler_web::ApiError;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::files;
use crate::http::{Answer, Done};
use hiprofiler_client::connection::Target;
use hiprofiler_client::connection::remote::Remote;

const FILE: &str = "devices.toml";

/// The machine that a request's `device` names.
#[derive(Clone)]
pub struct Device {
    /// Empty for this machine.
    pub address: String,
    pub target: Target,
}

impl Device {
    fn remote(typed: &str) -> Result<Self> {
        let typed = typed.trim();
        let address = if typed.contains("://") { typed.into() } else { format!("ssh://{typed}") };
        let mut remote: Remote = address.parse().map_err(|_| {
            anyhow!(
                "{typed:?} is not an address: write HOST or USER@HOST:PORT, and put ssh's options in ~/.ssh/config. \
                 For a board, write hdc://SERIAL or adb://SERIAL"
            )
        })?;
        remote.quotes_ssh = true;
        Ok(Self { address, target: Target { remote: Some(remote) } })
    }
}

impl<S: Sync> FromRequestParts<S> for Device {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Named {
            device: Option<String>,
        }
        match Query::<Named>::try_from_uri(&parts.uri)?.0.device.filter(|address| !address.is_empty()) {
            Some(address) => Ok(Self::remote(&address)?),
            None => Ok(Self { address: String::new(), target: Target::default() }),
        }
    }
}

#[derive(Serialize, Deserialize, TS)]
#[ts(rename = "Device")]
pub struct Saved {
    #[serde(default)]
    name: String,
    #[serde(default)]
    address: String,
}

pub async fn list(State(home): State<Home>) -> Answer<Vec<Saved>> {
    Ok(Json(read(&home)?.into_iter().map(|(name, address)| Saved { name, address }).collect()))
}

pub async fn save(State(home): State<Home>, Json(Saved { name, address }): Json<Saved>) -> Answer<Saved> {
    let address = Device::remote(&address)?.address;
    let name =
        Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or(address.trim_start_matches("ssh://")).to_owned();
    let mut devices = read(&home)?;
    if let Some(other) = devices.insert(name.clone(), address.clone()).filter(|other| *other != address) {
        return Err(anyhow!("{name:?} is already the name of {other}: choose another, or remove that one first").into());
    }
    write(&home, &devices)?;
    Ok(Json(Saved { name, address }))
}

pub async fn remove(State(home): State<Home>, Query(Saved { name, .. }): Query<Saved>) -> Done {
    let mut devices = read(&home)?;
    devices.remove(&name).with_context(|| format!("there is no device named {name:?}"))?;
    Ok(write(&home, &devices)?)
}

/// Addresses by name.
fn read(home: &Home) -> Result<BTreeMap<String, String>> {
    let path = home.path().join(FILE);
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    toml::from_str(&decode_text(&bytes).replace(NO_BREAK_SPACE, " "))
        .with_context(|| format!("{} must have lines such as board = \"ssh://root@board\"", path.display()))
}

fn write(home: &Home, devices: &BTreeMap<String, String>) -> Result<()> {
    home.prepare()?;
    files::write(&home.path().join(FILE), toml::to_string(devices)?.as_bytes())
}
