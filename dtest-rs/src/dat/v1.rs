//! `--dat 1.2`: functions that take DAT 2.0's arguments, and call those of libdat.so.1.
//!
//! They serve only this program's calls, so no pointer is null and every list has one segment. Return
//! codes pass unchanged: their types are the same in both versions, and the registry names the subtypes.

use std::sync::OnceLock;

use dat_abi::{
    v1::{self, prototypes},
    *,
};

use super::library::{Functions, functions};
use crate::sys::SharedLibrary;

functions! {
    Originals in prototypes:
    dat_ia_query dat_lmr_create dat_evd_wait dat_evd_dequeue dat_cr_reject dat_ep_create dat_ep_query
    dat_ep_post_send dat_ep_post_recv dat_ep_post_rdma_read dat_ep_post_rdma_write
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();

/// Replaces those of `functions` whose arguments differ in DAT 1.2.
pub fn translate(functions: Functions, library: &SharedLibrary) -> Result<Functions, String> {
    let originals = Originals::find(library)?;
    ORIGINALS.get_or_init(|| originals);
    Ok(Functions {
        dat_ia_query,
        dat_lmr_create,
        dat_evd_wait,
        dat_evd_dequeue,
        dat_cr_reject,
        dat_ep_create,
        dat_ep_query,
        dat_ep_post_send,
        dat_ep_post_recv,
        dat_ep_post_rdma_read,
        dat_ep_post_rdma_write,
        ..functions
    })
}

fn lib() -> &'static Originals {
    ORIGINALS.get().expect("`translate` sets it before it hands out any function")
}

/// If `status` is success, stores the answer. `None` is one with a length that 2.0 cannot hold.
///
/// # Safety
/// `out` is valid.
unsafe fn store<T>(status: DAT_RETURN, out: *mut T, answer: Option<T>) -> DAT_RETURN {
    match (status, answer) {
        // SAFETY: the caller's promise.
        (DAT_SUCCESS, Some(answer)) => unsafe { out.write(answer) },
        (DAT_SUCCESS, None) => return DAT_CLASS_ERROR | DAT_LENGTH_ERROR,
        _ => {}
    }
    status
}

/// Declares the functions. Each asks of its caller what the DAT 2.0 one of its name does.
macro_rules! translations {
    ($(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        // Clippy does not see the safety comment in a macro's repetition.
        #[allow(clippy::undocumented_unsafe_blocks)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> DAT_RETURN {
            // SAFETY: the caller's promise, and what this module's comment says of the pointers.
            unsafe { $body }
        }
    )*};
}

macro_rules! post {
    ($name:ident($($remote:ident)?)) => {
        translations! {
            fn $name(
                ep: DAT_EP_HANDLE,
                count: DAT_COUNT,
                segment: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE,
                $($remote: *const DAT_RMR_TRIPLET,)?
                flags: DAT_COMPLETION_FLAGS,
            ) {
                assert_eq!(count, 1);
                (lib().$name)(ep, 1, &mut (*segment).into(), cookie, $(&(*$remote).into(),)? flags)
            }
        }
    };
}

post!(dat_ep_post_send());
post!(dat_ep_post_recv());
post!(dat_ep_post_rdma_read(source));
post!(dat_ep_post_rdma_write(target));

translations!(
    fn dat_ia_query(
        ia: DAT_IA_HANDLE,
        async_evd: *mut DAT_EVD_HANDLE,
        _ia_mask: DAT_IA_ATTR_MASK,
        of_ia: *mut DAT_IA_ATTR,
        _provider_mask: DAT_PROVIDER_ATTR_MASK,
        of_provider: *mut DAT_PROVIDER_ATTR,
    ) {
        let (mut it, mut provider) = (v1::DAT_IA_ATTR::default(), v1::DAT_PROVIDER_ATTR::default());
        let (ia_mask, mask) = (v1::DAT_IA_FIELD_ALL, v1::DAT_PROVIDER_FIELD_ALL);
        let status = (lib().dat_ia_query)(ia, async_evd, ia_mask, &mut it, mask, &mut provider);
        // No run can ask for more than 32 bits hold.
        for limit in [&mut it.max_lmr_block_size, &mut it.max_message_size, &mut it.max_rdma_size] {
            *limit = DAT_VLEN::min(*limit, u32::MAX.into());
        }
        store(store(status, of_ia, it.try_into().ok()), of_provider, provider.try_into().ok())
    }

    fn dat_lmr_create(
        ia: DAT_IA_HANDLE,
        kind: DAT_MEM_TYPE,
        region: DAT_REGION_DESCRIPTION,
        length: DAT_VLEN,
        pz: DAT_PZ_HANDLE,
        rights: DAT_MEM_PRIV_FLAGS,
        _addressing: DAT_VA_TYPE,
        lmr: *mut DAT_LMR_HANDLE,
        lkey: *mut DAT_LMR_CONTEXT,
        rkey: *mut DAT_RMR_CONTEXT,
        size: *mut DAT_VLEN,
        address: *mut DAT_VADDR,
    ) {
        (lib().dat_lmr_create)(ia, kind, region, length, pz, rights, lmr, lkey, rkey, size, address)
    }

    fn dat_evd_wait(
        evd: DAT_EVD_HANDLE,
        timeout: DAT_TIMEOUT,
        threshold: DAT_COUNT,
        out: *mut DAT_EVENT,
        more: *mut DAT_COUNT,
    ) {
        let mut event = v1::DAT_EVENT::default();
        let status = (lib().dat_evd_wait)(evd, timeout, threshold, &mut event, more);
        store(status, out, event.to_2_0().ok())
    }

    fn dat_evd_dequeue(evd: DAT_EVD_HANDLE, out: *mut DAT_EVENT) {
        let mut event = v1::DAT_EVENT::default();
        let status = (lib().dat_evd_dequeue)(evd, &mut event);
        store(status, out, event.to_2_0().ok())
    }

    fn dat_cr_reject(cr: DAT_CR_HANDLE, _size: DAT_COUNT, _private_data: DAT_PVOID) {
        (lib().dat_cr_reject)(cr)
    }

    fn dat_ep_create(
        ia: DAT_IA_HANDLE,
        pz: DAT_PZ_HANDLE,
        receives: DAT_EVD_HANDLE,
        requests: DAT_EVD_HANDLE,
        connection: DAT_EVD_HANDLE,
        attributes: *const DAT_EP_ATTR,
        ep: *mut DAT_EP_HANDLE,
    ) {
        (lib().dat_ep_create)(ia, pz, receives, requests, connection, &(*attributes).into(), ep)
    }

    fn dat_ep_query(ep: DAT_EP_HANDLE, _mask: DAT_EP_PARAM_MASK, out: *mut DAT_EP_PARAM) {
        let mut it = v1::DAT_EP_PARAM::default();
        let status = (lib().dat_ep_query)(ep, v1::DAT_EP_FIELD_ALL, &mut it);
        store(status, out, it.try_into().ok())
    }
);
