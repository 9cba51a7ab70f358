//! The calls of `hiprofiler:files`.

use hiprofiler_files::FileProbe;
use hiprofiler_seam::files_reply::File;
use hiprofiler_seam::files_request::Request;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::{BATCH_BYTES, FilesReply, FilesRequest};

use super::{Answer, Broker, Refusal, seam_error, undeclared};

const MAX_PATHS: usize = 1024;

impl Broker {
    pub(super) fn files(&mut self, request: FilesRequest, bulk: &mut Vec<u8>) -> Answer {
        let reply = match request.request {
            Some(Request::Read(read)) => FilesReply { files: self.read_files(&read.paths, bulk)?, names: Vec::new() },
            Some(Request::ListFolder(path)) => {
                if !self.declared().files.iter().any(|pattern| pattern.leads_through(&path)) {
                    return Err(undeclared(format_args!("listed {path:?}")));
                }
                FilesReply { files: Vec::new(), names: self.file_probe()?.list(&path)? }
            }
            None => FilesReply::default(),
        };
        Ok(Some(Reply::Files(reply)))
    }

    fn read_files(&mut self, paths: &[String], contents: &mut Vec<u8>) -> Result<Vec<File>, Refusal> {
        if paths.len() > MAX_PATHS {
            let count = paths.len();
            return Err(Refusal::Violation(format!(
                "it asked for {count} files at once, over the limit of {MAX_PATHS}"
            )));
        }
        let mut files = Vec::new();
        for path in paths {
            if !self.declared().files.iter().any(|pattern| pattern.matches(path)) {
                return Err(undeclared(format_args!("read {path:?}")));
            }
            files.push(match self.file_probe()?.read(path) {
                Ok(content) => {
                    contents.extend_from_slice(&content);
                    File { size: content.len() as u32, error: None }
                }
                Err(error) => File { size: 0, error: Some(seam_error(error)) },
            });
            if contents.len() >= BATCH_BYTES {
                break;
            }
        }
        Ok(files)
    }

    fn file_probe(&mut self) -> Result<&mut FileProbe, Refusal> {
        let probe = self.files.take().map_or_else(|| FileProbe::new(self.access.clone()), Ok)?;
        Ok(self.files.insert(probe))
    }
}
