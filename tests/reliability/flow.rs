//! Traffic in which every byte and every completion is checked, for faults to interrupt.
//!
//! In each round the client sends a message and the server echoes it. In every fourth, the client
//! first writes to the server and reads from it. [`WINDOW`] rounds are in flight, and half of the
//! sends and all writes are suppressed. A round's number decides its length and its bytes, so a
//! message that is lost, doubled, cut or out of order fails a comparison.

use std::{
    net::SocketAddr,
    ops::Range,
    slice,
    sync::LazyLock,
    time::{Duration, Instant},
};

use support::*;

use crate::{outstanding::Outstanding, random::Random};

pub const WINDOW: u64 = 8;
/// Sizes for a flow's longest message.
pub const SMALL: usize = 4096;
pub const LARGE: usize = 128 << 10;

/// Messages start at this many places of `SOURCE`.
const PLACES: usize = 4093;
const DEPTH: usize = 32;
/// Set in the cookies of receives.
const RECEIVE: u64 = 1 << 63;

static SOURCE: LazyLock<Vec<u8>> = LazyLock::new(|| Random(1).bytes(PLACES + LARGE));

/// A flow's memory is a copy of `SOURCE`, then one slot of each kind for each round in flight.
#[derive(Clone, Copy)]
enum Slot {
    Received,
    Written,
    Read,
}

pub struct Flow {
    pub ep: Ep,
    /// For all of the endpoint's events.
    pub evd: Evd,
    pub memory: Buffer,
    /// Messages that have arrived and were right.
    pub received: u64,
    /// The client starts no round beyond this.
    pub rounds: u64,
    /// The connection's last event.
    pub end: Option<DAT_EVENT_NUMBER>,
    pub established: bool,
    pub interruptions: u64,
    longest: usize,
    is_client: bool,
    /// We have disconnected or seen the end, and start no more rounds.
    is_leaving: bool,
    is_freed: bool,
    /// The peer's address and key. Only a client needs them.
    theirs: (u64, u32),
    sent: u64,
    posts: u64,
    /// With the round, of a read.
    requests: Outstanding<Option<u64>>,
    receives: Outstanding<u64>,
}

impl Flow {
    pub fn attributes() -> DAT_EP_ATTR {
        let depth = DEPTH as DAT_COUNT;
        DAT_EP_ATTR { max_recv_dtos: depth, max_request_dtos: depth, ..ep_attributes() }
    }

    pub fn memory_size(longest: usize) -> usize {
        PLACES + longest * (1 + 3 * WINDOW as usize)
    }

