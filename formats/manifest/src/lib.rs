//! What a plugin file says about itself: its [`Manifest`], the [`Capabilities`] that it asks for, and its schema.
//! Nothing here runs guest code.

mod capabilities;
mod manifest;
mod outputs;
mod package;
mod pattern;
mod preset;

pub use capabilities::{Capabilities, ProcessScope};
pub use manifest::{MANIFEST_FILE, Manifest, ManifestError, Schema};
pub use outputs::{Place, Section, SideFile};
pub use package::{Package, PackageError, digest};
pub use pattern::Pattern;
pub use preset::{Preset, Presets};
