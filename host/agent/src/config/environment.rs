//! OpenTelemetry's variables, and what Kubernetes gives a pod.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hiprofiler_export::labelled::label;

use super::values::{File, Label, Text, Url};
use super::{Config, Endpoint, Kubernetes};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The name and the value of an exporter's variable. That for profiles comes before the general one.
fn of_exporter(suffix: &str) -> Option<(String, String)> {
    let names = ["PROFILES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{suffix}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

fn fill<T>(setting: &mut Option<T>, suffix: &str, parse: impl FnOnce(String) -> Result<T>) -> Result<()> {
    if let Some((name, value)) = of_exporter(suffix).filter(|_| setting.is_none()) {
        *setting = Some(parse(value).context(name)?);
    }
    Ok(())
}

fn pairs(list: &str) -> Result<Vec<(String, String)>> {
    let pair = |text: &str| {
        let (name, value) = text.split_once('=').context("write NAME=VALUE,NAME=VALUE")?;
        let [name, value] = [name, value].map(|it| percent_encoding::percent_decode_str(it.trim()).decode_utf8());
        Ok((name?.into(), value?.into()))
    };
    list.split(',').filter(|text| !text.trim().is_empty()).map(pair).collect()
}

pub fn apply(config: &mut Config) -> Result<()> {
    const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";
    let service = variable("OTEL_SERVICE_NAME").map(|name| (label::SERVICE.to_owned(), name));
    let attributes = pairs(&variable(ATTRIBUTES).unwrap_or_default()).context(ATTRIBUTES)?;
    for (name, value) in service.into_iter().chain(attributes).filter(|(_, value)| !value.is_empty()) {
        let value = Text::try_from(value).context(ATTRIBUTES)?;
        config.labels.entry(Label::try_from(name).context(ATTRIBUTES)?).or_insert(value);
    }
    // The variable may be there for other programs, so it adds no destination to one that was named.
    let is_named = config.pyroscope.is_some() || config.parquet.is_some() || config.metrics.is_some();
    if of_exporter("ENDPOINT").is_some() && !is_named && config.recorder.is_none() {
        config.otlp.get_or_insert_default();
    }
    let Some(otlp) = &mut config.otlp else { return Ok(()) };
    otlp.is_exact = otlp.url.is_none() && of_exporter("ENDPOINT").is_some_and(|(name, _)| name.contains("PROFILES"));
    fill(&mut otlp.url, "ENDPOINT", |url| {
        let is_insecure = of_exporter("INSECURE").is_some_and(|(_, it)| it.eq_ignore_ascii_case("true"));
        let scheme = if is_insecure { "http" } else { "https" };
        Url::try_from(if url.contains("://") { url } else { format!("{scheme}://{url}") })
    })?;
    fill(&mut otlp.protocol, "PROTOCOL", |name| name.parse())?;
    fill(&mut otlp.timeout_ms, "TIMEOUT", |ms| ms.parse::<i64>()?.try_into())?;
    fill(&mut otlp.gzip, "COMPRESSION", |name| match &*name {
        "gzip" | "none" => Ok(name == "gzip"),
        _ => bail!("write gzip or none"),
    })?;
    let file = |path: String| File::try_from(PathBuf::from(path));
    fill(&mut otlp.ca_file, "CERTIFICATE", file)?;
    fill(&mut otlp.certificate_file, "CLIENT_CERTIFICATE", file)?;
    fill(&mut otlp.key_file, "CLIENT_KEY", file)?;
    if let Some((variable, list)) = of_exporter("HEADERS") {
        for (name, value) in pairs(&list).context(variable)? {
            if !otlp.headers.keys().any(|own| own.eq_ignore_ascii_case(&name)) {
                otlp.headers.insert(name, value);
            }
        }
    }
    Ok(())
}

impl Kubernetes {
    /// This node's name, and the API server.
    pub fn api(&self) -> Result<(String, Endpoint)> {
        let node = self.node.clone().map(|it| it.0).or(variable("NODE_NAME"));
        let node = node.context("say which node this is, with `node` or the variable NODE_NAME")?;
        let Self { url, token_file, ca_file, .. } = self.clone();
        if url.is_some() {
            return Ok((node, Endpoint { url, token_file, ca_file, ..Endpoint::default() }));
        }
        let address = variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT"));
        let (host, port) = address.context("this is no pod, so give the API server's url")?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let of_account = |name| Some(File(Path::new(SERVICE_ACCOUNT).join(name)));
        let (token_file, ca_file) = (token_file.or(of_account("token")), ca_file.or(of_account("ca.crt")));
        let url = Some(Url::try_from(format!("https://{host}:{port}"))?);
        Ok((node, Endpoint { url, token_file, ca_file, ..Endpoint::default() }))
    }
}