    pub fn new(ia: &Ia, longest: usize) -> Self {
        let evd = ia.evd(128, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
        let ep = Ep(get!(dat_ep_create(**ia, *ia.pz, *evd, *evd, *evd, &Self::attributes())));
        let mut flow = Self::of(ep, evd, ia.buffer(Self::memory_size(longest)), longest);
        (0..WINDOW).for_each(|round| flow.post_receive(round).ok());
        flow
    }

    /// The caller posts the receives of the first [`WINDOW`] rounds.
    pub fn of(ep: Ep, evd: Evd, memory: Buffer, longest: usize) -> Self {
        memory.put(0, &SOURCE[..PLACES + longest]);
        Self {
            ep,
            evd,
            memory,
            received: 0,
            rounds: u64::MAX,
            end: None,
            established: false,
            interruptions: 0,
            longest,
            is_client: false,
            is_leaving: false,
            is_freed: false,
            theirs: (0, 0),
            sent: 0,
            posts: 0,
            requests: Outstanding::new(),
            receives: Outstanding::new(),
        }
    }

    /// A client that has connected. It starts its first rounds with its next step.
    #[track_caller]
    pub fn to(ia: &Ia, server: SocketAddr, longest: usize) -> Self {
        let mut flow = Self::new(ia, longest);
        flow.connect(server, DAT_TIMEOUT_INFINITE).ok();
        flow.run_until(|it| it.established);
        flow
    }

    /// The server for a client's request.
    pub fn answer(ia: &Ia, request: Cr) -> Self {
        let longest = usize::from_le_bytes(*request.private_data().first_chunk().unwrap());
        let flow = Self::new(ia, longest);
        flow.accept(request).ok();
        flow
    }

    /// A connected client and server.
    #[track_caller]
    pub fn pair(near: &Ia, far: &Ia, listener: &Listener, longest: usize) -> [Self; 2] {
        let mut client = Self::new(near, longest);
        client.connect(listener.place(), DAT_TIMEOUT_INFINITE).ok();
        let server = Self::answer(far, listener.evd.request());
        let mut both = [client, server];
        both.iter_mut().for_each(|flow| flow.run_until(|it| it.established));
        both
    }

    pub fn connect(&mut self, server: SocketAddr, timeout: DAT_TIMEOUT) -> Status {
        self.is_client = true;
        self.ep.connect_within(timeout, server, server.port().into(), &self.longest.to_le_bytes())
    }

    pub fn accept(&self, request: Cr) -> Status {
        let ours = [self.memory.address, self.memory.rkey.into()].map(u64::to_le_bytes);
        request.accept(self.ep, ours.as_flattened())
    }

    /// Posts what is due, then books one event if one comes in time. Says whether one did.
    #[track_caller]
    pub fn step(&mut self, timeout: Duration) -> bool {
        self.feed();
        self.listen(timeout)
    }

    /// Posts what is due.
    pub fn feed(&mut self) {
        let limit = match self.is_client {
            true => self.rounds.min(self.received + WINDOW),
            false => self.received,
        };
        // So few requests that a read has ended before its slot comes round again.
        while self.established
            && !self.is_leaving
            && self.sent < limit
            && self.requests.len() < WINDOW as usize
        {
            self.start(self.sent);
            self.sent += 1;
        }
    }

    /// Steps until `done`. The connection must last that long.
    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        while !done(self) {
            assert_eq!(self.end, None, "the connection ended after {} messages", self.received);
            assert!(self.step(TIMEOUT), "nothing came after {} messages", self.received);
        }
    }

    /// Takes `count` more messages, and leaves a full window in flight.
    #[track_caller]
    pub fn run(&mut self, count: u64) {
        let goal = self.received + count;
        if fabric() == Fabric::Iwarp && self.sent == 0 {
            self.get_through();
        }
        self.run_until(|it| it.received >= goal);
        self.feed();
    }

    /// A client lets the rounds in flight finish. All must succeed.
    #[track_caller]
    pub fn settle(&mut self) {
        self.rounds = self.sent;
        self.run_until(|it| it.received == it.sent && !it.requests.expects_an_event());
        assert!(!self.requests.has_failed() && !self.receives.has_failed());
        self.rounds = u64::MAX;
    }

    /// Steps until the connection ends, and checks that all work has. Gives the last event.
    #[track_caller]
    pub fn run_out(&mut self, timeout: Duration) -> DAT_EVENT_NUMBER {
        while self.end.is_none() {
            assert!(self.step(timeout), "the connection did not end");
        }
        self.close_the_books()
    }

    /// [`Self::run_out`] for a client whose peer has been killed. Only a request that goes
    /// unanswered shows that on ucm.
    #[track_caller]
    pub fn run_out_alone(&mut self) -> DAT_EVENT_NUMBER {
        if manager() == Manager::Ucm {
            while self.end.is_none() && self.step(5 * A_WHILE) {}
            self.probe();
        }
        self.run_out(TIMEOUT)
    }

    /// Disconnects, and checks that all work ends. An abrupt disconnect waits for nobody.
    #[track_caller]
    pub fn hang_up(&mut self, how: DAT_CLOSE_FLAGS) -> DAT_EVENT_NUMBER {
        self.ep.disconnect(how).ok();
        self.is_leaving = true;
        self.run_out(if how == DAT_CLOSE_ABRUPT_FLAG { Duration::ZERO } else { TIMEOUT })
    }

