//! Plugins in OCI registries, in the CNCF's layout for WebAssembly, with cosign's signatures beside them. Only
//! commands use this: the daemon verifies what they bring it.

mod connection;
mod credentials;
mod private_key;
mod pull;
mod push;
mod reference;

pub use connection::{Access, Registry, choose_tls};
pub use credentials::Login;
pub use private_key::PrivateKey;
pub use pull::Found;
pub use reference::{Reference, SCHEME};
