//! The HTML around the data.

use std::io::{self, BufWriter, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use sha2::{Digest, Sha256};

const SCRIPT: &str = include_str!("../../../page/dist/report.js");
const STYLE: &str = include_str!("../../../page/dist/report.css");

/// The data is gzipped JSON in base64, so no text of a trace ever meets the HTML parser. The policy lets the page run
/// its own script and style, and load or send nothing.
pub fn write(data: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let [script, style] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>hiprofiler report</title>
<style>{STYLE}</style>
</head>
<body>
<noscript>This report needs JavaScript. It uses no network.</noscript>
<script>{SCRIPT}</script>
<script id="data" type="application/gzip">"#
    )?;
    let mut json = BufWriter::new(GzEncoder::new(EncoderWriter::new(out, &BASE64_STANDARD), Compression::new(4)));
    serde_json::to_writer(&mut json, data)?;
    let out = json.into_inner()?.finish()?.finish()?;
    writeln!(out, "</script>\n</body>\n</html>")
}

#[test]
fn the_bundle_has_nothing_that_would_end_its_element_or_change_its_hash() {
    for text in [SCRIPT, STYLE].map(str::to_lowercase) {
        for danger in ["</script", "</style", "<!--", "\r", "\0"] {
            assert!(!text.contains(danger), "{danger:?}");
        }
    }
}
