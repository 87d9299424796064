//! Link options of the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdaplrs.so.2");
    // libdat2 unloads a provider at the last close, while stale handles still point at our tables
    // and consumer threads may still owe us thread-local destructors.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
