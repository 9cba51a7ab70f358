#![no_main]

hiprofiler_fuzz::fuzz!(text_trace);
