//! The files in `configs/`. Each is an ordinary config, which `hiprofiler_cmd -c` takes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use hiprofiler_config::{Document, decode_text};
use hiprofiler_home::Home;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::http::{Answer, Done};
use crate::library::check_file_name;
use crate::{configs, files};
use hiprofiler_client::config::Config;

const FOLDER: &str = "configs";
const EXTENSION: &str = "pbtxt";

#[derive(Deserialize)]
pub struct Named {
    name: String,
    #[serde(default)]
    replace: bool,
}

#[derive(Serialize, TS)]
pub struct Saved {
    name: String,
    path: String,
}

impl Saved {
    fn at(path: &Path) -> Option<Self> {
        Some(Self { name: path.file_name()?.to_str()?.into(), path: path.display().to_string() })
    }
}

pub async fn list(State(home): State<Home>) -> Answer<Vec<Saved>> {
    let files =
        fs::read_dir(files::folder(&home, FOLDER)?)?.flatten().map(|file| file.path()).filter(|path| path.is_file());
    let mut saved: Vec<_> = files.filter_map(|path| Saved::at(&path)).collect();
    saved.retain(|config| check_file_name(&config.name).is_ok());
    saved.sort_by_cached_key(|config| config.name.to_lowercase());
    Ok(Json(saved))
}

pub async fn read(State(home): State<Home>, Query(Named { name, .. }): Query<Named>) -> Answer<String> {
    let path = path_of(&home, &name)?;
    if !path.is_file() {
        return Err(anyhow!("there is no config {}", path.display()).into());
    }
    let bytes = Config::read_bytes(&name, fs::File::open(&path).with_context(|| format!("cannot read {name}"))?)?;
    let text = decode_text(&bytes);
    // A string in an unknown encoding would pass as text, with its bytes replaced.
    match Document::parse(&bytes) {
        Err(error) if Document::parse(text.as_bytes()).is_ok() => Err(anyhow!("{name}: {error}").into()),
        _ => Ok(Json(text)),
    }
}

/// A config with mistakes is saved too, so that no work is lost.
pub async fn save(State(home): State<Home>, Query(Named { name, replace }): Query<Named>, body: Body) -> Answer<Saved> {
    let (text, mut path) = (configs::read_text(body).await?, path_of(&home, name.trim())?);
    if path.extension().is_none() && !path.exists() {
        path.set_extension(EXTENSION);
    }
    let saved = Saved::at(&path).context("a config needs a name")?;
    if path.exists() && !replace {
        return Err(anyhow!("there is already a config {}: choose another name, or delete that one", saved.name).into());
    }
    files::write(&path, &text)?;
    Ok(Json(saved))
}

pub async fn remove(State(home): State<Home>, Query(Named { name, .. }): Query<Named>) -> Done {
    let path = path_of(&home, &name)?;
    Ok(fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?)
}

fn path_of(home: &Home, name: &str) -> Result<PathBuf> {
    check_file_name(name)?;
    Ok(files::folder(home, FOLDER)?.join(name))
}
