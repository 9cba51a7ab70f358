#![no_main]

hiprofiler_fuzz::fuzz!(marker_text);
