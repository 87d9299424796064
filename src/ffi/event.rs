//! Writes our events as `DAT_EVENT`s.

use std::mem::MaybeUninit;

use dat_abi::*;

use super::handles::raw_ia;
use crate::{
    constants::DAPLRS_ASYNC_WATERMARK,
    dat::{
        event::{
            AsyncEvent, ConnectionEvent, DtoCompletion, Event, Opcode, Resolution,
            ResolutionOutcome,
        },
        private_data::PrivateData,
    },
    handle::Handle,
    transport::{Outcome, Status},
};

pub fn write(event: Event, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) {
    let DAT_EVENT { event_number, event_data: data, event_extension_data, .. } =
        out.write(DAT_EVENT { evd_handle: evd, ..Default::default() });
    *event_number = match event {
        Event::Dto(completion) => {
            data.dto_completion_event_data = dto_data(completion);
            write_extension(completion, event_extension_data)
        }
        Event::Bind { rmr, cookie, result } => {
            data.rmr_completion_event_data = DAT_RMR_BIND_COMPLETION_EVENT_DATA {
                rmr_handle: rmr.raw(),
                user_cookie: DAT_CONTEXT { as_64: cookie },
                status: result.map_or_else(status_code, |()| DAT_DTO_SUCCESS),
            };
            DAT_RMR_BIND_COMPLETION_EVENT
        }
        Event::ConnRequest { sp, local_address, qualifier, cr, is_datagram } => {
            data.cr_arrival_event_data = DAT_CR_ARRIVAL_EVENT_DATA {
                sp_handle: DAT_SP_HANDLE { psp_handle: sp.raw() },
                local_ia_address_ptr: local_address.get(),
                conn_qual: qualifier,
                cr_handle: cr.raw(),
                truncate_flag: DAT_FALSE,
            };
            if is_datagram {
                extension(event_extension_data).r#type = DAT_IB_UD_CONNECT_REQUEST;
                DAT_IB_UD_CONNECTION_REQUEST_EVENT
            } else {
                DAT_CONNECTION_REQUEST_EVENT
            }
        }
        Event::Connection { kind, ep, private_data } => {
            data.connect_event_data = connection_data(ep, private_data);
            connection_number(kind)
        }
        Event::Resolution(resolution) => {
            data.connect_event_data = connection_data(resolution.ep, resolution.private_data);
            write_resolution(&resolution, extension(event_extension_data))
        }
        Event::Async { kind, object } => {
            let (number, reason) = async_number_and_reason(kind);
            let is_ia = kind == AsyncEvent::IaCatastrophic;
            data.asynch_error_event_data = DAT_ASYNCH_ERROR_EVENT_DATA {
                dat_handle: if is_ia { raw_ia(object) } else { object.raw() },
                reason: reason.cast_signed(),
            };
            number
        }
        Event::Software(pointer) => {
            data.software_event_data = DAT_SOFTWARE_EVENT_DATA { pointer: pointer.get() };
            DAT_SOFTWARE_EVENT
        }
    };
}

/// For a completion that has no extension data. It leaves the rest of the event as it is.
#[inline(always)]
pub fn write_plain(
    completion: DtoCompletion,
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<DAT_EVENT>,
) {
    let event = out.as_mut_ptr();
    // SAFETY: the fields lie within `out`, and none is read.
    unsafe {
        (*event).event_number = DAT_DTO_COMPLETION_EVENT;
        (*event).evd_handle = evd;
        (*event).event_data.dto_completion_event_data = dto_data(completion);
    }
}

/// For the success of a UD send or receive. It too writes only the fields that have a meaning.
#[inline(always)]
pub fn write_datagram(
    completion: DtoCompletion,
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<DAT_EVENT>,
) {
    write_plain(completion, evd, out);
    let event = out.as_mut_ptr();
    // SAFETY: the fields lie within `out`, and none is read.
    unsafe {
        let extension =
            (&raw mut (*event).event_extension_data).cast::<DAT_IB_EXTENSION_EVENT_DATA>();
        let is_send = completion.opcode == Opcode::SendUd;
        (*event).event_number = DAT_IB_DTO_EVENT;
        (*extension).r#type = if is_send { DAT_IB_UD_SEND } else { DAT_IB_UD_RECV };
        (*extension).status = DAT_OP_SUCCESS;
    }
}

