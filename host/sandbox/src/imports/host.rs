//! `hiprofiler:plugin/host`.

use hiprofiler_seam::from_worker::Message;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::{GetContext, Now, Request};
use hiprofiler_seam::{Log, Loss, MAX_TEXT_BYTES};
use hiprofiler_text::truncated;
use wasmtime::Result;

use super::core_bindings::hiprofiler::plugin::host::{Clocks, Context, Host, Level};
use super::{State, unexpected_reply};

impl Host for State {
    fn log(&mut self, level: Level, text: String) -> Result<()> {
        let text = shortened(&text);
        if level == Level::Error {
            self.last_error = Some(text.clone());
        }
        // The receipt's levels count from one.
        Ok(self.queue(Message::Log(Log { level: level as i32 + 1, text }), &[])?)
    }

    fn count_loss(&mut self, cause: String, unit: String, count: u64) -> Result<()> {
        Ok(self.queue(Message::Loss(Loss { cause: shortened(&cause), unit: shortened(&unit), count }), &[])?)
    }

    fn now(&mut self) -> Result<Clocks> {
        let Ok((Some(Reply::Clocks(clocks)), _)) = self.request(Request::Now(Now {}))? else {
            return unexpected_reply();
        };
        Ok(clocks.into())
    }

    fn get_context(&mut self) -> Result<Context> {
        let Ok((Some(Reply::Context(context)), _)) = self.request(Request::GetContext(GetContext {}))? else {
            return unexpected_reply();
        };
        Ok(Context {
            kernel_release: context.kernel_release,
            architecture: context.architecture,
            page_size: context.page_size,
            ticks_per_second: context.ticks_per_second,
            clock_resolutions: context.clock_resolutions.unwrap_or_default().into(),
            sample_interval_ms: context.sample_interval_ms,
        })
    }
}

fn shortened(text: &str) -> String {
    truncated(text, MAX_TEXT_BYTES).to_owned()
}

impl From<hiprofiler_seam::Clocks> for Clocks {
    fn from(clocks: hiprofiler_seam::Clocks) -> Self {
        let hiprofiler_seam::Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw } = clocks;
        Self { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw }
    }
}
