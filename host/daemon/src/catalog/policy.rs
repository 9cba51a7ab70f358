//! Which plugins may be installed, which of those need consent, and which installed ones may still run.

use std::cmp::Ordering;

use hiprofiler_manifest::Capabilities;
use hiprofiler_signature::{Error, Signatures};
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::Plugin;
use super::trust::{Signer, Trust};
use crate::{Home, Settings};

const MAX_SOURCE_BYTES: usize = 1024;
const TRUST_IT: &str = "If you trust its signer, run `hiprofiler plugin trust add NAME KEY.pub`";

/// A plugin that someone wants to install.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub digest: &'a str,
    pub asked: &'a Capabilities,
    pub source: &'a str,
    /// As JSON, or empty.
    pub signatures: &'a [u8],
}

pub struct Verdict {
    pub signer: Option<Signer>,
    /// What it asks for, less what the installed version was denied.
    pub offered: Capabilities,
    /// What the operator must agree to. Each phrase follows "consent to".
    pub questions: Vec<String>,
}

/// Who signed an installed plugin.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signed {
    pub name: String,
    pub fingerprint: String,
    /// Whether it rests on the signer's ceiling, and not on consent to go beyond that.
    is_within_ceiling: bool,
}

impl Signed {
    pub fn new(signer: Signer, granted: &Capabilities) -> Self {
        let is_within_ceiling = granted.beyond(&signer.ceiling).is_empty();
        Self { name: signer.name, fingerprint: signer.key.fingerprint(), is_within_ceiling }
    }
}

#[derive(Debug)]
pub struct Policy {
    pub trust: Trust,
    requires_signatures: bool,
}

impl Policy {
    pub fn new(home: &Home) -> Self {
        let requires_signatures = Settings::read(home).map_or(true, |settings| settings.require_signatures);
        Self { trust: Trust::new(home.clone()), requires_signatures }
    }

    /// An error is a refusal that no consent overrides.
    pub fn judge(&self, candidate: &Candidate, previous: Option<&Plugin>) -> Result<Verdict, Status> {
        let signers = self.signers_of(candidate)?.into_iter();
        let best = signers.map(|signer| verdict(candidate, Some(signer), previous)).min_by_key(|it| it.questions.len());
        Ok(best.unwrap_or_else(|| verdict(candidate, None, previous)))
    }

    /// Empty for a local file that no trusted key has signed, where that is allowed.
    fn signers_of(&self, candidate: &Candidate) -> Result<Vec<Signer>, Status> {
        let &Candidate { name, digest, source, signatures, .. } = candidate;
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Status::invalid_argument(format!("the source is longer than {MAX_SOURCE_BYTES} bytes")));
        }
        let mut fault = Error::Unsigned;
        if !signatures.is_empty() {
            let trusted = self.trust.all()?;
            let keys = trusted.iter().map(|signer| &signer.key);
            fault = match Signatures::from_json(signatures).and_then(|signatures| signatures.verify(digest, keys)) {
                Ok(positions) => return Ok(positions.into_iter().map(|at| trusted[at].clone()).collect()),
                Err(fault) => fault,
            };
        }
        let is_from_registry = source.starts_with("oci://");
        let remedy = match fault {
            Error::Unsigned | Error::UnknownSigner if !is_from_registry && !self.requires_signatures => {
                return Ok(Vec::new());
            }
            Error::Unsigned if self.requires_signatures => {
                "The daemon's settings have `require_signatures`: install one that was pushed with `plugin push --key`"
            }
            Error::Unsigned => {
                "Ask its author to push it with --key, or fetch it with `hiprofiler plugin pull` and install the file"
            }
            Error::UnknownSigner => TRUST_IT,
            _ if is_from_registry => "Ask its author to push it again",
            _ => "Pull it again or, if you built this file yourself, delete the .signatures file beside it",
        };
        Err(Status::permission_denied(format!("{name} is refused: {fault}. {remedy}")))
    }

    /// Why an installed plugin may not run now, with the remedy.
    pub fn objection_to(&self, signed: Option<&Signed>, granted: &Capabilities) -> Option<String> {
        let Some(Signed { name, fingerprint, is_within_ceiling }) = signed else {
            let words = "it has no trusted signature, and the settings have `require_signatures`. Install a signed one";
            return self.requires_signatures.then(|| words.into());
        };
        match self.trust.find(name) {
            Ok(Some(signer)) if signer.key.fingerprint() == *fingerprint => {
                let excess = granted.beyond(&signer.ceiling).join("; ");
                (*is_within_ceiling && !excess.is_empty()).then(|| {
                    format!("the ceiling of {name} no longer lets it {excess}. Raise that, or install it again")
                })
            }
            Ok(_) => Some(format!(
                "the key with which {name} signed it is no longer trusted. Install a copy that a trusted key signed, or remove the plugin"
            )),
            Err(damage) => Some(damage.message().into()),
        }
    }
}

