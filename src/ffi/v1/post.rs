//! Posts. A 1.2 triplet is not an `ibv_sge`, so the list is copied to the stack in 2.0's layout.

use std::{mem::MaybeUninit, ptr};

use dat_abi::{self as v2, v1::*};

use crate::{error::rarely, ffi::data_path, transport::Transport};

/// The longest list. No device takes more than 255 segments.
pub const MAX_SEGMENTS: DAT_COUNT = 256;

/// For a length that does not fit in 32 bits. No transport has so long a message.
const TOO_LONG: DAT_RETURN = DAT_CLASS_ERROR | DAT_LENGTH_ERROR;

/// Gives `post` the list in 2.0's layout, and translates its return code.
///
/// # Safety
/// `segments` is null or points to `count` triplets.
#[inline(always)]
unsafe fn with_list(
    count: DAT_COUNT,
    segments: *const DAT_LMR_TRIPLET,
    post: impl FnOnce(*mut v2::DAT_LMR_TRIPLET) -> v2::DAT_RETURN,
) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    unsafe {
        if count != 1 || segments.is_null() {
            return with_any_list(count, segments, post);
        }
        let Ok(mut segment) = segments.read().try_into() else { return rarely(TOO_LONG) };
        status_from_2_0(post(&mut segment))
    }
}

/// # Safety
/// As for [`with_list`].
#[inline(never)]
unsafe fn with_any_list(
    count: DAT_COUNT,
    segments: *const DAT_LMR_TRIPLET,
    post: impl FnOnce(*mut v2::DAT_LMR_TRIPLET) -> v2::DAT_RETURN,
) -> DAT_RETURN {
    if count > MAX_SEGMENTS {
        return DAT_CLASS_ERROR | DAT_INVALID_PARAMETER | DAT_INVALID_ARG2;
    } else if segments.is_null() {
        return status_from_2_0(post(ptr::null_mut()));
    }
    let mut list = [MaybeUninit::<v2::DAT_LMR_TRIPLET>::uninit(); MAX_SEGMENTS as usize];
    // The 2.0 call refuses a negative count.
    for (index, place) in list.iter_mut().enumerate().take(count.max(0) as usize) {
        // SAFETY: the caller's promise.
        let Ok(segment) = unsafe { segments.add(index).read() }.try_into() else { return TOO_LONG };
        place.write(segment);
    }
    status_from_2_0(post(list.as_mut_ptr().cast()))
}

/// Declares the 1.2 entry point of the same name as a 2.0 one. `[remote]` is an RDMA operation's
/// remote buffer.
macro_rules! post {
    ($name:ident($([$remote:ident],)? $($flags:ident)?)) => {
        pub unsafe extern "C" fn $name<T: Transport>(
            handle: DAT_HANDLE,
            count: DAT_COUNT,
            segments: *mut DAT_LMR_TRIPLET,
            cookie: DAT_DTO_COOKIE,
            $($remote: *const DAT_RMR_TRIPLET,)?
            $($flags: DAT_COMPLETION_FLAGS,)?
        ) -> DAT_RETURN {
            // SAFETY: DAT's contract with the consumer.
            unsafe {
                $(
                    let converted = $remote.as_ref().map(|&it| v2::DAT_RMR_TRIPLET::try_from(it));
                    let Ok(converted) = converted.transpose() else { return rarely(TOO_LONG) };
                    let $remote = converted.as_ref().map_or(ptr::null(), ptr::from_ref);
                )?
                with_list(count, segments, move |list| {
                    data_path::$name::<T>(handle, count, list, cookie, $($remote,)? $($flags)?)
                })
            }
        }
    };
}

post!(ep_post_recv(flags));
post!(ep_post_send(flags));
post!(ep_post_rdma_read([source], flags));
post!(ep_post_rdma_write([target], flags));
post!(srq_post_recv());
