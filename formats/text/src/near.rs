//! What to say when a name that a user typed matches nothing.

use std::collections::BTreeSet;

use crate::{for_terminal, truncated};

const MOST_SUGGESTED: usize = 5;
/// A comparison takes time in proportion to the product of the two lengths.
const COMPARED_BYTES: usize = 100;
const LEAST_LIKENESS: f64 = 0.6;

/// Says that no `what` is called `wanted`, and names the nearest of `names`, or else the first few. They may repeat.
///
/// ```
/// use hiprofiler_text::none_called;
///
/// let names = ["render", "worker-1", "worker-2", "render"];
/// assert_eq!(none_called("thread", "rendr", names), "no thread is called `rendr`; did you mean `render`?");
/// assert_eq!(none_called("thread", "Work", names), "no thread is called `Work`; did you mean `worker-1` or `worker-2`?");
/// assert_eq!(none_called("thread", "gc", names), "no thread is called `gc`; there are `render`, `worker-1`, `worker-2`");
/// ```
pub fn none_called(what: &str, wanted: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("no {what} is called {}; {}", quoted(wanted), suggestion(wanted, names))
}

/// The second half of [`none_called`].
pub fn suggestion(wanted: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut seen = BTreeSet::new();
    let names = names.into_iter().filter(|name| !name.as_ref().is_empty() && seen.insert(name.as_ref().to_owned()));
    let mut ranked: Vec<_> = names.map(|name| (likeness(wanted, name.as_ref()), name)).collect();
    let is_near = ranked.iter().any(|(likeness, _)| *likeness >= LEAST_LIKENESS);
    if is_near {
        ranked.retain(|(likeness, _)| *likeness >= LEAST_LIKENESS);
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    }
    let shown: Vec<_> = ranked.iter().take(MOST_SUGGESTED).map(|(_, name)| quoted(name.as_ref())).collect();
    match ranked.len() {
        _ if is_near => format!("did you mean {}?", shown.join(" or ")),
        0 => "there are none".into(),
        1 => format!("there is only {}", shown[0]),
        2..=MOST_SUGGESTED => format!("there are {}", shown.join(", ")),
        count => format!("there are {} and {} more", shown.join(", "), count - MOST_SUGGESTED),
    }
}

/// From 0 to 1. A part of a name is near it, as a function is to its name with a namespace and parameters.
fn likeness(wanted: &str, name: &str) -> f64 {
    let [wanted, name] = [wanted, name].map(str::to_lowercase);
    let [short_wanted, short_name] = [&wanted, &name].map(|text| truncated(text, COMPARED_BYTES));
    let by_edits = strsim::normalized_damerau_levenshtein(short_wanted, short_name);
    let is_part = wanted.len() > 2 && name.len() > 2 && (name.contains(&wanted) || wanted.starts_with(&name));
    if is_part { LEAST_LIKENESS + (1.0 - LEAST_LIKENESS) * by_edits } else { by_edits }
}

fn quoted(name: &str) -> String {
    let kept = truncated(name, 2 * COMPARED_BYTES);
    format!("`{}{}`", for_terminal(kept), if kept.len() < name.len() { "..." } else { "" })
}
