//! The files that the daemon writes for upstream's offline clients, all inside one output folder.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt};
use hiprofiler_writer::{Destination, Shortfall, TraceWriter, WriteError};
use rustix::fs::{AtFlags, Gid, Uid};
use tokio::sync::oneshot;
use tonic::{Code, Status};

use crate::Limits;
use crate::caller::Caller;
use crate::capture::{Capture, Feed};

/// Upstream's clients always write here, so it stands for the output folder.
const UPSTREAM_FOLDER: &str = "/data/local/tmp";
/// Bounds the number of a guest's files too, and so the time that adding them up takes.
const LEAST_FILE_COST_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone)]
pub struct OutputFolder(pub PathBuf);

impl OutputFolder {
    /// How much more the daemon will write for a caller who is not an administrator.
    pub fn room_for(&self, caller: Caller, limits: &Limits) -> Result<Option<u64>, Status> {
        let Some(folder) = own_folder(caller).map(|own| self.0.join(own)) else { return Ok(None) };
        let (mut room, mut unread) = (u64::from(limits.guest_output_mib.get()) << 20, vec![folder.clone()]);
        while let Some(path) = unread.pop() {
            for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
                let Ok(found) = entry.metadata() else { continue };
                unread.extend(found.is_dir().then(|| entry.path()));
                room = room.saturating_sub(found.len().max(LEAST_FILE_COST_BYTES));
                if room < LEAST_FILE_COST_BYTES {
                    return Err(Status::resource_exhausted(format!(
                        "{} is full: delete files there, or raise `guest_output_mib` in the settings",
                        folder.display()
                    )));
                }
            }
        }
        Ok(Some(room))
    }

    /// Where a caller's path leads. Each caller who is not an administrator has a folder of its own inside, so
    /// that none can replace another's file.
    pub fn resolve(&self, path: &str, caller: Caller) -> Result<Destination, Status> {
        let own = own_folder(caller);
        let root_path = own.as_ref().map_or_else(|| self.0.clone(), |own| self.0.join(own));
        let asked = Path::new(path);
        let relative =
            [&root_path, &self.0, Path::new(UPSTREAM_FOLDER)].iter().find_map(|root| asked.strip_prefix(root).ok());
        let relative = relative.unwrap_or(asked);
        if !relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Status::permission_denied(format!(
                "{path:?} is outside the daemon's output folder: give a name, or a path in {} or {UPSTREAM_FOLDER}",
                root_path.display()
            )));
        }
        let open_root = || {
            std::fs::create_dir_all(&self.0)?;
            let folder = Dir::open_ambient_dir(&self.0, cap_std::ambient_authority())?;
            let Some(own) = &own else { return Ok(folder) };
            folder.create_dir_with(own, DirBuilder::new().recursive(true).mode(0o755))?;
            if let Caller::Guest(guest) = caller {
                // So that it can delete its files. Only root's daemon can give a folder away.
                let (uid, gid) = (Uid::from_raw(guest.uid), Gid::from_raw(guest.gid));
                let _ = rustix::fs::chownat(&folder, own, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW);
            }
            folder.open_dir(own)
        };
        let root = open_root().map_err(|error| {
            Status::failed_precondition(format!(
                "the daemon cannot use its output folder {}: {error}",
                root_path.display()
            ))
        })?;
        let destination = Destination::inside(&root, &root_path, relative).map_err(write_status)?;
        Ok(match caller {
            Caller::Administrator { .. } => destination,
            Caller::Guest(guest) => destination.owned_by(Some((guest.uid, guest.gid))),
            // Any local user could have fetched the same records.
            Caller::Anonymous => destination.readable_by_all(),
        })
    }
}

fn own_folder(caller: Caller) -> Option<String> {
    match caller {
        Caller::Administrator { .. } => None,
        Caller::Guest(guest) => Some(format!("user-{}", guest.uid)),
        Caller::Anonymous => Some("anonymous".to_owned()),
    }
}

pub fn write_status(error: WriteError) -> Status {
    let code = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => Code::ResourceExhausted,
        ErrorKind::PermissionDenied => Code::PermissionDenied,
        ErrorKind::ResourceBusy => Code::AlreadyExists,
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => Code::InvalidArgument,
        _ => Code::FailedPrecondition,
    };
    Status::new(code, error.to_string())
}

fn shortfall_status(shortfall: Shortfall) -> Status {
    match shortfall {
        Shortfall::DiskNearlyFull(_) => Status::resource_exhausted(shortfall.to_string()),
        Shortfall::NameTaken { .. } => Status::already_exists(shortfall.to_string()),
    }
}

/// A session's file. While a capture runs, a thread has it, since a disk may block.
#[derive(Debug)]
pub enum Writing {
    Idle(Box<TraceWriter>),
    Busy(oneshot::Receiver<Result<Box<TraceWriter>, Status>>),
    Failed(Status),
}

impl Writing {
    pub fn write(self, capture: &Arc<Capture>) -> Self {
        let Self::Idle(mut writer) = self else { return self };
        let (done, result) = oneshot::channel();
        let (runtime, written) = (tokio::runtime::Handle::current(), capture.clone());
        let spawned = std::thread::Builder::new().name("writer".into()).spawn(move || {
            written.plan().seats.iter().for_each(|seat| writer.set_config(seat.plugin.name(), &seat.config));
            let mut feed = Feed::new(written.clone());
            let outcome = std::iter::from_fn(|| runtime.block_on(feed.next())).try_for_each(|piece| {
                let result = writer.write(&piece);
                for failure in writer.take_failures() {
                    tracing::warn!("{}", hiprofiler_text::for_terminal(&failure));
                    written.warn(failure);
                }
                if writer.is_short_of_room() {
                    written.stop();
                }
                result.map_err(write_status)
            });
            let outcome = outcome.and_then(|()| writer.take_shortfall().map(shortfall_status).map_or(Ok(()), Err));
            if let Err(status) = &outcome {
                tracing::warn!("{}", hiprofiler_text::for_terminal(status.message()));
                written.abandon("the file could not be written");
            }
            let _ = done.send(outcome.map(|()| writer));
        });
        if spawned.is_err() {
            capture.abandon("the file could not be written");
        }
        Self::Busy(result)
    }

    /// Waits until a stopped capture's file is complete.
    pub async fn finish(&mut self) -> Result<(), Status> {
        if let Self::Busy(result) = self {
            *self = match result.await {
                Ok(Ok(writer)) => Self::Idle(writer),
                Ok(Err(status)) => Self::Failed(status),
                Err(_) => Self::Failed(Status::internal("the thread that writes the file ended early")),
            };
        }
        match self {
            Self::Failed(status) => Err(status.clone()),
            _ => Ok(()),
        }
    }
}