fn connection_data(ep: Handle, private_data: PrivateData) -> DAT_CONNECTION_EVENT_DATA {
    DAT_CONNECTION_EVENT_DATA {
        ep_handle: ep.raw(),
        private_data_size: private_data.size.cast_signed(),
        private_data: private_data.start.get(),
    }
}

/// Gives the event's number.
fn write_resolution(
    of: &Resolution,
    extension: &mut DAT_IB_EXTENSION_EVENT_DATA,
) -> DAT_EVENT_NUMBER {
    let number;
    (number, extension.r#type, extension.status) = match &of.outcome {
        ResolutionOutcome::Resolved { destination, peer, is_passive } => {
            // SAFETY: a `SockAddr` is a `sockaddr_in6`.
            let ia_addr = unsafe { peer.as_ptr().cast::<DAT_SOCK_ADDR6>().read() };
            extension.anonymous.remote_ah =
                DAT_IB_ADDR_HANDLE { ah: destination.ah(), qpn: destination.qpn(), ia_addr };
            let r#type =
                if *is_passive { DAT_IB_UD_PASSIVE_REMOTE_AH } else { DAT_IB_UD_REMOTE_AH };
            (DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, r#type, DAT_OP_SUCCESS)
        }
        ResolutionOutcome::Rejected => {
            (DAT_IB_UD_CONNECTION_REJECT_EVENT, DAT_IB_UD_CONNECT_REJECT, DAT_IB_OP_ERR)
        }
        ResolutionOutcome::Failed => {
            (DAT_IB_UD_CONNECTION_ERROR_EVENT, DAT_IB_UD_CONNECT_ERROR, DAT_IB_OP_ERR)
        }
    };
    extension.context = DAT_CONTEXT { as_64: of.context };
    number
}

fn extension(area: &mut [u64; 8]) -> &mut DAT_IB_EXTENSION_EVENT_DATA {
    const { assert!(size_of::<DAT_IB_EXTENSION_EVENT_DATA>() <= size_of::<[u64; 8]>()) };
    // SAFETY: the header lays this structure over the area, and any bytes are valid for it.
    unsafe { &mut *area.as_mut_ptr().cast() }
}

#[inline(always)]
pub fn dto_data(completion: DtoCompletion) -> DAT_DTO_COMPLETION_EVENT_DATA {
    let DtoCompletion { ep, cookie, opcode, outcome, length } = completion;
    let operation = match (opcode, outcome) {
        (_, Outcome::Written(_)) => DAT_IB_DTO_RECV_IMMED,
        (_, Outcome::Immediate(_)) => DAT_IB_DTO_RECV_MSG_IMMED,
        (_, Outcome::Invalidated(_)) => DAT_DTO_RECEIVE_WITH_INVALIDATE,
        // Binds and our own requests have no DTO event.
        (Opcode::Send | Opcode::Bind | Opcode::Nop, _) => DAT_DTO_SEND,
        (Opcode::Write, _) => DAT_DTO_RDMA_WRITE,
        (Opcode::Read, _) => DAT_DTO_RDMA_READ,
        (Opcode::Receive, _) => DAT_DTO_RECEIVE,
        (Opcode::WriteImmediate, _) => DAT_IB_DTO_RDMA_WRITE_IMMED,
        (Opcode::FetchAdd, _) => DAT_IB_DTO_FETCH_ADD,
        (Opcode::CompareSwap, _) => DAT_IB_DTO_CMP_SWAP,
        (Opcode::SendUd, _) => DAT_IB_DTO_SEND_UD,
        (Opcode::ReceiveUd, _) => DAT_IB_DTO_RECV_UD,
    };
    DAT_DTO_COMPLETION_EVENT_DATA {
        ep_handle: ep.raw(),
        user_cookie: DAT_CONTEXT { as_64: cookie },
        status: if let Outcome::Failed(why) = outcome { status_code(why) } else { DAT_DTO_SUCCESS },
        transfered_length: length,
        operation,
        rmr_context: if let Outcome::Invalidated(key) = outcome { key } else { 0 },
    }
}

/// Adds the extension data that the operation has, if any, and gives the event's number.
fn write_extension(completion: DtoCompletion, area: &mut [u64; 8]) -> DAT_EVENT_NUMBER {
    let (r#type, immediate) = match (completion.opcode, completion.outcome) {
        // One type for both, as consumers of the stock provider expect.
        (_, Outcome::Written(it) | Outcome::Immediate(it)) => (DAT_IB_RDMA_WRITE_IMMED_DATA, it),
        (Opcode::WriteImmediate, _) => (DAT_IB_RDMA_WRITE_IMMED, 0),
        (Opcode::FetchAdd, _) => (DAT_IB_FETCH_AND_ADD, 0),
        (Opcode::CompareSwap, _) => (DAT_IB_CMP_AND_SWAP, 0),
        (Opcode::SendUd, _) => (DAT_IB_UD_SEND, 0),
        (Opcode::ReceiveUd, _) => (DAT_IB_UD_RECV, 0),
        _ => return DAT_DTO_COMPLETION_EVENT,
    };
    let extension = extension(area);
    let has_failed = matches!(completion.outcome, Outcome::Failed(_));
    extension.r#type = r#type;
    extension.status = if has_failed { DAT_IB_OP_ERR } else { DAT_OP_SUCCESS };
    extension.val.immed = DAT_IB_IMMED_DATA { data: immediate };
    DAT_IB_DTO_EVENT
}

fn status_code(status: Status) -> DAT_DTO_COMPLETION_STATUS {
    match status {
        Status::Flushed => DAT_DTO_ERR_FLUSHED,
        Status::LocalLength => DAT_DTO_ERR_LOCAL_LENGTH,
        Status::LocalOperation => DAT_DTO_ERR_LOCAL_EP,
        Status::LocalProtection => DAT_DTO_ERR_LOCAL_PROTECTION,
        Status::BadResponse => DAT_DTO_ERR_BAD_RESPONSE,
        Status::RemoteAccess => DAT_DTO_ERR_REMOTE_ACCESS,
        Status::RemoteOperation => DAT_DTO_ERR_REMOTE_RESPONDER,
        Status::Transport => DAT_DTO_ERR_TRANSPORT,
        Status::ReceiverNotReady => DAT_DTO_ERR_RECEIVER_NOT_READY,
        Status::Bind => DAT_RMR_OPERATION_FAILED,
    }
}

fn connection_number(kind: ConnectionEvent) -> DAT_EVENT_NUMBER {
    match kind {
        ConnectionEvent::Established => DAT_CONNECTION_EVENT_ESTABLISHED,
        ConnectionEvent::PeerRejected => DAT_CONNECTION_EVENT_PEER_REJECTED,
        ConnectionEvent::NonPeerRejected => DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
        ConnectionEvent::AcceptCompletionError => DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
        ConnectionEvent::Disconnected => DAT_CONNECTION_EVENT_DISCONNECTED,
        ConnectionEvent::Broken => DAT_CONNECTION_EVENT_BROKEN,
        ConnectionEvent::TimedOut => DAT_CONNECTION_EVENT_TIMED_OUT,
        ConnectionEvent::Unreachable => DAT_CONNECTION_EVENT_UNREACHABLE,
    }
}

fn async_number_and_reason(kind: AsyncEvent) -> (DAT_EVENT_NUMBER, u32) {
    match kind {
        AsyncEvent::IaCatastrophic => (DAT_ASYNC_ERROR_IA_CATASTROPHIC, DAT_IA_CATASTROPHIC_ERROR),
        AsyncEvent::EvdOverflow => (DAT_ASYNC_ERROR_EVD_OVERFLOW, DAT_EVD_OVERFLOW_ERROR),
        AsyncEvent::EpLeftSrq => (DAT_ASYNC_ERROR_EP_BROKEN, DAT_EP_TRANSFER_TO_ERROR),
        AsyncEvent::EpSoftWatermark => (DAPLRS_ASYNC_WATERMARK, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT),
        AsyncEvent::SrqLowWatermark => (DAPLRS_ASYNC_WATERMARK, DAT_SRQ_LOW_WATERMARK_EVENT),
        AsyncEvent::SrqFailed => {
            (DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, DAT_SRQ_TRANSFER_TO_ERROR)
        }
    }
}
