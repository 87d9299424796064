//! The seam's QP, which is a connection.
#![forbid(unsafe_code)]

use std::{
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use iwarp::{
    mpa::{MpaConfig, Role},
    stream::{Stream, memory::Accessor},
};
use rustix_futex_sync::Mutex;

use super::{
    Tcp,
    connection::{Connection, ConnectionState, Phase},
    dial::Dial,
    listener::ConnRequest,
    mr::Mr,
    socket::Socket,
};
use crate::{
    error::{Error, Resource, Result},
    transport::{
        self, Address, CmEvent, EventHandler, Flush, Hold, QpInitAttr, QueueCaps, SendWr, Sge,
    },
};

const FULL: Error = Error::out_of(Resource::Qp);

pub struct ConnectedQp(Arc<Connection>);

impl ConnectedQp {
    pub(super) fn new(
        adapter: &Tcp,
        attr: &QpInitAttr<'_, Tcp>,
        request: Option<&ConnRequest>,
        handler: EventHandler<CmEvent>,
    ) -> Result<Self> {
        let (engine, attributes, mut caps) = (&adapter.engine, &adapter.attributes, attr.caps);
        let receives = match attr.shared {
            Some(shared) => {
                // Its own queue holds the one receive that it is filling.
                caps.receives = QueueCaps { depth: 1, ..shared.caps() };
                shared.reserve_in(&attr.receives.queue)?
            }
            None => Arc::new(attr.receives.queue.reserve(caps.receives.depth)?),
        };
        let token = engine.new_token();
        let accessor = Accessor { pd: attr.pd.0, qp_num: token };
        let receive_pd = attr.shared.map_or(accessor.pd, |shared| shared.pd());
        let stream = Stream::new(accessor, receive_pd, &caps, attributes.max_inline)?;
        let phase = match request {
            Some(request) => Phase::Requested(request.pending.clone()),
            None => Socket::outgoing(adapter.address, adapter.type_of_service)
                .map(Phase::Idle)
                .map_err(Error::lacking(Resource::Device, "create a socket"))?,
        };
        let (ird, ord) = (caps.ird as u16, caps.ord as u16);
        let connection = Arc::new(Connection {
            engine: engine.clone(),
            token,
            requests: attr.requests.queue.reserve(caps.requests.depth + 1)?,
            receives,
            shared: attr.shared.cloned(),
            handler,
            config: MpaConfig { crc: adapter.crc, ird, ord },
            local_port: request.map_or(0, |request| request.pending.local_port()).into(),
            state: Mutex::new(ConnectionState { phase, stream }),
        });
        engine.insert(token, connection.clone())?;
        Ok(Self(connection))
    }
}

impl transport::ConnectedQp for ConnectedQp {
    type Mw = Mr;

    fn qp_num(&self) -> u32 {
        self.0.token
    }

    fn local_port(&self) -> u16 {
        self.0.local_port.load(Relaxed)
    }

    fn is_reliable(&self) -> bool {
        true
    }

    fn holds(&self) -> Option<Vec<Hold>> {
        let stream = &self.0.state.try_lock()?.stream;
        let input = stream.awaits_receive().then_some(Hold::NoReceive);
        Some(input.into_iter().chain(stream.wants_writable().then_some(Hold::SocketFull)).collect())
    }

    fn connect(&self, peer: Address, private_data: &[u8]) -> Result<(), CmEvent> {
        let peer = peer.socket_address().ok_or(CmEvent::Refused)?;
        let (state, now) = (&mut *self.0.state.lock(), Instant::now());
        let Phase::Idle(socket) = mem::replace(&mut state.phase, Phase::Ended) else {
            return Err(CmEvent::Broken("the QP was not made to connect".into()));
        };
        let dial = Dial::new(peer, self.0.config.request(private_data), now);
        state.phase = Phase::Dialing(socket, Box::new(dial));
        self.0.dial(state, now)
    }

    fn accept(&self, private_data: &[u8]) -> Result<(), CmEvent> {
        let broken = |why: &str| CmEvent::Broken(why.into());
        let state = &mut *self.0.state.lock();
        let Phase::Requested(pending) = mem::replace(&mut state.phase, Phase::Ended) else {
            return Err(broken("the QP was not made to accept"));
        };
        let socket = pending.take_socket().ok_or_else(|| broken("the request has its answer"))?;
        let (reply, negotiated) = self.0.config.accept(&pending.mpa_frame, private_data);
        let reply = reply.encode(Role::Responder);
        // Before the reply, so that no event which the peer causes in answer to it comes first.
        self.0.report_established(Vec::new());
        // The first write to a socket is never short.
        if socket.is_closed_by_peer() || socket.send(&reply) != Ok(reply.len()) {
            return Err(broken("the peer gave up before the accept"));
        }
        self.0.open(state, (socket, pending.peer), negotiated);
        Ok(())
    }

    #[inline]
    fn post_send(&self, work: SendWr<'_, Mr>) -> Result<()> {
        let state = &mut *self.0.state.lock();
        state.stream.post_send(&work).map_err(|_| FULL)?;
        if matches!(state.phase, Phase::Stopped) {
            self.0.stop(state);
        } else if !state.stream.wants_writable() {
            self.0.drive(state, |_, _| Ok(0));
        }
        Ok(())
    }

    #[inline]
    fn post_recv(&self, id: u64, segments: &[Sge]) -> Result<()> {
        let state = &mut *self.0.state.lock();
        state.stream.post_recv(id, segments).map_err(|_| FULL)?;
        self.0.resume(state);
        Ok(())
    }

    fn disconnect(&self) -> Flush {
        self.0.stop(&mut self.0.state.lock());
        Flush::Done
    }
}

impl Drop for ConnectedQp {
    fn drop(&mut self) {
        self.0.stop(&mut self.0.state.lock());
        self.0.engine.remove(self.0.token);
    }
}
