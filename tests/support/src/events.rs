//! Waiting for events, and looking inside them.

use std::{fmt, ops::Deref, slice, time::Duration};

use crate::*;

/// How long something that must happen may take, on a slow and busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// How long something that must not happen is watched for.
pub const A_WHILE: Duration = Duration::from_millis(40);

pub fn micros(time: Duration) -> DAT_TIMEOUT {
    time.as_micros().try_into().unwrap()
}

pub fn cookie(as_64: u64) -> DAT_CONTEXT {
    DAT_CONTEXT { as_64 }
}

pub fn cookie_value(cookie: DAT_CONTEXT) -> u64 {
    // SAFETY: every member is a plain word.
    unsafe { cookie.as_64 }
}

#[derive(Clone, Copy)]
pub struct Event(pub DAT_EVENT);

// SAFETY: its pointers are handles, or data that the provider keeps for any thread.
unsafe impl Send for Event {}

impl Deref for Event {
    type Target = DAT_EVENT;

    fn deref(&self) -> &DAT_EVENT {
        &self.0
    }
}

macro_rules! views {
    ($($name:ident: $member:ident -> $type:ty;)*) => {$(
        pub fn $name(&self) -> $type {
            // SAFETY: every member is plain data, and all of the event is initialised.
            unsafe { self.event_data.$member }
        }
    )*};
}

impl Event {
    views! {
        dto: dto_completion_event_data -> DAT_DTO_COMPLETION_EVENT_DATA;
        bind: rmr_completion_event_data -> DAT_RMR_BIND_COMPLETION_EVENT_DATA;
        arrival: cr_arrival_event_data -> DAT_CR_ARRIVAL_EVENT_DATA;
        connection: connect_event_data -> DAT_CONNECTION_EVENT_DATA;
        asynch: asynch_error_event_data -> DAT_ASYNCH_ERROR_EVENT_DATA;
        software: software_event_data -> DAT_SOFTWARE_EVENT_DATA;
    }

    /// Of a DTO or a bind.
    pub fn cookie(&self) -> u64 {
        cookie_value(self.dto().user_cookie)
    }

    /// The type of an extension's completion, and its immediate data.
    pub fn extension(&self) -> (DAT_IB_EXT_TYPE, u32) {
        let data = self.extension_data();
        // SAFETY: the union has one member.
        (data.r#type, unsafe { data.val.immed.data })
    }

    pub fn extension_data(&self) -> DAT_IB_EXTENSION_EVENT_DATA {
        // SAFETY: the header lays this plain structure over those words.
        unsafe { self.event_extension_data.as_ptr().cast::<DAT_IB_EXTENSION_EVENT_DATA>().read() }
    }

    /// Of a connection event.
    pub fn private_data(&self) -> Vec<u8> {
        private_data(self.connection().private_data, self.connection().private_data_size)
    }
}

pub(crate) fn private_data(data: DAT_PVOID, size: DAT_COUNT) -> Vec<u8> {
    if size == 0 {
        return Vec::new();
    }
    // SAFETY: the provider keeps this many bytes there while their EP or CR lives.
    unsafe { slice::from_raw_parts(data.cast(), size.try_into().unwrap()) }.to_vec()
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event {:#x}", self.event_number)?;
        if matches!(self.event_number, DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT) {
            let (status, length) = (self.dto().status, self.dto().transfered_length);
            write!(f, " (cookie {}, status {status}, {length} bytes)", self.cookie())?;
        }
        Ok(())
    }
}

impl Evd {
    /// Also gives the number of events left.
    pub fn wait(self, timeout: Duration, threshold: DAT_COUNT) -> (Result<Event, Status>, i32) {
        let mut more = -1;
        let wait = |event| dat!(dat_evd_wait(*self, micros(timeout), threshold, event, &mut more));
        (call::with_output(wait).map(Event), more)
    }

    pub fn dequeue(self) -> Result<Event, Status> {
        try_get!(dat_evd_dequeue(*self)).map(Event)
    }

    #[track_caller]
    pub fn next(self) -> Event {
        let event = self.wait(TIMEOUT, 1).0.unwrap();
        assert_eq!(event.evd_handle, *self);
        event
    }

    #[track_caller]
    pub fn expect(self, number: DAT_EVENT_NUMBER) -> Event {
        let event = self.next();
        assert!(event.event_number == number, "got {event:?}, wanted {number:#x}");
        event
    }

    /// The next event is the success of this DTO.
    #[track_caller]
    pub fn completes(self, cookie: u64, length: usize) -> Event {
        let event = self.ends(cookie, DAT_DTO_SUCCESS);
        assert_eq!(event.dto().transfered_length as usize, length, "the length of {event:?}");
        event
    }

    /// The next event is the completion of this DTO, with this status.
    #[track_caller]
    pub fn ends(self, cookie: u64, status: DAT_DTO_COMPLETION_STATUS) -> Event {
        let event = self.expect(DAT_DTO_COMPLETION_EVENT);
        assert_eq!((event.cookie(), event.dto().status), (cookie, status), "(cookie, status)");
        event
    }

    #[track_caller]
    pub fn is_drained(self) {
        assert_eq!(self.dequeue().unwrap_err().kind(), DAT_QUEUE_EMPTY);
    }

    #[track_caller]
    pub fn stays_empty(self) {
        self.wait(A_WHILE, 1).0.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
    }

    /// Blocks until exactly `count` events are queued, and takes none.
    #[track_caller]
    pub fn fills_to(self, count: DAT_COUNT) {
        eventually(|| {
            let (event, queued) = self.wait(Duration::ZERO, count + 1);
            event.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
            queued == count
        });
    }

    /// Posts a software event that carries `value`.
    pub fn post(self, value: usize) -> Status {
        let mut event = DAT_EVENT { event_number: DAT_SOFTWARE_EVENT, ..Default::default() };
        event.event_data.software_event_data.pointer = value as _;
        dat!(dat_evd_post_se(*self, &event))
    }

    /// The value of the next event, a software one.
    #[track_caller]
    pub fn posted(self) -> usize {
        self.expect(DAT_SOFTWARE_EVENT).software().pointer as usize
    }

    #[track_caller]
    pub fn query(self) -> DAT_EVD_PARAM {
        get!(dat_evd_query(*self, DAT_EVD_FIELD_ALL))
    }
}

impl Cno {
    #[track_caller]
    pub fn attach(self, evd: Evd) {
        ok!(dat_evd_modify_cno(*evd, *self));
    }

    /// The EVD that has an event; `None` at the timeout.
    #[track_caller]
    pub fn wait(self, timeout: Duration) -> Option<Evd> {
        let mut evd = *self;
        let status = dat!(dat_cno_wait(*self, micros(timeout), &mut evd));
        if status == Status(DAT_QUEUE_EMPTY) {
            assert!(evd.is_null());
            return None;
        }
        status.ok();
        Some(Evd(evd))
    }

    #[track_caller]
    pub fn trigger(self) -> Option<Evd> {
        Some(Evd(get!(dat_cno_trigger(*self)))).filter(|evd| !evd.is_null())
    }
}
