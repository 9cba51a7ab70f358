//! The web page: its server, and the page itself in headless Chromium.

mod browser;
mod firefox;
mod guards;
mod lanes;
pub mod scripts;
mod timeline;
mod traces;
mod viewer;

pub(crate) use browser::{browse, require_browser};
pub use viewer::{Answer, Viewer};
