//! Compiles the C library, so that the protocol has one writer.

fn main() {
    println!("cargo::rerun-if-changed=c");
    cc::Build::new().file("c/hitrace_meter.c").opt_level(2).compile("hitrace_meter");
}
