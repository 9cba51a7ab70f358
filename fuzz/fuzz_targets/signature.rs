#![no_main]

hiprofiler_fuzz::fuzz!(signature);
