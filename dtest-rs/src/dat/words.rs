//! DAT's codes in words, each with its likely cause.

use std::ptr;

use dat_abi::*;

use super::{library::lib, string};
use crate::{
    failure::{Failure, Kind, Result},
    output, registry, sys,
};

/// A `match` on constants that yields the constant's name before the rest of its arm.
macro_rules! named {
    ($value:expr, { $($name:ident => $words:expr,)* }) => {
        match $value {
            $($name => Some((stringify!($name), $words)),)*
            _ => None,
        }
    };
}

/// Turns the result of the DAT call `call` into ours.
pub fn check(call: &str, status: DAT_RETURN) -> Result<()> {
    if status == DAT_SUCCESS { Ok(()) } else { Err(error(call, status)) }
}

#[cold]
fn error(call: &str, status: DAT_RETURN) -> Failure {
    let (mut major, mut minor) = (ptr::null(), ptr::null());
    // SAFETY: libdat2 stores pointers to static strings, or leaves them null.
    let names = unsafe {
        (lib().dat_strerror)(status, &mut major, &mut minor);
        [string(major), string(minor)]
    };
    let names = match names {
        [major, _] if major.is_empty() => format!("{status:#x}"),
        [major, minor] if minor.is_empty() => major,
        [major, minor] => format!("{major}, {minor}"),
    };
    let kind = DAT_GET_TYPE(status);
    let meaning = match kind {
        DAT_CONN_QUAL_IN_USE => "the port is in use",
        DAT_INSUFFICIENT_RESOURCES => "out of resources",
        DAT_INTERNAL_ERROR => "an error inside the provider",
        DAT_INVALID_ADDRESS => "the address is of no use to the provider",
        DAT_INVALID_HANDLE => "the provider refuses a handle",
        DAT_INVALID_PARAMETER | DAT_LENGTH_ERROR => "the provider refuses a value",
        DAT_INVALID_STATE => "the object is in the wrong state",
        DAT_MODEL_NOT_SUPPORTED | DAT_NOT_IMPLEMENTED => "the provider lacks this",
        DAT_PROVIDER_NOT_FOUND => "no such provider is registered",
        _ => "refused",
    };
    let cause = match (call, kind) {
        ("dat_lmr_create", DAT_INSUFFICIENT_RESOURCES) => Some(out_of_locked_memory()),
        ("dat_evd_create" | "dat_ep_create", DAT_INSUFFICIENT_RESOURCES) => {
            Some(format!("the device is full, or {}", out_of_locked_memory()))
        }
        ("dat_ep_create", _) => Some("DAPL_MAX_INLINE is more than the device allows".into()),
        ("dat_ep_connect", _) => Some(NO_ROUTE.into()),
        ("dat_cr_accept", _) => Some("the client gave up before this end accepted".into()),
        ("dat_cno_fd_create", DAT_MODEL_NOT_SUPPORTED | DAT_NOT_IMPLEMENTED) => Some(
            "this provider has no CNO descriptors, which --wait fd needs; use --wait cno".into(),
        ),
        (_, DAT_CONN_QUAL_IN_USE) => Some("another server listens there; choose a --port".into()),
        _ => None,
    };
    let kind = if kind == DAT_INVALID_PARAMETER { Kind::InvalidParameter } else { Kind::Error };
    Failure { cause, ..Failure::of(kind, format!("{call}: {meaning} ({names})")) }
}

const NO_ROUTE: &str = "there is no route from this entry's device to that address, or the \
    address is not that of the server's RDMA interface";
const PEER_GONE: &str = "the peer died or gave up, or the link went down; see the peer's output";

fn out_of_locked_memory() -> String {
    match sys::locked_memory_limit() {
        Some(limit) => format!(
            "the locked-memory limit (ulimit -l) is {}; raise it, or use a smaller -b",
            output::size(limit)
        ),
        None => "memory is short; use a smaller -b".into(),
    }
}

