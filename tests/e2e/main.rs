//! End-to-end tests. They drive the real programs, against the real kernel, with real components.

mod support;

mod analyzer;
mod authoring;
mod callers;
mod command;
mod control;
mod doctor;
mod earlier_releases;
mod endings;
mod file_grants;
mod flight_recorder;
mod ftrace;
mod full_disk;
mod heap;
mod hiprof;
mod html;
mod kernel_log;
mod limits;
mod manual;
mod markers;
mod memory;
mod misbehaving;
mod odd_processes;
mod other_clients;
mod packaging;
mod page;
mod plugin_install;
mod presets;
mod profiles;
mod record;
mod remote;
mod robustness;
mod sampling;
mod system_plugins;
mod upstream_api;
