//! What differs between the versions of DAT in the open, the waits and the dequeue. Each version has
//! its own instance of those, so an event is written straight into the consumer's structure.

use std::mem::MaybeUninit;

use dat_abi::{DAT_EVD_HANDLE, DAT_EVENT, DAT_RETURN};

use super::event;
use crate::dat::event::{DtoCompletion, Event};

pub trait Version: 'static {
    const IS_DAT_1: bool;

    /// Its `DAT_EVENT`.
    type Event;

    /// A DAT 2.0 return code as this version numbers it.
    fn status(code: DAT_RETURN) -> DAT_RETURN;

    fn write(event: Event, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<Self::Event>);

    /// For a completion that has no extension data.
    fn write_plain(it: DtoCompletion, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<Self::Event>);

    /// For the success of a UD send or receive.
    fn write_datagram(it: DtoCompletion, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<Self::Event>) {
        Self::write(Event::Dto(it), evd, out);
    }
}

/// DAT 2.0.
pub struct V2;

impl Version for V2 {
    const IS_DAT_1: bool = false;

    type Event = DAT_EVENT;

    #[inline(always)]
    fn status(code: DAT_RETURN) -> DAT_RETURN {
        code
    }

    #[inline(always)]
    fn write(event: Event, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) {
        event::write(event, evd, out);
    }

    #[inline(always)]
    fn write_plain(it: DtoCompletion, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) {
        event::write_plain(it, evd, out);
    }

    #[inline(always)]
    fn write_datagram(it: DtoCompletion, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) {
        event::write_datagram(it, evd, out);
    }
}
