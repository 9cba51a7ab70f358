//! Values that are right once they exist.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use hiprofiler_client::installation::read_some;
use hiprofiler_client::request::presets::Subject;
use hiprofiler_client::request::sources::Sources;
use serde::Deserialize;

const MOST_SECRET_BYTES: u64 = 1 << 20;
/// Pyroscope refuses a profile with a longer label.
const MOST_TEXT_BYTES: usize = 1024;

thread_local! {
    /// The folder of the file that is being read, which serde has no way to pass down.
    static BASE: RefCell<PathBuf> = RefCell::default();
}

pub fn relative_to<T>(folder: &Path, read: impl FnOnce() -> T) -> T {
    BASE.set(folder.into());
    (read(), BASE.take()).0
}

pub fn read_at_most(path: &Path, most: u64) -> Result<Vec<u8>> {
    // In one message, since serde shows only an error's first.
    let bytes = read_some(path, most).map_err(|error| anyhow!("{error:#}"))?;
    ensure!(bytes.len() as u64 <= most, "{} is over the limit of {}", path.display(), hiprofiler_text::size(most));
    Ok(bytes)
}

/// Declares a value that is made from another by a check.
macro_rules! checked {
    ($(#[$attribute:meta])* $name:ident($inner:ty) from $source:literal: |$value:ident: $raw:ty| $check:expr) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, PartialEq, Deserialize)]
        #[serde(try_from = $source)]
        pub struct $name(pub $inner);

        impl TryFrom<$raw> for $name {
            type Error = Error;

            fn try_from($value: $raw) -> Result<Self> {
                Ok(Self($check))
            }
        }
    };
}

checked!(
    /// In milliseconds.
    Period(u32) from "f64": |seconds: f64| {
        ensure!((1.0..=3600.0).contains(&seconds), "a period must be from 1 to 3600 seconds");
        (seconds * 1000.0).round() as u32
    }
);

checked!(Percent(f64) from "f64": |percent: f64| {
    ensure!(percent > 0.0 && percent <= 100.0, "it must be above 0, and at most 100");
    percent
});

checked!(Text(String) from "String": |text: String| {
    ensure!((1..=MOST_TEXT_BYTES).contains(&text.len()), "it must have from 1 to {MOST_TEXT_BYTES} bytes");
    text
});

checked!(
    /// The name of one.
    #[derive(Eq, PartialOrd, Ord)]
    Label(String) from "String": |name: String| {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_.-/".contains(&it));
        let is_name = is_plain && name.starts_with(|it: char| it.is_ascii_alphabetic()) && name.len() <= 128;
        ensure!(is_name, "{name:?} is no name for a label: begin with a letter, and use up to 128 letters, digits and _ . - /");
        name
    }
);

checked!(Folder(PathBuf) from "PathBuf": |path: PathBuf| {
    ensure!(!path.as_os_str().is_empty(), "it must name a folder");
    ensure!(!path.starts_with("~"), "no shell expands ~ here: write the whole path");
    let path = std::path::absolute(BASE.with_borrow(|base| base.join(path)))?;
    let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(&path);
    ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
    path
});

checked!(
    /// It is read at each use, so that it can be replaced.
    File(PathBuf) from "PathBuf": |path: PathBuf| {
        let file = Self(BASE.with_borrow(|base| base.join(path)));
        file.text()?;
        file.0
    }
);

impl File {
    pub fn text(&self) -> Result<String> {
        Ok(hiprofiler_encoding::decode_text(&read_at_most(&self.0, MOST_SECRET_BYTES)?).trim().into())
    }
}

checked!(Url(reqwest::Url) from "String": |text: String| {
    let url = reqwest::Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("that is no URL: write http://HOST:PORT or https://HOST:PORT")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "a URL must hold no password: use username and password_file in the config"
    );
    ensure!(url.query().is_none() && url.fragment().is_none(), "the URL must end with its path");
    url
});

impl Url {
    /// With this at the end of its path, unless it is there.
    pub fn ending_in(&self, path: &str) -> String {
        let whole = self.0.as_str().trim_end_matches('/');
        format!("{}{path}", whole.strip_suffix(path).unwrap_or(whole))
    }
}

checked!(
    /// Those of `record` that say what to record.
    Flags(Vec<String>) from "Vec<String>": |flags: Vec<String>| {
        ensure!(!flags.is_empty(), "say what to record, as in [\"--sched\", \"--markers\"]");
        if let Err(error) = Sources::of_flags(&flags) {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            bail!("{cause}. These are the flags of `record` that say what to record. Whom is the agent's `target`");
        }
        flags
    }
);

checked!(
    /// Processes, by what they belong to.
    Chosen(String) from "String": |text: String| {
        let is_known = match text.split_once(':') {
            Some(("app", name)) => !name.is_empty(),
            Some(("workload", name)) => name.split_once('/').is_some_and(|(a, b)| !a.is_empty() && !b.is_empty()),
            _ => text.parse::<hiprofiler_manifest::Group>().is_ok(),
        };
        ensure!(is_known, "write unit:NAME, cgroup:PATH, container:ID, app:NAME or workload:NAMESPACE/NAME");
        text
    }
);

impl Chosen {
    /// `None` for a workload.
    pub fn subject(&self) -> Option<Subject> {
        let app = self.0.strip_prefix("app:").map(String::from);
        let group = app.is_none().then(|| self.0.clone());
        self.workload().is_none().then(|| Subject { app, group, ..Subject::default() })
    }

    /// Its namespace and its name.
    pub fn workload(&self) -> Option<(&str, &str)> {
        self.0.strip_prefix("workload:")?.split_once('/')
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Within<const LEAST: u32, const MOST: u32>(pub u32);

impl<const LEAST: u32, const MOST: u32> TryFrom<i64> for Within<LEAST, MOST> {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        let number = u32::try_from(number).ok().filter(|number| (LEAST..=MOST).contains(number));
        number.map(Self).with_context(|| format!("it must be from {LEAST} to {MOST}"))
    }
}
