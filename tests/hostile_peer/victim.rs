//! An adapter under attack: guarded memory, and a second connection that must come to no harm.

use std::net::TcpListener;

use support::*;

use crate::peer::*;

/// Of each region, and of the guards around it.
pub const SIZE: usize = 100_000;
const REGIONS: usize = 5;

pub struct Victim {
    pub ia: Ia,
    pub listener: Listener,
    /// With every right.
    pub open: Buffer,
    /// With local rights only.
    pub local: Buffer,
    pub read_only: Buffer,
    /// With every right, in another protection zone.
    pub foreign: Buffer,
    /// Had every right, and is freed.
    pub freed: Buffer,
    /// All of the above, and the guards. It gives a peer no right.
    all: Buffer,
    bystanders: (Side, Side),
}

impl Victim {
    pub fn new() -> Self {
        let ia = Ia::open();
        let all = ia.buffer_with((2 * REGIONS + 1) * SIZE, DAT_MEM_PRIV_LOCAL_READ_FLAG);
        all.put(0, &pattern(1, all.length));
        let mut elsewhere = ia.clone();
        elsewhere.pz = Handle(get!(dat_pz_create(*ia)));
        let region = |ia: &Ia, index: usize, rights| {
            ia.register(all.address + ((2 * index + 1) * SIZE) as u64, SIZE, rights).unwrap()
        };
        let every = DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
        let freed = region(&ia, 4, every);
        ok!(dat_lmr_free(*freed.lmr));
        let bystanders = (Ia::open().side(), ia.side());
        connect(&bystanders.0, &bystanders.1);
        Self {
            listener: ia.listen(),
            open: region(&ia, 0, every),
            local: region(&ia, 1, DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG),
            read_only: region(&ia, 2, DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG),
            foreign: region(&elsewhere, 3, every),
            freed,
            all,
            bystanders,
            ia,
        }
    }

    /// Accepts a peer that sends `request`, and gives the reply too.
    pub fn answer(&self, request: &[u8]) -> (Peer, Side, Vec<u8>) {
        let (mut peer, side) = (Peer::dial(&self.listener), self.ia.side());
        peer.raw(request);
        self.listener.evd.request().accept(side.ep, b"yes").ok();
        side.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        let reply = peer.mpa_frame();
        peer.crc = reply[16] & CRC != 0;
        (peer, side, reply)
    }

    /// A connection on which either end may speak, with four reads each way.
    pub fn admit(&self, crc: bool) -> (Peer, Side) {
        let (flags, counts) =
            (ENHANCED | (u8::from(crc) * CRC), counts(PEER_TO_PEER | 4, BY_WRITE | 4));
        let (peer, side, _) = self.answer(&mpa_frame(REQUEST, flags, 2, &counts));
        assert_eq!(peer.crc, crc);
        peer.say(&tagged(WRITE, 0, 0, &[]));
        (peer, side)
    }

    /// Starts to connect to a scripted responder.
    pub fn call(&self) -> (TcpListener, Side) {
        let (listener, side) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.ia.side());
        let address = listener.local_addr().unwrap();
        side.ep.connect(address, address.port().into(), b"hello").ok();
        (listener, side)
    }

    /// No byte has changed, and the other connection works both ways.
    #[track_caller]
    pub fn is_unharmed(&self) {
        self.all.holds(0, &pattern(1, self.all.length));
        let (far, near) = &self.bystanders;
        far.tell(near, b"still there?");
        near.tell(far, b"still here");
    }

    /// Undoes a change that was allowed.
    pub fn restore(&self, region: &Buffer, part: std::ops::Range<usize>) {
        let start = (region.address - self.all.address) as usize + part.start;
        self.all.put(start, &pattern(1, self.all.length)[start..][..part.len()]);
    }
}
