//! What `docker login` has stored, in its config or with a credential helper.

use std::path::{Path, PathBuf};

use docker_credential::{CredentialRetrievalError, DockerCredential};

/// What a registry is told, and what to say if it refuses that.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Login {
    /// After its user.
    pub(crate) password: Option<(String, String)>,
    pub(crate) why_refused: String,
}

/// Having no password is no fault until the registry wants one, since most plugins can be pulled by anyone.
pub fn find(folder: Option<&Path>, host: &str) -> Login {
    let folder = folder.map_or_else(|| std::env::home_dir().unwrap_or_default().join(".docker"), PathBuf::from);
    let path = folder.join("config.json");
    let server = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    let found = match std::fs::read(&path) {
        Ok(config) => {
            docker_credential::get_credential_from_reader(hiprofiler_encoding::decode_text(&config).as_bytes(), server)
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(CredentialRetrievalError::NoCredentialConfigured)
        }
        Err(_) => Err(CredentialRetrievalError::ConfigReadError),
    };
    let path = path.display();
    let why_none = match found {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            let said = format!("it refused the user {user:?}, whom {path} names");
            return Login { password: Some((user, password)), why_refused: said };
        }
        Ok(DockerCredential::IdentityToken(_)) => "has an identity token for it, where a password is needed".into(),
        Err(CredentialRetrievalError::NoCredentialConfigured) => "has no password for it".into(),
        Err(error) => format!("gave no password ({})", Vec::from_iter(error.to_string().split_whitespace()).join(" ")),
    };
    Login { password: None, why_refused: format!("it wants a login, and {path} {why_none}") }
}
