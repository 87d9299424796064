//! Compiles the one function that stable Rust cannot define.

fn main() {
    println!("cargo::rerun-if-changed=src/extension.c");
    cc::Build::new().file("src/extension.c").compile("extension");
}
