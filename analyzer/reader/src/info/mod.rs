//! `hiprofiler info`.

mod survey;
mod text;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use self::survey::Survey;
use crate::json;
use crate::source;

/// Says what a trace holds, what was lost and whether it is whole, as text or as one JSON object.
pub fn info(path: &Path, json: bool, out: &mut dyn Write, warn: &mut dyn FnMut(&str)) -> Result<()> {
    let mut survey = Survey::default();
    source::read(path, &mut survey, &|_| {})?;
    survey.damage.iter().for_each(|damage| warn(damage));
    if json {
        json::write(&survey.to_json(), out)?;
        writeln!(out)?;
    } else {
        text::write(&survey, out)?;
    }
    Ok(out.flush()?)
}
