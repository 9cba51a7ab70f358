//! A plugin for tests, which asks for every file and reads those in its config.

use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files};

hiprofiler_sdk::include_messages!();

impl Plugin for messages::Paths {
    type Config = Self;
    type Report = messages::Answers;

    fn start(config: Self) -> Result<Self> {
        Ok(config)
    }

    fn report(&mut self, _why: Wake) -> Result<Option<Self::Report>> {
        let answer = |path: &String| files::read_text(path).unwrap_or_else(|error| format!("{:?}", error.kind));
        Ok(Some(messages::Answers { answers: self.paths.iter().map(answer).collect() }))
    }
}

export_plugin!(messages::Paths);
