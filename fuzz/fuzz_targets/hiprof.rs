#![no_main]

hiprofiler_fuzz::fuzz!(hiprof);