    /// Frees the endpoint, connected or not, and checks that all work has ended.
    #[track_caller]
    pub fn free_endpoint(&mut self) {
        ok!(dat_ep_free(*self.ep));
        self.is_freed = true;
        self.close_the_books();
    }

    /// Frees everything, unmaps the memory and checks that no event is left.
    #[track_caller]
    pub fn free(mut self) {
        self.free_endpoint();
        ok!(dat_lmr_free(*self.memory.lmr));
        ok!(dat_evd_free(*self.evd));
        // SAFETY: the pages were mapped for this flow, which ends here.
        assert_eq!(unsafe { libc::munmap(self.memory.address as _, self.memory.length) }, 0);
    }

    /// A client reads a byte that it does not need, which the peer's side must answer.
    pub fn probe(&mut self) {
        // No round with a read uses this slot.
        let sink = self.slot(Slot::Read, 0, 1);
        self.post(Dto::Read(self.theirs().remote(0..1)), sink, false, None);
    }

    pub fn post_receive(&mut self, round: u64) -> Status {
        let slot = self.slot(Slot::Received, round, self.longest);
        let status = self.ep.recv(self.memory.at(slot), RECEIVE | round);
        if status.is_ok() {
            self.receives.post(RECEIVE | round, 0, round);
        }
        status
    }

    /// Soft-iWARP's kernel overlooks frames that arrive during the server's accept, until another
    /// does. So the first round goes alone, and a silence is broken with a write.
    #[track_caller]
    fn get_through(&mut self) {
        let (rounds, start) = (std::mem::replace(&mut self.rounds, 1), Instant::now());
        while self.received == 0 {
            assert!(self.end.is_none() && start.elapsed() < TIMEOUT, "the first round is lost");
            if !self.step(25 * A_WHILE) && self.established {
                crate::scale::record("a first message waited for a second");
                // No round with a write uses this slot.
                let unused = self.theirs().remote(self.slot(Slot::Written, 0, 1));
                self.post(Dto::Write(unused), 0..1, false, None);
            }
        }
        self.rounds = rounds;
    }

    #[track_caller]
    fn post_round(&mut self, round: u64) {
        self.feed();
        while self.sent <= round {
            assert!(self.end.is_none() && self.listen(TIMEOUT), "round {round} cannot start");
            self.feed();
        }
    }

    /// Work posted after the end, but before we knew of it, is flushed behind the last event.
    #[track_caller]
    fn close_the_books(&mut self) -> DAT_EVENT_NUMBER {
        while self.listen(Duration::ZERO) {}
        self.requests.close();
        self.receives.close();
        self.end.expect("the connection has no last event")
    }

    #[track_caller]
    fn listen(&mut self, timeout: Duration) -> bool {
        let start = Instant::now();
        loop {
            match self.evd.wait(timeout.saturating_sub(start.elapsed()), 1).0 {
                Ok(event) => {
                    self.book(&event);
                    return true;
                }
                Err(status) if status.kind() == DAT_INTERRUPTED_CALL => self.interruptions += 1,
                Err(status) => {
                    status.is(DAT_TIMEOUT_EXPIRED);
                    return false;
                }
            }
        }
    }

    #[track_caller]
    pub fn book(&mut self, event: &Event) {
        if event.event_number != DAT_DTO_COMPLETION_EVENT {
            assert_eq!(event.connection().ep_handle, *self.ep);
            assert_eq!(self.end, None, "{event:?} follows the connection's last");
            match event.event_number {
                DAT_CONNECTION_EVENT_ESTABLISHED => self.establish(event),
                number => (self.end, self.is_leaving) = (Some(number), true),
            }
            return;
        }
        assert_eq!(event.dto().ep_handle, *self.ep);
        let is_late = self.end.is_some() && event.dto().status != DAT_DTO_ERR_FLUSHED;
        assert!(!is_late, "{event:?} follows the connection's last event");
        if event.cookie() & RECEIVE == 0 {
            if let Some(Some(round)) = self.requests.complete(event) {
                self.check(Slot::Read, round);
            }
        } else if let Some(round) = self.receives.complete(event) {
            assert_eq!(event.dto().transfered_length as usize, self.content(round).len());
            self.check(Slot::Received, round);
            if !self.is_client && has_rdma(round) {
                self.check(Slot::Written, round);
            }
            self.received += 1;
            if !self.is_freed {
                self.post_receive(round + WINDOW).ok();
            }
        }
    }

