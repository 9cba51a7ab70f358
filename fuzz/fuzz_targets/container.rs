#![no_main]

hiprofiler_fuzz::fuzz!(container);
