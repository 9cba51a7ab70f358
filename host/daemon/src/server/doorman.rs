//! Decides who may call. Every request passes here, health and reflection included.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hiprofiler_access::Guest;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use super::connection::Peer;
use crate::atomic_write::write_atomically;
use crate::caller::Caller;

const MIN_TOKEN_BYTES: usize = 16;

#[derive(Debug, Clone)]
pub struct Doorman {
    pub owner: u32,
    pub group: Option<u32>,
    pub tracing_group: Option<u32>,
    pub token: Option<Token>,
    pub admit_anonymous: bool,
}

#[derive(Debug, Clone)]
pub struct Token {
    /// Hashes are compared, so that the time taken says nothing of the token.
    digest: String,
    path: PathBuf,
}

impl Token {
    /// Reads the token, or makes one the first time.
    pub fn open(path: &Path) -> Result<Self> {
        use std::os::unix::fs::MetadataExt;

        let shown = path.display();
        if !path.exists() {
            let mut random = [0; 32];
            rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
            write_atomically(path, &[hex::encode(random).as_bytes(), b"\n"])
                .with_context(|| format!("cannot write {shown}"))?;
        }
        let text = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
        let text = hiprofiler_encoding::decode_text(&text);
        ensure!(
            text.trim().len() >= MIN_TOKEN_BYTES,
            "the token in {shown} is too short: delete it, and a new one is made"
        );
        ensure!(
            path.metadata()?.mode() & 0o007 == 0,
            "every user can read the token in {shown}: delete it, and a new one is made"
        );
        Ok(Self { digest: hiprofiler_manifest::digest(text.trim().as_bytes()), path: path.to_owned() })
    }
}

impl Doorman {
    fn admit(&self, request: &Request<()>) -> Result<Caller, Status> {
        match (request.extensions().get::<Peer>(), &self.token) {
            (Some(&Peer::Unix { uid, .. }), _) if uid == 0 || uid == self.owner => Ok(Caller::Administrator { uid }),
            (Some(&Peer::Unix { uid, gid, ref groups }), _) => {
                let is_in = |group: Option<u32>| group.is_some_and(|group| groups.contains(&group));
                if !is_in(self.group) {
                    return Err(Status::permission_denied(format!(
                        "user {uid} may not use this daemon: run as root, or join the group that `group` names in its settings"
                    )));
                }
                Ok(Caller::Guest(Guest { uid, gid, may_trace_system: is_in(self.tracing_group) }))
            }
            (Some(Peer::Tcp), Some(token)) => match request.metadata().get("authorization") {
                None if self.admit_anonymous => Ok(Caller::Anonymous),
                Some(offered) if is_token(offered.as_bytes(), token) => Ok(Caller::Administrator { uid: self.owner }),
                offered => Err(Status::unauthenticated(format!(
                    "{}: send the header `authorization: Bearer TOKEN`, with the token in {}",
                    if offered.is_some() { "the token is wrong" } else { "a TCP client needs the token" },
                    token.path.display()
                ))),
            },
            _ => Err(Status::unauthenticated("the caller is not known")),
        }
    }
}

fn is_token(header: &[u8], token: &Token) -> bool {
    header.split_at_checked("bearer ".len()).is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case(b"bearer ") && hiprofiler_manifest::digest(offered.trim_ascii()) == token.digest
    })
}

impl Interceptor for Doorman {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let caller = self.admit(&request)?;
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}
