//! The calls of `hiprofiler:files`.

use hiprofiler_contract::{Answer, ByteBuf, ProbeError, Violation, files};
use hiprofiler_files::FileProbe;
use hiprofiler_seam::BATCH_BYTES;

use super::{Broker, undeclared};

const MAX_PATHS: usize = 1024;

impl files::Serve for Broker {
    /// Each path is checked by itself.
    fn admit(&self) -> Result<(), Violation> {
        Ok(())
    }

    fn read(&mut self, paths: Vec<String>) -> Result<Vec<Result<ByteBuf, ProbeError>>, Violation> {
        if paths.len() > MAX_PATHS {
            let count = paths.len();
            return Err(Violation(format!("it asked for {count} files at once, over the limit of {MAX_PATHS}")));
        }
        let (mut files, mut bytes) = (Vec::new(), 0);
        for path in paths {
            if !self.declared().files.iter().any(|pattern| pattern.matches(&path)) {
                return Err(undeclared(format_args!("read {path:?}")));
            }
            let content = self.file_probe().and_then(|probe| probe.read(&path));
            bytes += content.as_ref().map_or(0, Vec::len);
            files.push(content.map(ByteBuf::from));
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(files)
    }

    fn list_folder(&mut self, path: String) -> Answer<Vec<String>> {
        if !self.declared().files.iter().any(|pattern| pattern.leads_through(&path)) {
            return Err(undeclared(format_args!("listed {path:?}")).into());
        }
        Ok(self.file_probe()?.list(&path)?)
    }
}

impl Broker {
    fn file_probe(&mut self) -> Result<&mut FileProbe, ProbeError> {
        let probe = self.files.take().map_or_else(|| FileProbe::new(self.access.clone()), Ok)?;
        Ok(self.files.insert(probe))
    }
}
