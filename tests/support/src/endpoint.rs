//! Endpoints, listeners and connections.

use std::net::SocketAddr;

use crate::*;

/// Attributes that every device can meet.
pub fn ep_attributes() -> DAT_EP_ATTR {
    DAT_EP_ATTR {
        max_message_size: 1 << 30,
        max_rdma_size: 1 << 30,
        max_recv_dtos: 64,
        max_request_dtos: 64,
        max_recv_iov: 4,
        max_request_iov: 4,
        max_rdma_read_in: 4,
        max_rdma_read_out: 4,
        max_rdma_read_iov: 1,
        max_rdma_write_iov: 4,
        srq_soft_hw: DAT_WATERMARK_INFINITE,
        ..Default::default()
    }
}

/// Bytes as DAT calls take them: a size and a pointer.
pub fn data(bytes: &[u8]) -> (DAT_COUNT, DAT_PVOID) {
    let (size, pointer) = list(bytes);
    (size, pointer.cast())
}

/// An empty list has a null pointer.
pub fn list<T>(items: &[T]) -> (DAT_COUNT, *mut T) {
    (
        items.len() as DAT_COUNT,
        if items.is_empty() { null_mut() } else { items.as_ptr().cast_mut() },
    )
}

/// A list of segments.
pub trait Segments: AsRef<[DAT_LMR_TRIPLET]> {}
impl<T: AsRef<[DAT_LMR_TRIPLET]>> Segments for T {}

/// One of the four data transfer operations.
#[derive(Clone, Copy, Debug)]
pub enum Dto {
    Send,
    Recv,
    Write(DAT_RMR_TRIPLET),
    Read(DAT_RMR_TRIPLET),
}

impl Ep {
    #[inline]
    pub fn post(self, dto: Dto, local: impl Segments, id: u64, flags: u32) -> Status {
        let ((count, local), id) = (list(local.as_ref()), cookie(id));
        match &dto {
            Dto::Send => dat!(dat_ep_post_send(*self, count, local, id, flags)),
            Dto::Recv => dat!(dat_ep_post_recv(*self, count, local, id, flags)),
            Dto::Write(to) => dat!(dat_ep_post_rdma_write(*self, count, local, id, to, flags)),
            Dto::Read(from) => dat!(dat_ep_post_rdma_read(*self, count, local, id, from, flags)),
        }
    }

    pub fn send(self, local: impl Segments, cookie: u64) -> Status {
        self.post(Dto::Send, local, cookie, 0)
    }

    pub fn recv(self, local: impl Segments, cookie: u64) -> Status {
        self.post(Dto::Recv, local, cookie, 0)
    }

    pub fn write(self, local: impl Segments, to: DAT_RMR_TRIPLET, cookie: u64) -> Status {
        self.post(Dto::Write(to), local, cookie, 0)
    }

    pub fn read(self, local: impl Segments, from: DAT_RMR_TRIPLET, cookie: u64) -> Status {
        self.post(Dto::Read(from), local, cookie, 0)
    }

    /// With no timeout.
    pub fn connect(self, to: SocketAddr, qualifier: u64, private_data: &[u8]) -> Status {
        self.connect_within(DAT_TIMEOUT_INFINITE, to, qualifier, private_data)
    }

    pub fn connect_within(
        self,
        limit: u32,
        to: SocketAddr,
        qualifier: u64,
        bytes: &[u8],
    ) -> Status {
        let (to, (size, bytes)) = (Address::new(to, to.port().into()), data(bytes));
        dat!(dat_ep_connect(*self, to.as_ptr(), qualifier, limit, size, bytes, 0, 0))
    }

    pub fn disconnect(self, flags: DAT_CLOSE_FLAGS) -> Status {
        dat!(dat_ep_disconnect(*self, flags))
    }

    #[track_caller]
    pub fn query(self) -> DAT_EP_PARAM {
        get!(dat_ep_query(*self, DAT_EP_FIELD_ALL))
    }

    #[track_caller]
    pub fn state(self) -> DAT_EP_STATE {
        self.query().ep_state
    }

    pub fn modify(self, mask: u64, change: impl FnOnce(&mut DAT_EP_PARAM)) -> Status {
        let mut parameters = self.query();
        change(&mut parameters);
        dat!(dat_ep_modify(*self, mask, &parameters))
    }
}

impl Cr {
    #[track_caller]
    pub fn query(self) -> DAT_CR_PARAM {
        get!(dat_cr_query(*self, DAT_CR_FIELD_ALL))
    }

    pub fn private_data(self) -> Vec<u8> {
        let parameters = self.query();
        events::private_data(parameters.private_data, parameters.private_data_size)
    }

    pub fn accept(self, ep: Ep, private_data: &[u8]) -> Status {
        let (size, bytes) = data(private_data);
        dat!(dat_cr_accept(*self, *ep, size, bytes))
    }

    pub fn reject(self, private_data: &[u8]) -> Status {
        let (size, bytes) = data(private_data);
        dat!(dat_cr_reject(*self, size, bytes))
    }
}

impl Evd {
    /// The next event is a connection request.
    #[track_caller]
    pub fn request(self) -> Cr {
        Cr(self.expect(DAT_CONNECTION_REQUEST_EVENT).arrival().cr_handle)
    }
}

