//! The core's types and flags that pass to and from C unchanged. The compiler checks that they may.
#![forbid(unsafe_code)]

use std::mem::offset_of;

use dat_abi::*;

use crate::{
    dat::{
        evd::EvdFlags,
        lmr::{Privileges, SharedMemoryId},
    },
    transport::{CompletionFlags, Sge},
};

const _: () = {
    assert!(size_of::<Sge>() == size_of::<DAT_LMR_TRIPLET>());
    assert!(align_of::<Sge>() == align_of::<DAT_LMR_TRIPLET>());
    assert!(offset_of!(Sge, addr) == offset_of!(DAT_LMR_TRIPLET, virtual_address));
    assert!(offset_of!(Sge, length) == offset_of!(DAT_LMR_TRIPLET, segment_length));
    assert!(offset_of!(Sge, lkey) == offset_of!(DAT_LMR_TRIPLET, lmr_context));

    assert!(size_of::<SharedMemoryId>() == DAT_LMR_COOKIE_SIZE);

    assert!(CompletionFlags::SUPPRESS.0 == DAT_COMPLETION_SUPPRESS_FLAG);
    assert!(CompletionFlags::SOLICITED.0 == DAT_COMPLETION_SOLICITED_WAIT_FLAG);
    assert!(CompletionFlags::UNSIGNALLED.0 == DAT_COMPLETION_UNSIGNALLED_FLAG);
    assert!(CompletionFlags::FENCE.0 == DAT_COMPLETION_BARRIER_FENCE_FLAG);
    assert!(CompletionFlags::THRESHOLD.0 == DAT_COMPLETION_EVD_THRESHOLD_FLAG);
    assert!(CompletionFlags::KNOWN.0 == 2 * DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG - 1);

    assert!(EvdFlags::SOFTWARE.bits() == DAT_EVD_SOFTWARE_FLAG);
    assert!(EvdFlags::CR.bits() == DAT_EVD_CR_FLAG);
    assert!(EvdFlags::DTO.bits() == DAT_EVD_DTO_FLAG);
    assert!(EvdFlags::CONNECTION.bits() == DAT_EVD_CONNECTION_FLAG);
    assert!(EvdFlags::RMR_BIND.bits() == DAT_EVD_RMR_BIND_FLAG);
    assert!(EvdFlags::ASYNC.bits() == DAT_EVD_ASYNC_FLAG);
    assert!(EvdFlags::EXTENSION.bits() == DAT_EVD_EXTENSION_BASE);

    assert!(Privileges::LOCAL_READ.bits() == DAT_MEM_PRIV_LOCAL_READ_FLAG);
    assert!(Privileges::REMOTE_READ.bits() == DAT_MEM_PRIV_REMOTE_READ_FLAG);
    assert!(Privileges::LOCAL_WRITE.bits() == DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
    assert!(Privileges::REMOTE_WRITE.bits() == DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    assert!(Privileges::REMOTE_ATOMIC.bits() == DAT_IB_MEM_PRIV_REMOTE_ATOMIC);
};
