//! Has the source of dat-registry use the types and constants of DAT 1.2.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=dat_1");
}
