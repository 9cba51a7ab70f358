#![no_main]

hiprofiler_fuzz::fuzz!(perf_data);
