//! Running out of a resource at every step of a consumer's life.

use std::{
    thread,
    time::{Duration, Instant},
};

use support::*;

use crate::{
    baseline::Baseline,
    faults::promptly,
    flow::{Flow, SMALL, WINDOW, exchange},
    scarce::{Descriptors, Memory, Scarce, status_bytes},
};

tests![
    without_descriptors_each_call_is_refused_and_then_works,
    without_descriptors_an_evds_first_wait_is_still_woken,
    without_memory_each_call_is_refused_and_then_works,
    without_memory_a_deep_queue_is_still_flushed,
    without_memory_a_queue_that_nobody_empties_refuses_posts,
    absurd_regions_and_adapter_queues_are_refused_at_once,
];

/// Makes calls with nothing to spare, and gives a little each time that one is refused. So the call
/// fails at each of its steps in turn.
pub struct Squeeze<S> {
    scarce: S,
    refused: Vec<&'static str>,
}

impl<S: Scarce> Squeeze<S> {
    #[track_caller]
    fn call<T>(&mut self, name: &'static str, mut call: impl FnMut() -> Result<T, Status>) -> T {
        self.scarce.take_all();
        for times in 0..100 {
            match call() {
                Ok(made) => return made,
                Err(status) => {
                    assert!(status.kind() == DAT_INSUFFICIENT_RESOURCES, "{name}: {status:?}");
                    self.refused.push(name);
                }
            }
            self.scarce.give(times);
        }
        panic!("{name} never works again");
    }

    #[track_caller]
    fn act(&mut self, name: &'static str, mut call: impl FnMut() -> Status) {
        self.call(name, || Some(call()).filter(|status| !status.is_ok()).map_or(Ok(()), Err));
    }

