//! End-to-end tests. They drive the real programs, against the real kernel, with real components.

mod support;

mod authoring;
mod callers;
mod command;
mod flight_recorder;
mod ftrace;
mod doctor;
mod file_grants;
mod ftrace;
mod kernel_log;
mod markers;
mod misbehaving;
mod other_clients;
mod plugin_install;
mod record;
mod remote;
mod robustness;
mod upstream_api;
mod memory;
mod odd_processes;
mod system_plugins;
