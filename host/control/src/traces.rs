//! Finished captures and other traces: opening, downloading, importing and deleting them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hiprofiler_home::Home;
use hiprofiler_web::{ApiError, TraceId, Traces};
use serde::Deserialize;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::http::{Answer, Done, lock};
use crate::library::{About, Claim, Folder, as_file_name};
use hiprofiler_client::output::PendingFile;

const PIECE_BYTES: u64 = 256 << 10;

/// What we have opened, so that a deleted capture can be closed.
pub struct Opened {
    traces: Traces,
    paths: Mutex<BTreeMap<TraceId, PathBuf>>,
}

impl Opened {
    pub fn new(traces: Traces) -> Self {
        Self { traces, paths: Mutex::default() }
    }

    async fn open(self: Arc<Self>, path: PathBuf) -> Result<TraceId> {
        let open = move || self.traces.open(&path).inspect(|&id| drop(lock(&self.paths).insert(id, path)));
        tokio::task::spawn_blocking(open).await?
    }
}

#[derive(Deserialize)]
pub struct Named {
    #[serde(default)]
    file: String,
}

/// Without `file`, opens the capture's trace with all of its parts. Answers with the timeline's id.
pub async fn open_capture(
    State(opened): State<Arc<Opened>>,
    State(home): State<Home>,
    Path(id): Path<String>,
    Query(named): Query<Named>,
) -> Answer<TraceId> {
    let folder = Folder::find(&home, &id)?;
    let path = if named.file.is_empty() { folder.trace(&folder.about()) } else { folder.output(&named.file)? };
    Ok(Json(opened.open(path).await?))
}

/// Opens a trace where it is, on the machine that serves the page.
pub async fn open_path(State(opened): State<Arc<Opened>>, Query(Named { file }): Query<Named>) -> Answer<TraceId> {
    // As a file manager or a shell copies it.
    let typed = file.trim().trim_matches(['"', '\'']);
    let in_home = typed.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    let path = std::path::absolute(in_home.unwrap_or_else(|| typed.into())).context("give the path of a trace")?;
    let found = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    if !found.is_file() && !found.is_dir() {
        return Err(anyhow!("{} is a pipe, socket or device: name a file or a folder", path.display()).into());
    }
    Ok(Json(opened.open(path).await?))
}

/// Keeps the body as a finished capture, if it is a trace, and opens it.
pub async fn import(
    State(opened): State<Arc<Opened>>,
    State(home): State<Home>,
    Query(Named { file: name }): Query<Named>,
    body: Body,
) -> Answer<TraceId> {
    let mut claim = Claim::new(&home)?;
    let about = About { file: as_file_name(&name), is_imported: true, has_ended: true, ..About::new(&name, "") };
    let path = claim.folder.files().join(&about.file);
    let (mut file, mut pieces, mut written) = (PendingFile::create(&path)?, body.into_data_stream(), Ok(()));
    // All of it is read, since a browser that is still sending does not see the answer.
    while let Some(piece) = pieces.next().await.transpose().context("the upload was cut short")? {
        written = written.and_then(|()| file.write_all(&piece));
    }
    written?;
    file.finish()?;
    let our_path = path.display().to_string();
    let id = opened.open(path).await.map_err(|error| anyhow!(format!("{error:#}").replace(&our_path, &name)))?;
    claim.keep(&about)?;
    Ok(Json(id))
}

pub async fn download(
    State(home): State<Home>,
    Path(id): Path<String>,
    Query(Named { file: name }): Query<Named>,
) -> Result<Response, ApiError> {
    let file = File::open(Folder::find(&home, &id)?.output(&name)?)?;
    let size = file.metadata()?.len();
    let (mut file, (pieces, unsent)) = (file.take(size), tokio::sync::mpsc::channel(4));
    tokio::task::spawn_blocking(move || {
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
            let read = (&mut file).take(PIECE_BYTES).read_to_end(&mut piece);
            if matches!(read, Ok(0)) || pieces.blocking_send(read.map(|_| piece)).is_err() {
                return;
            }
        }
    });
    let escaped: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, size.to_string()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{escaped}")),
    ];
    Ok((headers, Body::from_stream(ReceiverStream::new(unsent))).into_response())
}

/// The config that a capture was made with.
pub async fn config(State(home): State<Home>, Path(id): Path<String>) -> Answer<String> {
    let bytes = std::fs::read(Folder::find(&home, &id)?.config()).context("the capture has no config")?;
    Ok(Json(hiprofiler_config::decode_text(&bytes)))
}

pub async fn delete(State(opened): State<Arc<Opened>>, State(home): State<Home>, Path(id): Path<String>) -> Done {
    let folder = Folder::find(&home, &id)?;
    let files = folder.files();
    let delete = move || {
        let outputs = std::fs::read_dir(folder.files()).into_iter().flatten().flatten().map(|entry| entry.path());
        outputs.chain([folder.trace(&folder.about())]).for_each(|trace| hiprofiler_client::traces::forget(&trace));
        folder.delete()
    };
    tokio::task::spawn_blocking(delete).await??;
    lock(&opened.paths).extract_if(.., |_, path| path.starts_with(&files)).for_each(|(id, _)| opened.traces.close(id));
    Ok(())
}
