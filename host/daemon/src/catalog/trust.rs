//! The signers that a daemon trusts. `trust/NAME.toml` holds a key and its ceiling.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use hiprofiler_manifest::{Capabilities, Manifest};
use hiprofiler_protos::v1;
use hiprofiler_signature::PublicKey;
use serde::{Deserialize, Serialize};
use tonic::Status;

use crate::Home;
use crate::atomic_write::write_atomically;

const FOLDER: &str = "trust";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signer {
    #[serde(skip)]
    pub name: String,
    pub key: PublicKey,
    /// The most that its plugins get without consent. It has no capability that it does not name.
    pub ceiling: Capabilities,
}

impl Signer {
    pub fn describe(&self) -> v1::Signer {
        v1::Signer { name: self.name.clone(), key: self.key.to_pem(), ceiling: self.ceiling.to_toml() }
    }
}

#[derive(Debug)]
pub struct Trust {
    home: Home,
}

impl Trust {
    pub fn new(home: Home) -> Self {
        Self { home }
    }

    /// In the order of their names.
    pub fn all(&self) -> Result<Vec<Signer>, Status> {
        let files = fs::read_dir(self.home.path().join(FOLDER)).into_iter().flatten().flatten();
        let mut names =
            Vec::from_iter(files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".toml").map(String::from)));
        names.sort();
        names.iter().filter_map(|name| self.find(name).transpose()).collect()
    }

    pub fn find(&self, name: &str) -> Result<Option<Signer>, Status> {
        let damaged = |fault: &str| {
            Status::data_loss(format!("the signer {name} is damaged: {fault}. Remove it, and add it again"))
        };
        let Ok(path) = self.path(name) else { return Ok(None) };
        let text = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => hiprofiler_encoding::decode_text(&bytes.map_err(|error| damaged(&error.to_string()))?),
        };
        let signer: Signer = toml::from_str(&text).map_err(|error| damaged(error.message()))?;
        Ok(Some(Signer { name: name.into(), ..signer }))
    }

    /// For a signer that is here already, this sets the ceiling.
    pub fn add(&self, v1::Signer { name, key, ceiling }: v1::Signer) -> Result<(), Status> {
        let path = self.path(&name)?;
        let key = PublicKey::from_pem(key.as_bytes()).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let ceiling = Capabilities::from_toml(&ceiling)
            .map_err(|error| Status::invalid_argument(format!("the ceiling cannot be used: {error}")))?;
        let failed = |error| Status::internal(format!("cannot store the signer {name}: {error}"));
        let folder = self.home.private_folder(FOLDER).and_then(File::open).map_err(failed)?;
        folder.lock().map_err(failed)?;
        if let Some(other) = self.all()?.iter().find(|other| (other.name == name) != (other.key == key)) {
            let clash = if other.name == name { "with another key" } else { "with this key" };
            return Err(Status::already_exists(format!(
                "{0} is trusted already, {clash}: run `hiprofiler plugin trust remove {0}` first",
                other.name
            )));
        }
        let text = toml::to_string(&Signer { name: name.clone(), key, ceiling }).map_err(io::Error::other);
        text.and_then(|text| write_atomically(&path, &[text.as_bytes()])).map_err(failed)
    }

    pub fn remove(&self, name: &str) -> Result<(), Status> {
        fs::remove_file(self.path(name)?).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Status::not_found(format!("no signer is named {name:?}: see `hiprofiler plugin trust list`"))
            }
            _ => Status::internal(format!("cannot remove the signer {name}: {error}")),
        })
    }

    fn path(&self, name: &str) -> Result<PathBuf, Status> {
        Manifest::check_name(name).map_err(Status::invalid_argument)?;
        Ok(self.home.path().join(FOLDER).join(format!("{name}.toml")))
    }
}
