//! What a plugin file says about itself: its [`Manifest`], the [`Capabilities`] that it asks for, and its schema.
//! Nothing here runs guest code.

mod capabilities;
mod group;
mod manifest;
mod outputs;
mod package;
mod pattern;
mod preset;
mod probe;

pub use capabilities::{Capabilities, ProcessScope};
pub use group::{Group, container_of, unit_of};
pub use manifest::{MANIFEST_FILE, Manifest, ManifestError, Schema, Unwinder};
pub use outputs::{Place, Section, SideFile};
pub use package::{Package, PackageError, digest};
pub use pattern::Pattern;
pub use preset::{Preset, Presets};
pub use probe::Spec;
