//! Compiles the helpers that leave a call by unwinding or by a jump, which Rust cannot do.

fn main() {
    println!("cargo::rerun-if-changed=src/leaving.c");
    cc::Build::new().file("src/leaving.c").compile("leaving");
}
