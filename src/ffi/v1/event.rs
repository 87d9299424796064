//! Writes our events as the 48 bytes of a DAT 1.2 event.

use std::mem::MaybeUninit;

use dat_abi::v1::*;

use crate::{
    dat::{
        event::{ConnectionEvent, DtoCompletion, Event},
        private_data::{DAT_1_ACCEPT, PrivateData},
    },
    ffi::{event, version::Version},
};

/// DAT 1.2.
pub struct V1;

impl Version for V1 {
    const IS_DAT_1: bool = true;

    type Event = DAT_EVENT;

    #[inline(always)]
    fn status(code: DAT_RETURN) -> DAT_RETURN {
        // A poll that finds nothing is as common as one that succeeds.
        if code == DAT_QUEUE_EMPTY { code } else { status_from_2_0(code) }
    }

    fn write(mut event: Event, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) {
        match &mut event {
            // A 1.2 reject has no private data, though a 2.0 peer's may.
            Event::Connection { kind: ConnectionEvent::PeerRejected, private_data, .. } => {
                *private_data = PrivateData::empty();
            }
            Event::Connection { private_data, .. } => {
                private_data.size = private_data.size.min(DAT_1_ACCEPT as u32);
            }
            _ => {}
        }
        let mut in_2_0 = MaybeUninit::uninit();
        event::write(event, evd, &mut in_2_0);
        // SAFETY: `write` begins with the default event.
        out.write(unsafe { DAT_EVENT::from_2_0(in_2_0.assume_init_ref()) });
    }

    #[inline(always)]
    fn write_plain(it: DtoCompletion, evd: DAT_EVD_HANDLE, out: &mut MaybeUninit<DAT_EVENT>) {
        out.write(DAT_EVENT {
            event_number: DAT_DTO_COMPLETION_EVENT,
            evd_handle: evd,
            event_data: DAT_EVENT_DATA { dto_completion_event_data: event::dto_data(it).into() },
        });
    }
}
