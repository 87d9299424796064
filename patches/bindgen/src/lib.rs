//! rdma-sys asks for bindgen 0.59, which fails with libclang 16 and later. The workspace's
//! `[patch.crates-io]` puts this crate in its place.

pub use current::*;
