//! Events as an EVD keeps them, and their translation to `DAT_EVENT`.

use std::{
    mem::{MaybeUninit, offset_of},
    ptr,
};

use dat_sys::*;

use crate::handle::Handle;

/// A pointer that is only carried to the consumer.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Opaque(usize);

impl Opaque {
    pub const NULL: Self = Self(0);

    pub fn new<P>(pointer: *const P) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn get<P>(self) -> *mut P {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

#[derive(Clone, Copy)]
pub enum Event {
    Transfer(Transfer),
    Bind { rmr: Handle, cookie: u64, status: DAT_DTO_COMPLETION_STATUS },
    Request { sp: Handle, address: Opaque, qualifier: DAT_CONN_QUAL, cr: Handle },
    Connection { number: DAT_EVENT_NUMBER, ep: Handle, data: Opaque, size: DAT_COUNT },
    Async { number: DAT_EVENT_NUMBER, about: Opaque, reason: u32 },
    Software(Opaque),
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub ep: Handle,
    pub cookie: u64,
    pub status: DAT_DTO_COMPLETION_STATUS,
    pub length: u32,
    pub operation: DAT_DTOS,
    /// The immediate, or the key that was invalidated.
    pub value: u32,
}

impl Event {
    pub fn is_completion(&self) -> bool {
        matches!(self, Self::Transfer(_) | Self::Bind { .. })
    }

    pub fn write(self, evd: Handle, out: &mut MaybeUninit<DAT_EVENT>) {
        let mut event = DAT_EVENT { evd_handle: evd.raw(), ..Default::default() };
        let data = &mut event.event_data;
        event.event_number = match self {
            Self::Transfer(transfer) => {
                data.dto_completion_event_data = transfer.data();
                transfer.extend(&mut event.event_extension_data)
            }
            Self::Bind { rmr, cookie, status } => {
                data.rmr_completion_event_data = DAT_RMR_BIND_COMPLETION_EVENT_DATA {
                    rmr_handle: rmr.raw(),
                    user_cookie: DAT_CONTEXT { as_64: cookie },
                    status,
                };
                DAT_RMR_BIND_COMPLETION_EVENT
            }
            Self::Request { sp, address, qualifier, cr } => {
                data.cr_arrival_event_data = DAT_CR_ARRIVAL_EVENT_DATA {
                    sp_handle: DAT_SP_HANDLE { psp_handle: sp.raw() },
                    local_ia_address_ptr: address.get(),
                    conn_qual: qualifier,
                    cr_handle: cr.raw(),
                    truncate_flag: DAT_FALSE,
                };
                DAT_CONNECTION_REQUEST_EVENT
            }
            Self::Connection { number, ep, data: private_data, size } => {
                data.connect_event_data = DAT_CONNECTION_EVENT_DATA {
                    ep_handle: ep.raw(),
                    private_data_size: size,
                    private_data: private_data.get(),
                };
                number
            }
            Self::Async { number, about, reason } => {
                data.asynch_error_event_data = DAT_ASYNCH_ERROR_EVENT_DATA {
                    dat_handle: about.get(),
                    reason: reason.cast_signed(),
                };
                number
            }
            Self::Software(pointer) => {
                data.software_event_data = DAT_SOFTWARE_EVENT_DATA { pointer: pointer.get() };
                DAT_SOFTWARE_EVENT
            }
        };
        out.write(event);
    }
}

impl Transfer {
    /// Writes only the fields that a completion without extension data has.
    #[inline(always)]
    pub fn write_plain(&self, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) {
        const {
            let operation = offset_of!(DAT_DTO_COMPLETION_EVENT_DATA, operation);
            assert!(operation % 8 == 0);
            assert!(offset_of!(DAT_DTO_COMPLETION_EVENT_DATA, rmr_context) == operation + 4);
        }
        let event = out.as_mut_ptr();
        // SAFETY: the fields lie within `out`, and none is read.
        unsafe {
            (*event).event_number = DAT_DTO_COMPLETION_EVENT;
            (*event).evd_handle = evd;
            let data = &raw mut (*event).event_data.dto_completion_event_data;
            ((*data).ep_handle, (*data).user_cookie.as_64) = (self.ep.raw(), self.cookie);
            ((*data).status, (*data).transfered_length) = (self.status, self.length);
            // With the RMR context of 0 that follows it, in one little-endian store.
            (&raw mut (*data).operation).cast::<u64>().write(self.operation.into());
        }
    }

    fn data(&self) -> DAT_DTO_COMPLETION_EVENT_DATA {
        let invalidated = self.operation == DAT_DTO_RECEIVE_WITH_INVALIDATE;
        DAT_DTO_COMPLETION_EVENT_DATA {
            ep_handle: self.ep.raw(),
            user_cookie: DAT_CONTEXT { as_64: self.cookie },
            status: self.status,
            transfered_length: self.length,
            operation: self.operation,
            rmr_context: if invalidated { self.value } else { 0 },
        }
    }

    /// Adds the extension data that the operation has, if any, and gives the event's number.
    fn extend(&self, area: &mut [u64; 8]) -> DAT_EVENT_NUMBER {
        let type_ = match self.operation {
            DAT_IB_DTO_RDMA_WRITE_IMMED => DAT_IB_RDMA_WRITE_IMMED,
            // One type for both, as consumers of the stock provider expect.
            DAT_IB_DTO_RECV_IMMED | DAT_IB_DTO_RECV_MSG_IMMED => DAT_IB_RDMA_WRITE_IMMED_DATA,
            DAT_IB_DTO_FETCH_ADD => DAT_IB_FETCH_AND_ADD,
            DAT_IB_DTO_CMP_SWAP => DAT_IB_CMP_AND_SWAP,
            _ => return DAT_DTO_COMPLETION_EVENT,
        };
        const { assert!(size_of::<DAT_IB_EXTENSION_EVENT_DATA>() <= size_of::<[u64; 8]>()) };
        // SAFETY: the header lays this structure over the area, and any bytes are valid for it.
        let extension = unsafe { &mut *area.as_mut_ptr().cast::<DAT_IB_EXTENSION_EVENT_DATA>() };
        extension.type_ = type_;
        extension.status =
            if self.status == DAT_DTO_SUCCESS { DAT_OP_SUCCESS } else { DAT_IB_OP_ERR };
        extension.val.immed = DAT_IB_IMMED_DATA { data: self.value };
        DAT_IB_DTO_EVENT
    }
}
