//! Installed plugins on disk. `plugins/NAME.toml` holds a digest and its grant, and `plugins/NAME.DIGEST.wasm` the
//! file. Renaming the first into place is what installs a version.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use hiprofiler_manifest::Capabilities;
use serde::{Deserialize, Serialize};

use super::{Plugin, Signed};
use crate::Home;
use crate::atomic_write::write_atomically;

const FOLDER: &str = "plugins";
const WITHDRAWN: &str = "removed";

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// Of the file that the grant is for.
    pub digest: String,
    pub granted: Capabilities,
    #[serde(default)]
    pub source: String,
    pub signed: Option<Signed>,
}

#[derive(Debug)]
pub struct Store {
    home: Home,
}

impl Store {
    pub fn new(home: Home) -> Self {
        Self { home }
    }

    pub fn names(&self) -> Vec<String> {
        self.file_names().filter_map(|file| file.strip_suffix(".toml").map(str::to_owned)).collect()
    }

    pub fn read(&self, name: &str) -> Result<Option<(Entry, Vec<u8>)>, String> {
        // Keeps an upgrade from deleting the file between the two reads.
        let _shared = File::open(self.folder()).and_then(|folder| folder.lock_shared().map(|()| folder));
        let entry = match fs::read(self.folder().join(format!("{name}.toml"))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| error.to_string())?,
        };
        let entry: Entry =
            toml::from_str(&hiprofiler_encoding::decode_text(&entry)).map_err(|error| error.message().to_owned())?;
        let file = fs::read(self.folder().join(format!("{name}.{}.wasm", entry.digest)));
        Ok(Some((entry, file.map_err(|error| error.to_string())?)))
    }

    pub fn write(&self, plugin: &Plugin) -> io::Result<()> {
        let _exclusive = self.lock()?;
        let (name, digest) = (plugin.name(), &plugin.package.digest);
        let entry = toml::to_string(&Entry {
            digest: digest.clone(),
            granted: plugin.granted.clone(),
            source: plugin.source.clone(),
            signed: plugin.signed.clone(),
        });
        let file_name = format!("{name}.{digest}.wasm");
        write_atomically(&self.folder().join(&file_name), &[&plugin.file])?;
        write_atomically(&self.folder().join(format!("{name}.toml")), &[entry.map_err(io::Error::other)?.as_bytes()])?;
        self.remove_versions(name, &file_name)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        let _exclusive = self.lock()?;
        fs::remove_file(self.folder().join(format!("{name}.toml")))?;
        self.remove_versions(name, "")
    }

    /// Whether a built-in unwinder of this name is not to be used.
    pub fn is_withdrawn(&self, name: &str) -> bool {
        self.home.path().join(WITHDRAWN).join(name).exists()
    }

    pub fn withdraw(&self, name: &str) -> io::Result<()> {
        fs::write(self.home.private_folder(WITHDRAWN)?.join(name), "")
    }

    fn remove_versions(&self, name: &str, except: &str) -> io::Result<()> {
        let is_version = |file: &String| file.split('.').next() == Some(name) && file.ends_with(".wasm");
        let mut versions = self.file_names().filter(is_version).filter(|file| file != except);
        versions.try_for_each(|file| fs::remove_file(self.folder().join(file)))
    }

    fn lock(&self) -> io::Result<File> {
        let folder = File::open(self.home.private_folder(FOLDER)?)?;
        folder.lock().map(|()| folder)
    }

    fn folder(&self) -> PathBuf {
        self.home.path().join(FOLDER)
    }

    fn file_names(&self) -> impl Iterator<Item = String> {
        fs::read_dir(self.folder())
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
    }
}
