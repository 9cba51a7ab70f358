//! What each kind of destination is sent, and how.

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::Result;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use hiprofiler_export::labelled::Labelled;
use hiprofiler_export::{otlp, parquet, pyroscope};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_bytes::ByteBuf;

use super::spool::{self, Parcel};
use crate::config::{Config, Endpoint};
use crate::network::{Access, Dialect, Network, Question, Verdict};

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, PartialEq)]
pub enum Route {
    Otlp(Endpoint),
    Pyroscope(Endpoint),
    Parquet(PathBuf),
}

impl Route {
    pub fn all(config: &Config) -> Vec<Self> {
        let parquet = config.parquet.as_ref().map(|it| Self::Parquet(it.folder.0.clone()));
        let all = [config.otlp.clone().map(Self::Otlp), config.pyroscope.clone().map(Self::Pyroscope), parquet];
        all.into_iter().flatten().collect()
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Otlp(_) => "otlp",
            Self::Pyroscope(_) => "pyroscope",
            Self::Parquet(_) => "parquet",
        }
    }

    pub fn address(&self) -> String {
        match self {
            Self::Otlp(to) | Self::Pyroscope(to) => to.url.as_ref().map(|url| url.0.to_string()).unwrap_or_default(),
            Self::Parquet(folder) => folder.display().to_string(),
        }
    }

    /// Fails for what could never work. A server that is down is not that.
    pub async fn check(&self, network: &Network) -> Result<()> {
        if let Self::Parquet(folder) = self {
            std::fs::create_dir_all(folder)?;
            return Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?);
        }
        network.ask(Question::Check(self.access("")?.0.tls)).await
    }

    pub fn pack(&self, period: &Labelled<'_>, host: &str) -> Result<Parcel> {
        let gzipped = |(query, body): (String, Vec<u8>)| {
            let mut packed = GzEncoder::new(Vec::new(), Compression::default());
            packed.write_all(&body)?;
            Ok((query, packed.finish()?.into()))
        };
        match self {
            Self::Otlp(_) => otlp::requests(period).into_iter().map(|body| gzipped((String::new(), body))).collect(),
            Self::Pyroscope(_) => pyroscope::requests(period).into_iter().map(gzipped).collect(),
            Self::Parquet(_) if period.profiles.is_empty() => Ok(Vec::new()),
            Self::Parquet(_) => {
                let start = jiff::Timestamp::from_nanosecond(period.recording.start_ns.unwrap_or(0).into())?;
                let (host, pid) = (utf8_percent_encode(host, ESCAPED_IN_PATHS), std::process::id());
                let (hour, name) = (start.strftime("date=%Y-%m-%d/hour=%H"), start.strftime("%H%M%S%.3f"));
                Ok(vec![(format!("{hour}/host={host}/{name}-{pid}.parquet"), parquet(period)?.into())])
            }
        }
    }

    /// An error means that it is to be tried again.
    pub async fn send(&self, network: &Network, (suffix, mut body): (String, ByteBuf)) -> Result<Verdict> {
        let is_gzipped = match self {
            Self::Otlp(to) | Self::Pyroscope(to) => to.takes_gzip(),
            Self::Parquet(folder) => {
                let path = folder.join(suffix);
                let write = move || {
                    path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| spool::replace(&path, &body))
                };
                // The folder may be on a server that hangs.
                tokio::task::spawn_blocking(write).await??;
                return Ok(Verdict::Taken { rejected: 0, remark: String::new() });
            }
        };
        if !is_gzipped {
            let packed = std::mem::take(&mut body);
            if GzDecoder::new(&packed[..]).read_to_end(&mut body).is_err() {
                return Ok(Verdict::Refused("the spool's copy is damaged".into()));
            }
        }
        let (to, dialect) = self.access(&suffix)?;
        network.ask(Question::Post { to, dialect, is_gzipped, body }).await
    }

    fn access(&self, query: &str) -> Result<(Access, Dialect)> {
        let (to, url, dialect) = match self {
            Self::Otlp(to) if to.is_grpc() => (to, to.url()?.0.join(GRPC_METHOD)?.into(), Dialect::Grpc),
            Self::Otlp(to) if to.is_exact => (to, self.address(), Dialect::Http),
            Self::Otlp(to) => (to, to.url()?.ending_in("/v1development/profiles"), Dialect::Http),
            Self::Pyroscope(to) => (to, format!("{}?{query}", to.url()?.ending_in("/ingest")), Dialect::Pyroscope),
            Self::Parquet(_) => anyhow::bail!("a folder has no URL"),
        };
        Ok((to.access(url, dialect == Dialect::Grpc)?, dialect))
    }
}
