//! Generates the bindings from the installed `<dat2/udat.h>`.

use std::{env, path::PathBuf};

fn main() {
    println!("cargo::rerun-if-changed=wrapper.h");
    println!("cargo::rustc-link-lib=dat2");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindgen::Builder::default()
        .header("wrapper.h")
        .allowlist_file(".*/dat2/.*")
        .blocklist_type("sockaddr(_in6)?")
        .clang_macro_fallback()
        .clang_macro_fallback_build_dir(&out)
        .prepend_enum_name(false)
        .generate_comments(false)
        .derive_default(true)
        .generate()
        .expect("cannot read <dat2/udat.h>: install libdapl-dev (dapl-devel) and libclang")
        .write_to_file(out.join("bindings.rs"))
        .expect("cannot write the bindings");
}