/// A public service point on a port that the provider chose.
#[derive(Clone, Copy, Debug)]
pub struct Listener {
    pub psp: Handle,
    pub evd: Evd,
    pub address: SocketAddr,
    pub port: u64,
}

impl Listener {
    /// Its address, with its qualifier as the port.
    pub fn place(&self) -> SocketAddr {
        let mut place = self.address;
        place.set_port(self.port as u16);
        place
    }
}

impl Ia {
    #[track_caller]
    pub fn listen(&self) -> Listener {
        self.listen_with(self.evd(16, DAT_EVD_CR_FLAG), DAT_PSP_CONSUMER_FLAG)
    }

    #[track_caller]
    pub fn listen_with(&self, evd: Evd, flags: DAT_PSP_FLAGS) -> Listener {
        let mut port = 0;
        let psp = Handle(get!(dat_psp_create_any(**self, &mut port, *evd, flags)));
        Listener { psp, evd, address: self.address(), port }
    }

    /// An unconnected side with [`ep_attributes`].
    #[track_caller]
    pub fn side(&self) -> Side {
        self.side_with(|_| ())
    }

    #[track_caller]
    pub fn side_with(&self, change: impl FnOnce(&mut DAT_EP_ATTR)) -> Side {
        let mut attributes = ep_attributes();
        change(&mut attributes);
        self.side_from(|receives, requests, connection| {
            get!(dat_ep_create(**self, *self.pz, *receives, *requests, *connection, &attributes))
        })
    }

    /// A side whose EP `make` creates from its receive, request and connection EVDs.
    #[track_caller]
    pub fn side_from(&self, make: impl FnOnce(Evd, Evd, Evd) -> DAT_EP_HANDLE) -> Side {
        let receives = self.evd(128, DAT_EVD_DTO_FLAG);
        let requests = self.evd(128, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
        let connection = self.evd(16, DAT_EVD_CONNECTION_FLAG);
        let ep = Ep(make(receives, requests, connection));
        Side { ia: self.clone(), ep, receives, requests, connection, buffer: self.buffer(8192) }
    }
}

/// One end of a connection: an EP, its three EVDs and 8 KiB of memory.
#[derive(Clone, Debug)]
pub struct Side {
    pub ia: Ia,
    pub ep: Ep,
    pub receives: Evd,
    pub requests: Evd,
    pub connection: Evd,
    pub buffer: Buffer,
}

impl Side {
    /// Asks to connect, and gives the request as the listener sees it.
    #[track_caller]
    pub fn ask(&self, listener: &Listener, private_data: &[u8]) -> Cr {
        self.ep.connect(listener.address, listener.port, private_data).ok();
        listener.evd.request()
    }

    /// The next connection event is this one, about this EP.
    #[track_caller]
    pub fn sees(&self, number: DAT_EVENT_NUMBER) -> Event {
        let event = self.connection.expect(number);
        assert_eq!(event.connection().ep_handle, *self.ep);
        event
    }

    /// The connection ends, by either of the events that a peer's failure can cause.
    #[track_caller]
    pub fn sees_the_end(&self) {
        let event = self.connection.next();
        let ends = [DAT_CONNECTION_EVENT_BROKEN, DAT_CONNECTION_EVENT_DISCONNECTED];
        assert!(ends.contains(&event.event_number), "{event:?}");
        assert_eq!(self.ep.state(), DAT_EP_STATE_DISCONNECTED);
    }

    /// Moves one message to `peer`, and checks it.
    #[track_caller]
    pub fn tell(&self, peer: &Side, message: &[u8]) {
        peer.ep.recv(peer.buffer.at(0..4096), 101).ok();
        self.ep.send(self.buffer.put(4096, message), 102).ok();
        peer.receives.completes(101, message.len());
        self.requests.completes(102, message.len());
        peer.buffer.holds(0, message);
    }
}

/// Accepts `request`, and waits until both sides know.
#[track_caller]
pub fn establish(client: &Side, request: Cr, server: &Side) {
    request.accept(server.ep, &[]).ok();
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
}

#[track_caller]
pub fn connect(client: &Side, server: &Side) {
    let listener = server.ia.listen();
    establish(client, client.ask(&listener, &[]), server);
    ok!(dat_psp_free(*listener.psp));
    ok!(dat_evd_free(*listener.evd));
}

/// An unconnected client and server, each on an IA of its own.
#[track_caller]
pub fn sides() -> (Side, Side) {
    (Ia::open().side(), Ia::open().side())
}

/// A connected client and server. On iWARP the client should send first.
#[track_caller]
pub fn pair() -> (Side, Side) {
    pair_with(|_| ())
}

#[track_caller]
pub fn pair_with(change: impl Fn(&mut DAT_EP_ATTR)) -> (Side, Side) {
    pair_on(ENTRY, change)
}

#[track_caller]
pub fn pair_on(entry: &str, change: impl Fn(&mut DAT_EP_ATTR)) -> (Side, Side) {
    let [client, server] = [(); 2].map(|()| Ia::open_entry(entry).unwrap().side_with(&change));
    connect(&client, &server);
    (client, server)
}
