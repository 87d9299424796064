//! The entry points that are written in C, link options of the shared library, and the switch for the loom models.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/ffi/wait.c");
    cc::Build::new()
        .file("src/ffi/wait.c")
        .flags(["-fvisibility=hidden", "-fasynchronous-unwind-tables"])
        .compile("wait");
    // A feature, and not RUSTFLAGS, so that the models share the build of every dependency.
    if std::env::var_os("CARGO_FEATURE_LOOM").is_some() {
        println!("cargo::rustc-cfg=loom");
    }
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdaplrs.so.2");
    // libdat2 unloads a provider at the last close, while stale handles still point at our tables
    // and consumer threads may still owe us thread-local destructors.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
