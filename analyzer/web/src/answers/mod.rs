//! The answers to the page's questions about a trace, one module for each kind of question.

pub mod capture;
pub mod details;
pub mod frames;
pub mod locate;
pub mod outline;
pub mod range;
pub mod search;
pub mod sql;
pub mod stacks;
mod waker;
pub mod window;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// For a question that has no parameters.
#[derive(Deserialize)]
pub struct Nothing {}

/// Reads `1,2,3` as a sorted list.
fn numbers<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<i64>, D::Error> {
    let text = String::deserialize(from)?;
    let parsed = text.split_terminator(',').map(|number| number.parse().map_err(D::Error::custom));
    let mut numbers = parsed.collect::<Result<Vec<i64>, _>>()?;
    numbers.sort_unstable();
    Ok(numbers)
}

/// Whether something of this process, or of none, passes the page's filter of processes.
fn passes(only: &[i64], pid: Option<i64>) -> bool {
    only.is_empty() || pid.is_none_or(|pid| only.binary_search(&pid).is_ok())
}
