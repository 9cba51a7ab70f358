//! A trace, laid out for the page.

use hiprofiler_model::Trace;

pub struct Timeline {
    pub name: String,
    pub trace: Trace,
}

impl Timeline {
    pub fn new(name: String, trace: Trace) -> Self {
        Self { name, trace }
    }
}