    fn flow(&mut self, ia: &Ia, pages: u64) -> Flow {
        let (pz, flags) = (*ia.pz, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
        let evd = self.call("evd", || try_get!(dat_evd_create(**ia, 128, null_mut(), flags)));
        let attributes = Flow::attributes();
        let ep = self.call("ep", || try_get!(dat_ep_create(**ia, pz, evd, evd, evd, &attributes)));
        let size = Flow::memory_size(SMALL);
        let memory = self.call("lmr", || ia.register(pages, size, DAT_MEM_PRIV_ALL_FLAG));
        let mut flow = Flow::of(Ep(ep), Evd(evd), memory, SMALL);
        (0..WINDOW).for_each(|round| self.act("recv", || flow.post_receive(round)));
        flow
    }

    /// The provider's threads have no call to refuse. They wait for better times, or they end the
    /// attempt with its event; then this gives `None`.
    fn connect(&mut self, ias: &[Ia; 2], to: &Listener, pages: [u64; 2]) -> Option<[Flow; 2]> {
        let mut client = self.flow(&ias[0], pages[0]);
        self.act("connect", || client.connect(to.place(), DAT_TIMEOUT_INFINITE));
        let mut times = 0..100;
        let mut wait = |this: &mut Self| this.scarce.give(times.next().expect("no progress"));
        let request = loop {
            match to.evd.wait(A_WHILE / 4, 1).0 {
                Ok(event) => break Cr(event.arrival().cr_handle),
                Err(_) if client.step(Duration::ZERO) => {
                    client.free_endpoint();
                    return None;
                }
                Err(_) => wait(self),
            }
        };
        let server = self.flow(&ias[1], pages[1]);
        self.act("accept", || server.accept(request));
        let mut flows = [client, server];
        for flow in &mut flows {
            while !flow.step(A_WHILE) {
                wait(self);
            }
        }
        Some(flows)
    }

    fn other_objects(&mut self, ia: &Ia) {
        let agent = DAT_OS_WAIT_PROXY_AGENT::default();
        let cno = self.call("cno", || try_get!(dat_cno_create(**ia, agent)));
        let flags = DAT_EVD_DTO_FLAG;
        let evd = self.call("evd", || try_get!(dat_evd_create(**ia, 4, cno, flags)));
        self.act("resize", || dat!(dat_evd_resize(evd, 2000)));
        let pz = self.call("pz", || try_get!(dat_pz_create(**ia)));
        self.call("rmr", || try_get!(dat_rmr_create(pz)));
        let mut shape = DAT_SRQ_ATTR { max_recv_dtos: 200, max_recv_iov: 1, low_watermark: 0 };
        self.call("srq", || try_get!(dat_srq_create(**ia, pz, &mut shape)));
    }

    /// A consumer's whole life. Of its calls, those `named` must have been refused.
    pub fn live_without(scarce: S, named: &[&str]) {
        let baseline = Baseline::take();
        let pages = [(); 2].map(|()| map_pages(None, Flow::memory_size(SMALL)));
        // libdat2 reports a provider that it cannot load as one that does not exist.
        let loaded = Ia::open();
        let mut this = Self { scarce, refused: Vec::with_capacity(4096) };
        let ias = [(); 2].map(|()| this.call("open", || Ia::open_entry(ENTRY)));
        this.other_objects(&ias[0]);

        let far = &ias[1];
        let flags = DAT_EVD_CR_FLAG;
        let evd = Evd(this.call("evd", || try_get!(dat_evd_create(**far, 8, null_mut(), flags))));
        let mut port = 0;
        let psp = this.call("listen", || try_get!(dat_psp_create_any(**far, &mut port, *evd, 0)));
        let listener = Listener { psp: Handle(psp), evd, address: far.address(), port };
        let connected = this.connect(&ias, &listener, pages);

        // What exists goes on working, and can be ended, with nothing to spare.
        this.scarce.give_all();
        let mut flows = connected.unwrap_or_else(|| Flow::pair(&ias[0], far, &listener, SMALL));
        this.scarce.take_all();
        exchange(&mut flows, 40);
        let [mut client, mut server] = flows;
        client.hang_up(DAT_CLOSE_ABRUPT_FLAG);
        server.free_endpoint();
        drop((ias, loaded));

        this.scarce.give_all();
        for name in named {
            assert!(this.refused.contains(name), "{name} was never refused");
        }
        drop(this);
        baseline.assert_flat();
    }
}

fn without_descriptors_each_call_is_refused_and_then_works() {
    let on_tcp = ["open", "cno", "evd", "listen", "connect"];
    Squeeze::live_without(Descriptors::default(), &on_tcp[..fabric().pick(5, 3, 3)]);
}

fn without_descriptors_an_evds_first_wait_is_still_woken() {
    let ia = Ia::open();
    let mut descriptors = Descriptors::default();
    for flags in [DAT_EVD_SOFTWARE_FLAG, DAT_EVD_SOFTWARE_FLAG | DAT_EVD_DTO_FLAG] {
        let evd = ia.evd(4, flags);
        descriptors.take_all();
        thread::scope(|scope| {
            let waiter = scope.spawn(move || evd.wait(TIMEOUT, 1).0.map(drop));
            eventually(|| evd.dequeue().is_err_and(|it| it.kind() == DAT_INVALID_STATE));
            let start = Instant::now();
            evd.post(1).ok();
            waiter.join().unwrap().unwrap();
            assert!(start.elapsed() < TIMEOUT / 2, "only its timeout has ended the wait");
        });
        descriptors.give_all();
    }
}

fn without_memory_each_call_is_refused_and_then_works() {
    let all = ["open", "cno", "evd", "resize", "srq", "ep", "lmr", "listen", "connect", "accept"];
    Squeeze::live_without(Memory::new(), &all);
}

const DEEP: u64 = 8000;

fn deep_receiver() -> (Side, Side) {
    let client = Ia::open().side_with(|it| it.max_recv_dtos = DEEP as DAT_COUNT);
    let server = Ia::open().side();
    connect(&client, &server);
    (client, server)
}

/// Far more events than the EVD's length, which the provider has promised to hold.
fn without_memory_a_deep_queue_is_still_flushed() {
    let mut memory = Memory::new();
    let (client, _server) = deep_receiver();
    memory.take_all();
    (0..DEEP).for_each(|id| client.ep.recv(client.buffer.at(0..8), id).ok());
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    (0..DEEP).for_each(|id| _ = client.receives.ends(id, DAT_DTO_ERR_FLUSHED));
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    memory.give_all();
}

/// On a disconnected endpoint each post is an event at once.
fn without_memory_a_queue_that_nobody_empties_refuses_posts() {
    let mut memory = Memory::new();
    let (client, _server) = deep_receiver();
    let post = |id| client.ep.recv(client.buffer.at(0..8), id);
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    memory.take_all();
    let taken = (0..2 * DEEP).take_while(|&id| post(id).is_ok()).count() as u64;
    post(taken).is(DAT_INSUFFICIENT_RESOURCES);
    (0..taken).for_each(|id| _ = client.receives.ends(id, DAT_DTO_ERR_FLUSHED));
    post(taken).ok();
    memory.give_all();
}

/// tests/consumer has the counts that calls on an open adapter take.
fn absurd_regions_and_adapter_queues_are_refused_at_once() {
    let (ia, pages) = (Ia::open(), map_pages(None, 4096));
    let name = std::ffi::CString::new(ENTRY).unwrap();
    let peak = status_bytes("VmHWM");
    promptly(|| {
        for length in [1 << 40, 1 << 47, 1 << 63, usize::MAX - 4096, usize::MAX] {
            let status = ia.register(pages, length, DAT_MEM_PRIV_ALL_FLAG).unwrap_err();
            let refusals = [DAT_INVALID_PARAMETER, DAT_LENGTH_ERROR, DAT_INSUFFICIENT_RESOURCES];
            assert!(refusals.contains(&status.kind()), "{length:#x} bytes: {status:?}");
        }
        for (length, refusal) in [
            (-1, DAT_INVALID_PARAMETER),
            (i32::MIN, DAT_INVALID_PARAMETER),
            (i32::MAX, DAT_INSUFFICIENT_RESOURCES),
        ] {
            let (name, mut evd, mut opened) = (name.as_ptr().cast_mut(), null_mut(), null_mut());
            fails!(refusal, dat_ia_openv(name, length, &mut evd, &mut opened, 2, 0, 0));
        }
    });
    assert!(status_bytes("VmHWM") < peak + 4 * MIB as u64);
    ia.register(pages, 4096, DAT_MEM_PRIV_ALL_FLAG).unwrap();
}
