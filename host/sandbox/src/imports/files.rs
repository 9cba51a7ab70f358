//! `hiprofiler:files`.

use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{FilesRequest, files_request};
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker};

use super::types::Error;
use super::{State, unexpected_reply};

wasmtime::component::bindgen!({
    path: ["../../wit/plugin", "../../wit/files"],
    world: "hiprofiler:files/files-probe",
    imports: { default: trappable },
    with: { "hiprofiler:plugin/types": super::types },
});

pub fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    hiprofiler::files::files::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

fn wrap(request: files_request::Request) -> Request {
    Request::Files(FilesRequest { request: Some(request) })
}

impl hiprofiler::files::files::Host for State {
    fn read(&mut self, paths: Vec<String>) -> Result<Vec<Result<Vec<u8>, Error>>> {
        let (reply, bulk) = match self.request(wrap(files_request::Request::Read(files_request::Read { paths })))? {
            Ok((Some(Reply::Files(reply)), bulk)) => (reply, bulk),
            Err(error) => return Ok(vec![Err(error)]),
            Ok(_) => return unexpected_reply(),
        };
        let mut contents = bulk.as_slice();
        let answers =
            reply.files.into_iter().map(|file| match (file.error, contents.split_off(..file.size as usize)) {
                (Some(error), _) => Ok(Err(error.into())),
                (None, Some(content)) => Ok(Ok(content.to_vec())),
                (None, None) => unexpected_reply(),
            });
        answers.collect()
    }

    fn list_folder(&mut self, path: String) -> Result<Result<Vec<String>, Error>> {
        match self.request(wrap(files_request::Request::ListFolder(path)))? {
            Ok((Some(Reply::Files(reply)), _)) => Ok(Ok(reply.names)),
            Err(error) => Ok(Err(error)),
            Ok(_) => unexpected_reply(),
        }
    }
}
