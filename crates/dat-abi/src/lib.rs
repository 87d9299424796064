//! The C ABI of DAT 2.0: its types, constants and provider table. [`v1`] has those of DAT 1.2.
//! This crate links nothing.
//!
//! The headers in include/dat2 are made from these modules by `make header`. C's enums are plain
//! integers here, since C may pass any value.
#![allow(non_camel_case_types, non_snake_case)]

mod basic;
mod calls;
mod connection;
mod counters;
mod ep;
mod evd;
mod event;
mod ia;
mod ib;
mod macros;
mod memory;
pub mod names;
pub mod prototypes;
mod provider;
mod registry;
mod returns;
pub mod v1;

pub use basic::*;
pub use connection::*;
pub use counters::*;
pub use ep::*;
pub use evd::*;
pub use event::*;
pub use ia::*;
pub use ib::*;
pub use macros::*;
pub use memory::*;
pub use provider::*;
pub use registry::*;
pub use returns::*;

macro_rules! zero_by_default {
    ($($type:path)*) => {$(
        impl Default for $type {
            fn default() -> Self {
                // SAFETY: it holds only numbers, raw pointers and optional function pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

zero_by_default! {
    DAT_CNO_PARAM DAT_COMM DAT_CONTEXT DAT_CR_PARAM DAT_CSP_PARAM DAT_EP_ATTR DAT_EP_PARAM DAT_EVD_PARAM
    DAT_EVENT DAT_IA_ATTR DAT_LMR_PARAM DAT_LMR_TRIPLET DAT_OS_WAIT_PROXY_AGENT DAT_PROVIDER
    DAT_PROVIDER_ATTR DAT_PROVIDER_INFO DAT_PSP_PARAM DAT_PZ_PARAM DAT_REGION_DESCRIPTION DAT_RMR_PARAM
    DAT_RMR_TRIPLET DAT_RSP_PARAM DAT_SRQ_ATTR DAT_SRQ_PARAM
    v1::DAT_EP_ATTR v1::DAT_EP_PARAM v1::DAT_EVENT v1::DAT_IA_ATTR v1::DAT_LMR_PARAM v1::DAT_PROVIDER_ATTR
    v1::DAT_RMR_PARAM
}
