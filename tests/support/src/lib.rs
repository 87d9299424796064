//! What a DAT consumer needs, in few words. Everything goes through libdat2.
//!
//! ```text
//! let (client, server) = pair();
//! server.ep.recv(server.buffer.at(0..64), 1).ok();
//! client.ep.send(client.buffer.at(0..5), 2).ok();
//! client.requests.completes(2, 5);
//! server.receives.completes(1, 5);
//! fails!(DAT_INVALID_STATE, dat_ep_reset(*client.ep));
//! ```
//!
//! Handles are `Copy` and outlive their objects, so that tests can misuse them. Objects end with
//! their [`Ia`]. A helper that returns no [`Status`] panics on failure, at its caller's line.

mod adapter;
mod address;
pub mod call;
mod datagram;
mod direct;
mod endpoint;
mod events;
mod fabric;
mod freshness;
mod leaving;
mod libdat;
mod memory;
mod process;
pub mod runner;
mod survey;
mod threads;

pub use std::ptr::{null, null_mut};

pub use adapter::{Ia, text};
pub use address::*;
pub use call::Status;
pub use dat_abi::*;
pub use datagram::*;
// These take the place of the declarations that the stock libdat2 does not define.
pub use direct::{
    dat_cno_fd_create, dat_cno_trigger, dat_csp_create, dat_csp_free, dat_csp_query,
    dat_ep_common_connect, dat_ep_post_rdma_read_to_rmr, dat_ep_post_send_with_invalidate,
    dat_ia_ha_related, dat_rmr_create_for_ep,
};
pub use endpoint::*;
pub use events::*;
pub use fabric::*;
pub use freshness::require_fresh_library;
pub use leaving::*;
pub use libdat::*;
pub use memory::*;
pub use process::*;
pub use survey::*;
pub use threads::*;

/// Declares handle types that cross threads. `*handle` is the raw one.
macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub DAT_HANDLE);

        // SAFETY: only the provider looks behind a handle.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}

        impl std::ops::Deref for $name {
            type Target = DAT_HANDLE;

            fn deref(&self) -> &DAT_HANDLE {
                &self.0
            }
        }
    )*};
}

handles!(
    /// Any object that has no helpers of its own.
    Handle, Cno, Cr, Ep, Evd
);