    fn establish(&mut self, event: &Event) {
        assert!(!std::mem::replace(&mut self.established, true), "established twice");
        if self.is_client {
            let data = event.private_data();
            let word = |at: usize| u64::from_le_bytes(*data[at..].first_chunk().unwrap());
            self.theirs = (word(0), word(8) as u32);
        }
    }

    fn start(&mut self, round: u64) {
        let content = self.content(round);
        if self.is_client && has_rdma(round) {
            let theirs = self.theirs();
            let [written, read] =
                [Slot::Written, Slot::Read].map(|kind| self.slot(kind, round, content.len()));
            self.post(Dto::Write(theirs.remote(written)), content.clone(), true, None);
            self.post(Dto::Read(theirs.remote(content.clone())), read, false, Some(round));
        }
        self.post(Dto::Send, content, round.is_multiple_of(2), None);
    }

    fn theirs(&self) -> Buffer {
        Buffer { address: self.theirs.0, rkey: self.theirs.1, ..self.memory }
    }

    fn post(&mut self, dto: Dto, local: Range<usize>, suppressed: bool, read: Option<u64>) {
        let flags = if suppressed { DAT_COMPLETION_SUPPRESS_FLAG } else { 0 };
        self.posts += 1;
        self.ep.post(dto, self.memory.at(local), self.posts, flags).ok();
        self.requests.post(self.posts, flags, read);
    }

    /// Where in `SOURCE` a round's bytes are. One message in four may be long.
    fn content(&self, round: u64) -> Range<usize> {
        let mut random = Random(round);
        let longest = if random.one_in(4) { self.longest } else { 128 };
        let start = (round % PLACES as u64) as usize;
        start..start + 8 + random.below(longest - 7)
    }

    fn slot(&self, kind: Slot, round: u64, length: usize) -> Range<usize> {
        let index = 1 + kind as u64 * WINDOW + round % WINDOW;
        let start = PLACES + index as usize * self.longest;
        start..start + length
    }

    #[track_caller]
    fn check(&self, kind: Slot, round: u64) {
        let wanted = &SOURCE[self.content(round)];
        let start = self.memory.address as usize + self.slot(kind, round, 0).start;
        // SAFETY: the slot lies in our mapping, and its transfer has ended.
        let held = unsafe { slice::from_raw_parts(start as *const u8, wanted.len()) };
        assert!(held == wanted, "round {round} has wrong bytes in its slot {}", kind as u8);
    }
}

fn has_rdma(round: u64) -> bool {
    round % 4 == 1
}

/// Steps both ends in turn until the client has taken `count` more messages.
#[track_caller]
pub fn exchange([client, server]: &mut [Flow; 2], count: u64) {
    for _ in 0..count {
        // Each end must have posted the message that the other waits for.
        let round = client.received;
        client.post_round(round);
        server.post_round(round);
        client.run_until(|it| it.received > round);
    }
    client.feed();
}

/// The two events with which a connection that was established can end.
#[track_caller]
pub fn assert_ended(event: DAT_EVENT_NUMBER) {
    let ends = [DAT_CONNECTION_EVENT_DISCONNECTED, DAT_CONNECTION_EVENT_BROKEN];
    assert!(ends.contains(&event), "the connection ended with {event:#x}");
}

/// Makes what all flows share, so that it is not taken for a leak.
pub fn prepare() {
    LazyLock::force(&SOURCE);
}
