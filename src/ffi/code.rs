//! Turns our errors into DAT return codes.
#![forbid(unsafe_code)]

use dat_abi::*;

use crate::error::{
    AddressFault, Conflict, EpState, Error, Param, Privilege, Resource, Result, Role,
};

/// An entry point's parameters, in order. An error that names one gets its position as the subtype.
pub type Signature = &'static [Param];

#[inline(always)]
pub fn code(result: Result<()>, signature: Signature) -> DAT_RETURN {
    match result {
        Ok(()) => DAT_SUCCESS,
        // Without the error class bit: consumers compare the result of a poll with the bare constant.
        Err(Error::NothingPolled) => DAT_QUEUE_EMPTY,
        Err(error) => error_code(error, signature),
    }
}

#[cold]
pub fn error_code(error: Error, signature: Signature) -> DAT_RETURN {
    let is_named = |param: &Param| *param != Param::Unnamed && error == Error::Invalid(*param);
    argument_code(error, signature.iter().position(is_named))
}

/// If `error` is that of an invalid parameter, that is the one at `index`, counted from 0.
#[cold]
pub fn argument_code(error: Error, index: Option<usize>) -> DAT_RETURN {
    let plain = |kind| (kind, DAT_NO_SUBTYPE);
    let (kind, subtype) = match error {
        Error::Aborted => plain(DAT_ABORT),
        Error::Internal => plain(DAT_INTERNAL_ERROR),
        Error::Interrupted => plain(DAT_INTERRUPTED_CALL),
        Error::TimedOut => plain(DAT_TIMEOUT_EXPIRED),
        Error::Length => plain(DAT_LENGTH_ERROR),
        Error::NotSupported => plain(DAT_MODEL_NOT_SUPPORTED),
        Error::NotImplemented => plain(DAT_NOT_IMPLEMENTED),
        Error::NoSuchEntry => (DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED),
        Error::QualifierInUse => plain(DAT_CONN_QUAL_IN_USE),
        Error::NoQualifier => plain(DAT_CONN_QUAL_UNAVAILABLE),
        Error::PortInUse => plain(DAT_PORT_IN_USE),
        Error::ProtocolNotSupported => plain(DAT_COMM_NOT_SUPPORTED),
        Error::PeerGone => (DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
        Error::QueueFull => plain(DAT_QUEUE_FULL),
        Error::QueueEmpty | Error::NothingPolled => plain(DAT_QUEUE_EMPTY),
        Error::ProtectionViolation => plain(DAT_PROTECTION_VIOLATION),
        Error::Unprivileged(right) => (DAT_PRIVILEGES_VIOLATION, privilege(right)),
        Error::Invalid(_) => (DAT_INVALID_PARAMETER, argument(index)),
        Error::InvalidAddress(fault) => (DAT_INVALID_ADDRESS, address(fault)),
        Error::InvalidHandle(role) => (DAT_INVALID_HANDLE, handle(role)),
        Error::InvalidState(conflict) => (DAT_INVALID_STATE, state(conflict)),
        Error::Exhausted(what, _) => (DAT_INSUFFICIENT_RESOURCES, resource(what)),
    };
    DAT_CLASS_ERROR | kind | subtype
}

fn argument(index: Option<usize>) -> DAT_RETURN_SUBTYPE {
    match index {
        Some(index @ 0..10) => DAT_INVALID_ARG1 + index as u32,
        _ => DAT_NO_SUBTYPE,
    }
}

fn privilege(right: Privilege) -> DAT_RETURN_SUBTYPE {
    match right {
        Privilege::Read => DAT_PRIVILEGES_READ,
        Privilege::Write => DAT_PRIVILEGES_WRITE,
        Privilege::RdmaWrite => DAT_PRIVILEGES_RDMA_WRITE,
    }
}

fn address(fault: AddressFault) -> DAT_RETURN_SUBTYPE {
    match fault {
        AddressFault::Malformed => DAT_INVALID_ADDRESS_MALFORMED,
        AddressFault::Unreachable => DAT_INVALID_ADDRESS_UNREACHABLE,
        AddressFault::Unsupported => DAT_INVALID_ADDRESS_UNSUPPORTED,
    }
}

fn handle(role: Role) -> DAT_RETURN_SUBTYPE {
    match role {
        Role::Any => DAT_NO_SUBTYPE,
        Role::Ia => DAT_INVALID_HANDLE_IA,
        Role::Pz => DAT_INVALID_HANDLE_PZ,
        Role::Lmr => DAT_INVALID_HANDLE_LMR,
        Role::Rmr => DAT_INVALID_HANDLE_RMR,
        Role::Cno => DAT_INVALID_HANDLE_CNO,
        Role::Ep => DAT_INVALID_HANDLE_EP,
        Role::Cr => DAT_INVALID_HANDLE_CR,
        Role::Srq => DAT_INVALID_HANDLE_SRQ,
        Role::Psp => DAT_INVALID_HANDLE_PSP,
        Role::Rsp => DAT_INVALID_HANDLE_RSP,
        Role::Csp => DAT_INVALID_HANDLE_CSP,
        Role::AsyncEvd => DAT_INVALID_HANDLE_EVD_ASYNC,
        Role::ConnectionEvd => DAT_INVALID_HANDLE_EVD_CONN,
        Role::CrEvd => DAT_INVALID_HANDLE_EVD_CR,
        Role::ReceiveEvd => DAT_INVALID_HANDLE_EVD_RECV,
        Role::RequestEvd => DAT_INVALID_HANDLE_EVD_REQUEST,
    }
}

fn state(conflict: Conflict) -> DAT_RETURN_SUBTYPE {
    match conflict {
        Conflict::Ep(state) => ep_state(state).1,
        Conflict::EpRequestEvd => DAT_INVALID_STATE_EP_EVD_REQUEST,
        Conflict::EpNotReady => DAT_INVALID_STATE_EP_NOTREADY,
        Conflict::EpHasNoPz => DAT_INVALID_STATE_EP_PZ,
        Conflict::EvdInUse => DAT_INVALID_STATE_EVD_IN_USE,
        Conflict::EvdIsAsync => DAT_INVALID_STATE_EVD_ASYNC,
        Conflict::EvdHasWaiter => DAT_INVALID_STATE_EVD_WAITER,
        Conflict::EvdUnwaitable => DAT_INVALID_STATE_EVD_UNWAITABLE,
        Conflict::EvdNotifies => DAT_INVALID_STATE_EVD_CONFIG_NOTIFY,
        Conflict::EvdSolicited => DAT_INVALID_STATE_EVD_CONFIG_SOLICITED,
        Conflict::CnoInUse => DAT_INVALID_STATE_CNO_IN_USE,
        Conflict::IaInUse => DAT_INVALID_STATE_IA_IN_USE,
        Conflict::LmrInUse => DAT_INVALID_STATE_LMR_IN_USE,
        Conflict::PzInUse => DAT_INVALID_STATE_PZ_IN_USE,
        Conflict::SrqInUse => DAT_INVALID_STATE_SRQ_IN_USE,
        Conflict::SrqFailed => DAT_INVALID_STATE_SRQ_ERROR,
    }
}

/// The state's number, and the subtype of a call that the state does not allow.
pub fn ep_state(state: EpState) -> (DAT_EP_STATE, DAT_RETURN_SUBTYPE) {
    use EpState::*;
    match state {
        Unconnected => (DAT_EP_STATE_UNCONNECTED, DAT_INVALID_STATE_EP_UNCONNECTED),
        Reserved => (DAT_EP_STATE_RESERVED, DAT_INVALID_STATE_EP_RESERVED),
        PassiveConnectionPending => {
            (DAT_EP_STATE_PASSIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_PASSCONNPENDING)
        }
        TentativeConnectionPending => {
            (DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_TENTCONNPENDING)
        }
        ActiveConnectionPending => {
            (DAT_EP_STATE_ACTIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_ACTCONNPENDING)
        }
        CompletionPending => (DAT_EP_STATE_COMPLETION_PENDING, DAT_INVALID_STATE_EP_COMPLPENDING),
        Connected => (DAT_EP_STATE_CONNECTED, DAT_INVALID_STATE_EP_CONNECTED),
        DisconnectPending => (DAT_EP_STATE_DISCONNECT_PENDING, DAT_INVALID_STATE_EP_DISCPENDING),
        Disconnected => (DAT_EP_STATE_DISCONNECTED, DAT_INVALID_STATE_EP_DISCONNECTED),
    }
}

fn resource(what: Resource) -> DAT_RETURN_SUBTYPE {
    match what {
        Resource::Memory => DAT_RESOURCE_MEMORY,
        Resource::Device => DAT_RESOURCE_DEVICE,
        Resource::Qp => DAT_RESOURCE_TEP,
        Resource::Cq => DAT_RESOURCE_TEVD,
        Resource::Pd => DAT_RESOURCE_PROTECTION_DOMAIN,
        Resource::Mr => DAT_RESOURCE_MEMORY_REGION,
        Resource::Srq => DAT_RESOURCE_SRQ,
    }
}
