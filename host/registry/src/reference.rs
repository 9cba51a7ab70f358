//! Where a plugin is.

use std::fmt;

use hiprofiler_signature::oci::Digest;

/// What tells a reference from a file.
pub const SCHEME: &str = "oci://";

/// `[oci://]HOST[:PORT]/NAME[:TAG][@sha256:HEX]`. With neither tag nor digest, the tag is `latest`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Reference(pub(crate) oci_client::Reference);

impl Reference {
    /// `HOST/NAME`
    pub fn repository(&self) -> String {
        format!("{}/{}", self.0.registry(), self.0.repository())
    }

    /// Whether `pinned`, of the same repository, is what this has resolved to: by its digest, or else by its tag.
    pub fn covers(&self, pinned: &Self) -> bool {
        self.0.digest().map_or(self.tag() == pinned.tag(), |digest| pinned.0.digest() == Some(digest))
    }

    pub(crate) fn tag(&self) -> Option<&str> {
        self.0.tag()
    }

    /// The same, pinned to this manifest.
    pub(crate) fn pinned(&self, digest: &Digest) -> Self {
        let tag = self.tag().map(|tag| format!(":{tag}")).unwrap_or_default();
        format!("{}{tag}@{digest}", self.repository()).parse().expect("each part has been checked")
    }

    /// Another manifest of the same repository.
    pub(crate) fn at(&self, digest: &Digest) -> oci_client::Reference {
        self.0.clone_with_digest(digest.to_string())
    }

    /// Where clients list the referrers of a manifest, in a registry that does not.
    pub(crate) fn referrers_tag(&self, subject: &Digest) -> oci_client::Reference {
        self.tagged(format!("sha256-{}", subject.hex()))
    }

    /// Where cosign 2 keeps the signatures of a manifest.
    pub(crate) fn signature_tag(&self, subject: &Digest) -> oci_client::Reference {
        self.tagged(format!("sha256-{}.sig", subject.hex()))
    }

    pub(crate) fn tagged(&self, tag: String) -> oci_client::Reference {
        oci_client::Reference::with_tag(self.0.registry().into(), self.0.repository().into(), tag)
    }
}

impl std::str::FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix(SCHEME).unwrap_or(text);
        let fault = |why: &str| format!("{text:?} {why}: write oci://HOST/NAME:TAG or oci://HOST/NAME@sha256:HEX");
        // Other tools take a name with no host to Docker Hub, which nobody has asked for.
        if !bare.split_once('/').is_some_and(|(host, _)| host == "localhost" || host.contains(['.', ':'])) {
            return Err(fault("names no registry"));
        }
        let parsed: oci_client::Reference =
            bare.parse().map_err(|error| fault(&format!("cannot be used ({error})")))?;
        parsed.digest().map(|digest| Digest::try_from(digest.to_owned())).transpose().map_err(fault)?;
        Ok(Self(parsed))
    }
}

impl TryFrom<String> for Reference {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.0.whole())
    }
}
