//! The traces that the server has open.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use anyhow::Result;
use hiprofiler_analysis::reports::frames::Rule;
use hiprofiler_import::Trace;

use crate::timeline::Timeline;

/// The `ID` of `#/trace/ID`. The first is 1, and none is used again.
pub type TraceId = u32;

/// Beyond this many, the trace that has been unused for longest is closed.
const MOST_OPEN: usize = 8;

type Importer = dyn Fn(&Path) -> Result<Trace> + Send + Sync;

/// The traces that the page can show. Clones share them.
#[derive(Clone)]
pub struct Traces {
    import: Arc<Importer>,
    frames: Rule,
    open: Arc<Mutex<Open>>,
}

#[derive(Default)]
struct Open {
    last_id: TraceId,
    /// The one that was used last comes last.
    traces: Vec<(TraceId, Option<Version>, Arc<Timeline>)>,
}

impl Open {
    fn take_up(&mut self, at: usize) -> (TraceId, Arc<Timeline>) {
        let found = (self.traces[at].0, self.traces[at].2.clone());
        self.traces[at..].rotate_left(1);
        found
    }
}

/// The real path, size and time of change of each file.
type Version = Vec<(PathBuf, u64, SystemTime)>;

impl Traces {
    /// `import` gives the tables of a file.
    pub fn new(import: impl Fn(&Path) -> Result<Trace> + Send + Sync + 'static) -> Self {
        Self { import: Arc::new(import), frames: Rule::default(), open: Arc::default() }
    }

    /// Changes what counts as a frame, and as late.
    #[must_use]
    pub fn with_frames(self, frames: Rule) -> Self {
        Self { frames, ..self }
    }

    /// Imports a trace and lays out its lanes, which blocks. A file that is open and has not changed keeps its id.
    pub fn open(&self, path: &Path) -> Result<TraceId> {
        let version = version_of(path);
        let mut open = self.lock();
        if let Some(at) = open.traces.iter().position(|(_, known, _)| known.is_some() && *known == version) {
            return Ok(open.take_up(at).0);
        }
        drop(open);
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let timeline = Arc::new(Timeline::new(name, (self.import)(path)?, &self.frames)?);
        let mut open = self.lock();
        open.last_id += 1;
        let id = open.last_id;
        open.traces.push((id, version, timeline));
        if open.traces.len() > MOST_OPEN {
            open.traces.remove(0);
        }
        Ok(id)
    }

    /// Frees what a trace holds. Its id leads nowhere afterwards.
    pub fn close(&self, id: TraceId) {
        self.lock().traces.retain(|(known, ..)| *known != id);
    }

    pub(crate) fn get(&self, id: TraceId) -> Option<Arc<Timeline>> {
        let mut open = self.lock();
        let at = open.traces.iter().position(|(known, ..)| *known == id)?;
        Some(open.take_up(at).1)
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn version_of(path: &Path) -> Option<Version> {
    let of_file = |file: PathBuf| {
        let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some((file.canonicalize().ok()?, metadata.len(), metadata.modified().ok()?))
    };
    hiprofiler_reader::files_of(path).ok()?.into_iter().map(of_file).collect()
}
