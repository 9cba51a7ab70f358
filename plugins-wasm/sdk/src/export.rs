//! Joins a [`Plugin`] to the component's exports.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Weak;

use prost::Message;

use crate::bindings::exports::hiprofiler::plugin::callbacks::Guest;
use crate::{Plugin, Wake};

/// Makes a [`Plugin`] the one that this crate exports.
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty) => {
        const _: () = {
            type Exported = $crate::export::Callbacks<$plugin>;
            // A native linker rejects the exports' names, and native tests do not need them.
            #[cfg(target_arch = "wasm32")]
    $crate::bindings::export!(Exported with_types_in $crate::bindings);
            let _ = <Exported as $crate::bindings::exports::hiprofiler::plugin::callbacks::Guest>::stop;
        };
    };
}

thread_local! {
    // A static cannot be generic, so the plugin's type is erased.
    static RUNNING: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
    static BUFFERED: RefCell<Vec<Weak<dyn Buffered>>> = const { RefCell::new(Vec::new()) };
}

/// A writer that must hear of the end of each callback and each segment.
pub(crate) trait Buffered {
    fn flush(&self);
    fn begin_segment(&self);
}

pub(crate) fn register(writer: Weak<dyn Buffered>) {
    BUFFERED.with_borrow_mut(|writers| writers.push(writer));
}

fn for_each_writer(call: impl Fn(&dyn Buffered)) {
    BUFFERED.with_borrow_mut(|writers| writers.retain(|writer| writer.upgrade().map(|it| call(&*it)).is_some()));
}

/// A panic is a bare `unreachable` in wasm. The host adds the last error logged to the trap that follows.
pub(crate) fn log_panics() {
    std::panic::set_hook(Box::new(|panic| crate::error!("{}", panic.to_string().replacen(":\n", ": ", 1))));
}

const NOT_STARTED: &str = "the plugin was called before it had started";

pub struct Callbacks<P>(PhantomData<P>);

impl<P: Plugin> Callbacks<P> {
    fn with<T>(callback: impl FnOnce(&mut P) -> crate::Result<T>) -> Result<T, String> {
        RUNNING.with_borrow_mut(|running| {
            let plugin = running.as_mut().and_then(|plugin| plugin.downcast_mut()).ok_or(NOT_STARTED)?;
            let outcome = callback(plugin);
            for_each_writer(|writer| writer.flush());
            outcome.map_err(|error| error.0)
        })
    }
}

impl<P: Plugin> Guest for Callbacks<P> {
    fn start(config: Vec<u8>) -> Result<(), String> {
        log_panics();
        let config = P::Config::decode(config.as_slice())
            .map_err(|error| format!("the config does not fit the plugin's schema: {error}"))?;
        RUNNING.set(Some(Box::new(P::start(config).map_err(|error| error.0)?)));
        Ok(())
    }

    fn report(why: Wake) -> Result<Vec<u8>, String> {
        Ok(Self::with(|plugin| plugin.report(why))?.map(|report| report.encode_to_vec()).unwrap_or_default())
    }

    fn checkpoint() -> Result<(), String> {
        Self::with(P::checkpoint).inspect(|()| for_each_writer(|writer| writer.begin_segment()))
    }

    fn stop() -> Result<(), String> {
        let plugin = RUNNING.take().and_then(|plugin| plugin.downcast::<P>().ok()).ok_or(NOT_STARTED)?;
        plugin.stop().map_err(|error| error.0)
    }
}
