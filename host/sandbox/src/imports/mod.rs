//! What a plugin imports. Each function that returns something is generated from the WIT, and asks the daemon: the
//! worker decides nothing, and the daemon checks each limit again.

mod notices;

use std::any::TypeId;
use std::cell::RefCell;

use hiprofiler_channel::flat::{self, Flat};
use hiprofiler_seam::{Channel, ChannelError, FromWorker, Load, MAX_REQUEST_BYTES, Request, Violation};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use wasmtime::component::Resource;
use wasmtime::{Result, ensure, format_err};

use crate::limiter::Limiter;
pub use generated::{link, unwinding};

#[allow(unused, non_camel_case_types, irrefutable_let_patterns, clippy::all, reason = "generated")]
mod generated {
    use super::{State, notices, unpack};

    hiprofiler_contract::worker_imports!();
}

/// The data of a plugin's store.
pub struct State {
    /// In a cell, so that it can be used while the store lends out the plugin's memory.
    pub channel: RefCell<Channel>,
    pub limits: Load,
    pub limiter: Limiter,
    /// The last error logged in this call.
    pub last_error: Option<String>,
    open_handles: u32,
}

/// The case of an enum, by its name.
struct Case<T>(&'static str, T);

impl<T: Serialize> Serialize for Case<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_newtype_variant("Request", 0, self.0, &self.1)
    }
}

impl State {
    pub fn new(channel: Channel) -> Self {
        let (limits, limiter) = Default::default();
        Self { channel: channel.into(), limits, limiter, last_error: None, open_handles: 0 }
    }

    /// The daemon's next message, and its bulk.
    pub fn receive<M: DeserializeOwned>(&self) -> Result<(M, Vec<u8>), ChannelError> {
        let (mut channel, mut bulk) = (self.channel.borrow_mut(), Vec::new());
        let (message, size) = channel.receive(usize::MAX)?;
        channel.read(size, &mut bulk)?;
        Ok((message, bulk))
    }

    /// Calls a function in the daemon. An error traps the plugin.
    fn ask<T: DeserializeOwned>(
        &self,
        interface: &'static str,
        function: &'static str,
        arguments: impl Serialize,
    ) -> Result<(T, Vec<u8>)> {
        self.request(Case(interface, Case(function, arguments)))
    }

    fn request<T: DeserializeOwned>(&self, request: impl Serialize) -> Result<(T, Vec<u8>)> {
        let message = hiprofiler_channel::encode(&FromWorker::Request(request));
        let size = message.len();
        ensure!(size <= MAX_REQUEST_BYTES, "it made a request of {size} bytes, over the limit of {MAX_REQUEST_BYTES}");
        self.channel.borrow_mut().send_encoded(&message, &[])?;
        let (answer, bulk): (Result<T, Violation>, _) = self.receive()?;
        Ok((answer.map_err(|Violation(rule)| format_err!("{rule}"))?, bulk))
    }

    /// A resource that stands for one of the daemon's handles.
    fn resource<T: 'static>(&mut self, handle: u32) -> Resource<T> {
        self.open_handles += 1;
        Resource::new_own(handle)
    }

    fn check_handles(&self) -> Result<()> {
        let limit = self.limits.handles;
        ensure!(self.open_handles <= limit, "it opened more than its limit of {limit} handles");
        Ok(())
    }

    /// The `drop` of a resource.
    fn release<T: 'static>(&mut self, handle: u32) -> Result<()> {
        self.open_handles -= 1;
        // An output's handle is only the number of its stream.
        if TypeId::of::<T>() != TypeId::of::<generated::outputs::Output>() {
            self.request::<()>(Request::Close(handle))?;
        }
        Ok(())
    }
}

fn unpack<T: Flat>(bulk: &[u8]) -> Result<Vec<T>> {
    flat::unpack(bulk).ok_or_else(|| format_err!("a list in the daemon's reply is damaged"))
}
