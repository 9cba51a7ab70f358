#![no_main]

hiprofiler_fuzz::fuzz!(heap_ring);
