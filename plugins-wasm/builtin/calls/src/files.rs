//! Says which file a slow call's descriptor led to.
//!
//! The answer comes a moment after the call, when the descriptor may lead elsewhere. So a call waits until all system
//! calls up to the answer have been seen, and gets no path if one of them closed it.

use std::ops::RangeInclusive;

use hiprofiler_sdk::perf::{Descriptor, NAMES_PER_CALL, Sampler};
use hiprofiler_sdk::{ProbeError, host};

use crate::log::{Call, Log};

/// The probe gives nothing younger than 10 ms.
const SETTLED_NS: u64 = 15_000_000;

#[derive(Debug, Clone)]
pub struct File {
    pub descriptor: Descriptor,
    /// With a time by which it had been read.
    pub path: Option<(String, u64)>,
}

#[derive(Default)]
pub struct Files(Vec<(Call, File)>);

impl Files {
    pub fn add(&mut self, call: Call, file: File) {
        self.0.push((call, file));
    }

    pub fn note_closed(&mut self, pid: u32, numbers: RangeInclusive<u32>, time_ns: u64) {
        for (_, File { descriptor, path }) in &mut self.0 {
            if descriptor.pid == pid
                && numbers.contains(&descriptor.number)
                && path.as_ref().is_none_or(|it| time_ns <= it.1)
            {
                *path = Some((String::new(), 0));
            }
        }
    }

    /// `under_way` are the files of calls that are slow already. `seen_ns` is absent when the probe had nothing more.
    pub fn settle<'a>(
        &mut self,
        under_way: impl Iterator<Item = &'a mut File>,
        sampler: &Sampler,
        seen_ns: Option<u64>,
        log: &mut Log,
    ) -> Result<(), ProbeError> {
        let seen_ns = seen_ns.or_else(|| (!self.0.is_empty()).then(|| host::now().boot - SETTLED_NS)).unwrap_or(0);
        let mut unasked = Vec::from_iter(under_way);
        unasked.extend(self.0.iter_mut().map(|it| &mut it.1));
        unasked.retain(|it| it.path.is_none());
        for part in unasked.chunks_mut(NAMES_PER_CALL) {
            let (paths, now_ns) =
                (sampler.get_paths(&Vec::from_iter(part.iter().map(|it| it.descriptor)))?, host::now().boot);
            part.iter_mut().zip(paths).for_each(|(file, path)| file.path = Some((path, now_ns)));
        }
        // Only now, since the first names can take longer than a descriptor stays open.
        log.write_stacks(&mut Vec::from_iter(self.0.iter_mut().map(|it| &mut it.0)), sampler)?;
        for (mut call, file) in self.0.extract_if(.., |(_, file)| file.path.as_ref().is_some_and(|it| it.1 <= seen_ns))
        {
            if let Some((path, _)) = file.path.filter(|(path, _)| !path.is_empty()) {
                call.arguments += &format!(" file={path:?}");
            }
            log.keep(call);
        }
        Ok(())
    }

    /// After a loss, in which any descriptor may have been closed.
    pub fn forget_paths(&mut self) {
        self.0.iter_mut().for_each(|(_, file)| file.path = Some((String::new(), 0)));
    }

    pub fn give_up_waiting(&mut self, log: &mut Log) {
        self.0.drain(..).for_each(|(call, _)| log.keep(call));
    }
}