/// An event that came in place of the one awaited.
pub fn event(number: DAT_EVENT_NUMBER) -> Failure {
    let known = named!(number, {
        DAT_CONNECTION_EVENT_PEER_REJECTED => (
            "the server rejected the connection",
            match registry::is_dat_1() {
                true => "a DAT 1.2 reject cannot say why; see the server's output",
                false => "another program listens on that port; for the stock dtest use --stock-peer",
            },
        ),
        DAT_CONNECTION_EVENT_NON_PEER_REJECTED => (
            "the connection was refused",
            "no server listens at that address and port",
        ),
        DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR => ("the accept did not finish", PEER_GONE),
        DAT_CONNECTION_EVENT_DISCONNECTED => ("the peer disconnected", PEER_GONE),
        DAT_CONNECTION_EVENT_BROKEN => ("the connection broke", PEER_GONE),
        DAT_CONNECTION_EVENT_TIMED_OUT => (
            "the server did not answer in time",
            "the address is not that of the server's RDMA interface, the server is down or slow to \
             accept, or a firewall drops the packets",
        ),
        DAT_CONNECTION_EVENT_UNREACHABLE => ("the peer is unreachable", NO_ROUTE),
        DAT_IB_UD_CONNECTION_REJECT_EVENT => (
            "the request was refused",
            "no server listens at that address and port",
        ),
        DAT_IB_UD_CONNECTION_ERROR_EVENT => (
            "the peer's UD address was not resolved",
            "the peer died, or a stock provider is on RoCE, where its UD does not work",
        ),
        DAT_ASYNC_ERROR_EVD_OVERFLOW => ("an event queue overflowed", "a fault in the provider"),
        DAT_ASYNC_ERROR_IA_CATASTROPHIC => (
            "the device failed",
            "its port went down or it was reset; see dmesg",
        ),
        DAT_ASYNC_ERROR_EP_BROKEN => ("the endpoint broke", PEER_GONE),
    });
    match known {
        Some((name, (what, cause))) => {
            Failure::of(Kind::Connection, format!("{what} ({name})")).because(cause)
        }
        None => Failure::new(format!("an unexpected event, number {number:#x}")),
    }
}

/// A transfer that completed with an error.
pub fn completion(operation: &str, status: DAT_DTO_COMPLETION_STATUS) -> Failure {
    const FAULT: &str = "a fault in the provider or the device; see dmesg";
    const SIZES: &str = "the two ends disagree on sizes; give a stock peer the same -b";
    let known = named!(status, {
        DAT_DTO_ERR_FLUSHED => ("was cut off by the end of the connection", PEER_GONE),
        DAT_DTO_ERR_LOCAL_LENGTH => ("did not fit its buffer", SIZES),
        DAT_DTO_ERR_LOCAL_EP => (
            "failed in the local endpoint",
            "on iWARP, the peer died or the link went down; otherwise see dmesg for a device fault",
        ),
        DAT_DTO_ERR_LOCAL_PROTECTION => ("was denied its local memory", FAULT),
        DAT_DTO_ERR_BAD_RESPONSE => ("got a malformed response", FAULT),
        DAT_DTO_ERR_REMOTE_ACCESS => ("was denied the peer's memory", PEER_GONE),
        DAT_DTO_ERR_REMOTE_RESPONDER => (
            "was refused by the peer's device",
            "the peer died, or a message was longer than its buffer",
        ),
        DAT_DTO_ERR_TRANSPORT => (
            "was never acknowledged",
            "the peer died, the link went down, or the two ends' MTUs differ",
        ),
        DAT_DTO_ERR_RECEIVER_NOT_READY => ("found no receive posted at the peer", PEER_GONE),
    });
    match known {
        Some((name, (what, cause))) => {
            Failure::of(Kind::Connection, format!("{operation} {what} ({name})")).because(cause)
        }
        None => Failure::new(format!("{operation} ended with status {status}")).because(FAULT),
    }
}
