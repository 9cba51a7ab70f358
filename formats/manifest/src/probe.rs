//! Dynamic probes, spelt as in bpftrace.

use std::fmt;

const MAX_BYTES: usize = 4096;

/// What to probe. In its last parts, `*` stands for any run of characters.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the parts of each spelling")]
pub enum Spec {
    /// `uprobe:PATH:FUNCTION`
    Function { path: String, name: String },
    /// `usdt:PATH:PROVIDER:NAME`, where `name` is the last two parts.
    Usdt { path: String, name: String },
    /// `kprobe:FUNCTION`
    Kernel { name: String },
    /// `tracepoint:GROUP:NAME`, where `name` is `GROUP/NAME`.
    Tracepoint { name: String },
}

impl std::str::FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.trim().split_once(':').filter(|_| text.len() <= MAX_BYTES).unwrap_or_default();
        let unquoted = |part: &str| part.trim_matches('"').to_owned();
        let halves = rest.split_once(':').map(|(first, second)| (unquoted(first), unquoted(second)));
        match (kind, halves.filter(|(first, second)| !first.is_empty() && !second.is_empty())) {
            ("uprobe" | "u", Some((path, name))) => Ok(Self::Function { path, name }),
            ("usdt" | "U", Some((path, name))) if name.contains(':') => Ok(Self::Usdt { path, name }),
            ("usdt" | "U", Some((path, name))) => Ok(Self::Usdt { path, name: format!("*:{name}") }),
            ("kprobe" | "k", None) if !rest.is_empty() => Ok(Self::Kernel { name: rest.into() }),
            ("tracepoint" | "t", Some((group, name))) => Ok(Self::Tracepoint { name: format!("{group}/{name}") }),
            ("uretprobe" | "kretprobe", _) => {
                Err(format!("write {}probe:{rest}, which takes the return too", &kind[..1]))
            }
            _ => Err(format!(
                "{:?} is no probe: write uprobe:PATH:FUNCTION, usdt:PATH:PROVIDER:NAME, kprobe:FUNCTION or \
                 tracepoint:GROUP:NAME",
                hiprofiler_text::truncated(text, 200)
            )),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Function { path, name } => write!(f, "uprobe:{path}:{name}"),
            Self::Usdt { path, name } => write!(f, "usdt:{path}:{name}"),
            Self::Kernel { name } => write!(f, "kprobe:{name}"),
            Self::Tracepoint { name } => write!(f, "tracepoint:{}", name.replacen('/', ":", 1)),
        }
    }
}

impl Spec {
    /// Whether, as an entry of a grant, it stands for all that `other` does. Here a path may have `*` too.
    pub fn covers(&self, other: &Self) -> bool {
        use hiprofiler_text::matches;
        match (self, other) {
            (Self::Function { path, name }, Self::Function { path: other_path, name: other })
            | (Self::Usdt { path, name }, Self::Usdt { path: other_path, name: other }) => {
                matches(path, other_path) && matches(name, other)
            }
            (Self::Kernel { name }, Self::Kernel { name: other }) => matches(name, other),
            _ => false,
        }
    }
}

impl serde::Serialize for Spec {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'a> serde::Deserialize<'a> for Spec {
    fn deserialize<D: serde::Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

#[test]
fn a_name_keeps_its_colons_and_a_grant_covers_only_its_own_kind() {
    let spec = |text: &str| text.parse::<Spec>().unwrap();
    assert_eq!(spec("u:/a b:\"shape::area\""), Spec::Function { path: "/a b".into(), name: "shape::area".into() });
    assert_eq!(spec("usdt:/a:start").to_string(), "usdt:/a:*:start");
    assert!(spec("uprobe:/usr/*:keys*").covers(&spec("uprobe:/usr/bin/redis:keysCommand")));
    for other in ["uprobe:/opt/redis:keysCommand", "uprobe:/usr/bin/redis:*", "usdt:/usr/a:keys:x", "kprobe:keys"] {
        assert!(!spec("uprobe:/usr/*:keys*").covers(&spec(other)), "{other}");
    }
    assert!(["", "uprobe:/a", "kprobe:", "handle", "tracepoint:a"].iter().all(|text| text.parse::<Spec>().is_err()));
}
