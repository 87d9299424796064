//! libdat2, loaded on demand.
//!
//! Its constructor reads dat.conf, and one stray quote there makes the stock one abort. A program linked
//! against it would die before `main`, with no chance to say why.

use std::sync::OnceLock;

use dat_abi::prototypes;

use super::v1;
use crate::{
    failure::{Failure, Result},
    registry,
    sys::SharedLibrary,
};

/// Declares a structure of functions, each with the type of its name in the module `$prototypes`.
macro_rules! functions {
    ($structure:ident in $prototypes:ident: $($name:ident)*) => {
        pub struct $structure {
            $(pub $name: $prototypes::$name,)*
        }

        impl $structure {
            fn find(library: &$crate::sys::SharedLibrary) -> std::result::Result<Self, String> {
                Ok(Self {$(
                    $name: {
                        let name = stringify!($name);
                        let symbol = library.symbol(name).ok_or(format!("it has no {name}"))?;
                        // SAFETY: the type is that of this function in DAT's headers.
                        unsafe {
                            std::mem::transmute::<*mut std::ffi::c_void, $prototypes::$name>(
                                symbol.as_ptr(),
                            )
                        }
                    },
                )*})
            }
        }
    };
}

pub(super) use functions;

mod extension {
    use dat_abi::{DAT_EXTENDED_OP, DAT_HANDLE, DAT_RETURN};

    #[allow(non_camel_case_types)]
    pub type dat_extension_op =
        unsafe extern "C" fn(DAT_HANDLE, DAT_EXTENDED_OP, ...) -> DAT_RETURN;
}

functions!(Extension in extension: dat_extension_op);

functions! {
    Functions in prototypes:
    dat_ia_openv dat_strerror dats_get_ia_handle dat_ia_query dat_ia_close dat_pz_create dat_pz_free
    dat_lmr_create dat_lmr_free dat_cno_create dat_cno_wait dat_cno_free dat_evd_create dat_evd_wait
    dat_evd_dequeue dat_evd_free dat_psp_create dat_psp_free dat_cr_query dat_cr_accept
    dat_cr_reject dat_ep_create dat_ep_query dat_ep_connect dat_ep_disconnect dat_ep_post_send
    dat_ep_post_recv dat_ep_post_rdma_read dat_ep_post_rdma_write dat_ep_free
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
static EXTENSION: OnceLock<Extension> = OnceLock::new();

/// Loads the registry, which reads dat.conf at that moment.
pub fn load() -> Result<()> {
    if FUNCTIONS.get().is_none() {
        let functions = registry::load().and_then(|library| find(&library)).map_err(|error| {
            Failure::new(format!("{} does not load: {error}", registry::names().0))
                .because("neither the system's nor the one that comes with daplrs is installed")
        })?;
        FUNCTIONS.get_or_init(|| functions);
    }
    Ok(())
}

fn find(library: &SharedLibrary) -> std::result::Result<Functions, String> {
    let functions = Functions::find(library)?;
    if registry::is_dat_1() {
        return v1::translate(functions, library);
    }
    let extension = Extension::find(library)?;
    EXTENSION.get_or_init(|| extension);
    Ok(functions)
}

pub fn extension() -> Result<&'static Extension> {
    EXTENSION.get().ok_or_else(|| Failure::new("DAT 1.2 has no extensions"))
}

pub fn lib() -> &'static Functions {
    FUNCTIONS.get().expect("every DAT object comes from an adapter, whose open loads libdat2")
}