fn verdict(candidate: &Candidate, signer: Option<Signer>, previous: Option<&Plugin>) -> Verdict {
    let asked = candidate.asked;
    let requested = previous.map(|old| &old.package.manifest.capabilities);
    let offered = match previous {
        Some(old) => asked.narrowed_as_before(&old.package.manifest.capabilities, &old.granted),
        None => asked.clone(),
    };
    let mut questions = Vec::new();
    match &signer {
        // Consent to go beyond a ceiling is for one file, and not for whatever that key signs next.
        Some(_) if previous.is_some_and(|old| old.package.digest == candidate.digest && old.disabled.is_none()) => {}
        Some(Signer { name, ceiling, .. }) => questions.extend(
            offered.beyond(ceiling).iter().map(|words| format!("{words}, which is beyond the ceiling of {name}")),
        ),
        None => questions.extend(requested.map_or_else(|| asked.in_words(), |requested| asked.beyond(requested))),
    }
    if let Some(old) = previous {
        let (before, now) = (old.signed.as_ref().map(|it| &*it.name), signer.as_ref().map(|it| &*it.name));
        if before != now {
            let [before, now] = [before, now].map(|name| name.unwrap_or("no trusted key"));
            questions.push(format!("replace a version signed by {before} with one signed by {now}"));
        }
        let (before, now) = (&old.package.manifest.version, candidate.version);
        match compare_versions(now, before) {
            Some(Ordering::Less) => questions.push(format!("go back from version {before} to {now}")),
            None if signer.is_some() => {
                questions.push(format!("replace version {before} with {now}, which may be older"))
            }
            _ => {}
        }
    }
    Verdict { signer, offered, questions }
}

/// As in semantic versioning, with any count of numbers. A manifest's version may be any word, and then has no order.
fn compare_versions(one: &str, other: &str) -> Option<Ordering> {
    fn parse(version: &str) -> Option<(Vec<u64>, semver::Prerelease)> {
        let version = version.trim_start_matches('v').split('+').next()?;
        let (numbers, prerelease) = version.split_once('-').unwrap_or((version, ""));
        let mut numbers = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
        while numbers.pop_if(|last| *last == 0).is_some() {}
        Some((numbers, prerelease.parse().ok()?))
    }
    if one == other { Some(Ordering::Equal) } else { Some(parse(one)?.cmp(&parse(other)?)) }
}

#[test]
fn versions_are_ordered_by_their_numbers() {
    let rising = ["0.9", "1.0.0-alpha", "1.0.0-rc.2", "1.0.0-rc.10", "1", "v1.0.1", "1.2.3.4", "1.10.0", "2026.01.05"];
    for pair in rising.windows(2) {
        assert_eq!(compare_versions(pair[0], pair[1]), Some(Ordering::Less), "{pair:?}");
    }
    assert_eq!(compare_versions("1.0", "1.0.0+build5"), Some(Ordering::Equal));
    assert_eq!([compare_versions("tip", "tip"), compare_versions("tip", "1")], [Some(Ordering::Equal), None]);
}
