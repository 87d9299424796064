//! libdat2, loaded on demand.
//!
//! Its constructor reads dat.conf, and one stray quote there makes it abort. A program linked
//! against it would die before `main`, with no chance to say why.

use std::{
    ffi::{c_char, c_void},
    sync::OnceLock,
};

use dat_sys::*;

use crate::{
    failure::{Failure, Result},
    sys::SharedLibrary,
};

/// Takes the function type out of the `Option` that the bindings put around it.
pub trait Nullable {
    type Function;
}

impl<F> Nullable for Option<F> {
    type Function = F;
}

macro_rules! functions {
    ($($name:ident: $signature:ty,)*) => {
        pub struct Functions {
            $(pub $name: <$signature as Nullable>::Function,)*
        }

        impl Functions {
            fn find(library: &SharedLibrary) -> std::result::Result<Self, String> {
                Ok(Self {$(
                    $name: {
                        let name = stringify!($name);
                        let symbol = library.symbol(name).ok_or(format!("it has no {name}"))?;
                        // SAFETY: the type is that of this function in the DAT 2.0 headers.
                        unsafe {
                            std::mem::transmute::<*mut c_void, <$signature as Nullable>::Function>(
                                symbol.as_ptr(),
                            )
                        }
                    },
                )*})
            }
        }
    };
}

type Open = unsafe extern "C" fn(
    *const c_char,
    DAT_COUNT,
    *mut DAT_EVD_HANDLE,
    *mut DAT_IA_HANDLE,
    DAT_UINT32,
    DAT_UINT32,
    DAT_BOOLEAN,
) -> DAT_RETURN;
type Describe =
    unsafe extern "C" fn(DAT_RETURN, *mut *const c_char, *mut *const c_char) -> DAT_RETURN;
type Translate = unsafe extern "C" fn(DAT_IA_HANDLE, *mut DAT_IA_HANDLE) -> DAT_RETURN;

functions! {
    dat_ia_openv: Option<Open>,
    dat_strerror: Option<Describe>,
    dats_get_ia_handle: Option<Translate>,
    dat_ia_query: DAT_IA_QUERY_FUNC,
    dat_ia_close: DAT_IA_CLOSE_FUNC,
    dat_pz_create: DAT_PZ_CREATE_FUNC,
    dat_pz_free: DAT_PZ_FREE_FUNC,
    dat_lmr_create: DAT_LMR_CREATE_FUNC,
    dat_lmr_free: DAT_LMR_FREE_FUNC,
    dat_cno_create: DAT_CNO_CREATE_FUNC,
    dat_cno_wait: DAT_CNO_WAIT_FUNC,
    dat_cno_free: DAT_CNO_FREE_FUNC,
    dat_evd_create: DAT_EVD_CREATE_FUNC,
    dat_evd_wait: DAT_EVD_WAIT_FUNC,
    dat_evd_dequeue: DAT_EVD_DEQUEUE_FUNC,
    dat_evd_free: DAT_EVD_FREE_FUNC,
    dat_psp_create: DAT_PSP_CREATE_FUNC,
    dat_psp_free: DAT_PSP_FREE_FUNC,
    dat_cr_query: DAT_CR_QUERY_FUNC,
    dat_cr_accept: DAT_CR_ACCEPT_FUNC,
    dat_cr_reject: DAT_CR_REJECT_FUNC,
    dat_ep_create: DAT_EP_CREATE_FUNC,
    dat_ep_query: DAT_EP_QUERY_FUNC,
    dat_ep_connect: DAT_EP_CONNECT_FUNC,
    dat_ep_disconnect: DAT_EP_DISCONNECT_FUNC,
    dat_ep_post_send: DAT_EP_POST_SEND_FUNC,
    dat_ep_post_recv: DAT_EP_POST_RECV_FUNC,
    dat_ep_post_rdma_read: DAT_EP_POST_RDMA_READ_FUNC,
    dat_ep_post_rdma_write: DAT_EP_POST_RDMA_WRITE_FUNC,
    dat_ep_free: DAT_EP_FREE_FUNC,
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

/// Loads libdat2, which reads dat.conf at that moment.
pub fn load() -> Result<()> {
    if FUNCTIONS.get().is_none() {
        let functions = SharedLibrary::load("libdat2.so.2")
            .and_then(|library| Functions::find(&library))
            .map_err(|error| {
                Failure::new(format!("libdat2 does not load: {error}"))
                    .because("it is not installed; the package is libdapl2, or dapl off Debian")
            })?;
        FUNCTIONS.get_or_init(|| functions);
    }
    Ok(())
}

pub fn lib() -> &'static Functions {
    FUNCTIONS.get().expect("every DAT object comes from an adapter, whose open loads libdat2")
}
