//! The traces that the server has open.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use anyhow::Result;
use hiprofiler_model::Trace;

use crate::timeline::{FrameRule, Timeline};

/// The `ID` of `#/trace/ID`. The first is 1, and none is used again.
pub type TraceId = u32;

type Importer = dyn Fn(&Path) -> Result<Trace> + Send + Sync;

/// The traces that the page can show. Clones share them.
#[derive(Clone)]
pub struct Traces {
    import: Arc<Importer>,
    frames: FrameRule,
    open: Arc<Mutex<Open>>,
}

#[derive(Default)]
struct Open {
    last_id: TraceId,
    by_id: BTreeMap<TraceId, (Option<Version>, Arc<Timeline>)>,
}

/// A file's real path, size and time of change.
type Version = (PathBuf, u64, SystemTime);

impl Traces {
    /// `import` gives the tables of a file.
    pub fn new(import: impl Fn(&Path) -> Result<Trace> + Send + Sync + 'static) -> Self {
        Self { import: Arc::new(import), frames: FrameRule::default(), open: Arc::default() }
    }

    /// Changes what counts as a frame, and as late.
    #[must_use]
    pub fn with_frames(self, frames: FrameRule) -> Self {
        Self { frames, ..self }
    }

    /// Imports a trace and lays out its lanes, which blocks. A file that is open and has not changed keeps its id.
    pub fn open(&self, path: &Path) -> Result<TraceId> {
        let version = version_of(path);
        if let Some((&id, _)) = self.lock().by_id.iter().find(|(_, (known, _))| known.is_some() && *known == version) {
            return Ok(id);
        }
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let timeline = Arc::new(Timeline::new(name, (self.import)(path)?, &self.frames));
        let mut open = self.lock();
        open.last_id += 1;
        let id = open.last_id;
        open.by_id.insert(id, (version, timeline));
        Ok(id)
    }

    /// Frees what a trace holds. Its id leads nowhere afterwards.
    pub fn close(&self, id: TraceId) {
        self.lock().by_id.remove(&id);
    }

    pub(crate) fn get(&self, id: TraceId) -> Option<Arc<Timeline>> {
        self.lock().by_id.get(&id).map(|(_, timeline)| timeline.clone())
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn version_of(path: &Path) -> Option<Version> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((path.canonicalize().ok()?, metadata.len(), metadata.modified().ok()?))
}
