//! The caller's handle on a connection.

use std::{
    mem,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use dat_sys::{DAT_RESOURCE_DEVICE, DAT_RESOURCE_TEP};
use rustix_futex_sync::Mutex;

use super::{
    Tcp,
    burst::Burst,
    connection::{Connection, Phase, State},
    dial::Dial,
    listener::Request,
    region::Region,
    socket::Socket,
    stream::{Stream, memory::Owner},
    wire::handshake::{Role, Wishes},
};
use crate::{
    error::{Error, Result, ensure},
    transport::{self, ChannelEvent, ChannelPlan, Flush, Observer, QueueShape, Segment, Work},
};

const FULL: Error = Error::resources(DAT_RESOURCE_TEP);

pub struct Channel(Arc<Connection>);

impl Channel {
    pub(super) fn new(
        adapter: &Tcp,
        plan: &ChannelPlan<'_, Tcp>,
        request: Option<&Request>,
        observer: Observer<ChannelEvent>,
    ) -> Result<Self> {
        let (engine, attributes, mut shape) = (&adapter.engine, &adapter.attributes, plan.shape);
        let receives = match plan.shared {
            Some(shared) => {
                // Its own queue holds the one receive that it is filling.
                shape.receives = QueueShape { depth: 1, ..shared.shape() };
                shared.promise(&plan.receives.queue)?
            }
            None => Arc::new(plan.receives.queue.promise(shape.receives.depth)?),
        };
        let token = engine.new_token();
        let owner = Owner { zone: plan.zone.0, channel: token };
        let receive_zone = plan.shared.map_or(owner.zone, |shared| shared.zone());
        let stream = Stream::new(owner, receive_zone, &shape, attributes.max_inline)?;
        let phase = match request {
            Some(request) => Phase::Offered(request.offer.clone()),
            None => Socket::outgoing(attributes.address, adapter.type_of_service)
                .map(Phase::Idle)
                .map_err(Error::lacking(DAT_RESOURCE_DEVICE, "create a socket"))?,
        };
        let (reads_in, reads_out) = (shape.reads_in as u16, shape.reads_out as u16);
        let connection = Arc::new(Connection {
            engine: engine.clone(),
            token,
            requests: plan.requests.queue.promise(shape.requests.depth + 1)?,
            receives,
            shared: plan.shared.cloned(),
            observer,
            wishes: Wishes { crc: adapter.crc, reads_in, reads_out },
            local_port: request.map_or(0, |request| request.offer.local_port()).into(),
            state: Mutex::new(State { phase, stream, burst: Burst::default() }),
        });
        engine.insert(token, connection.clone())?;
        Ok(Self(connection))
    }
}

impl transport::Channel for Channel {
    type Window = Region;

    fn number(&self) -> u32 {
        self.0.token
    }

    fn local_port(&self) -> u16 {
        self.0.local_port.load(Relaxed)
    }

    fn is_reliable(&self) -> bool {
        true
    }

    fn connect(&self, peer: SocketAddr, private_data: &[u8]) -> Result<(), ChannelEvent> {
        let (state, now) = (&mut *self.0.state.lock(), Instant::now());
        let Phase::Idle(socket) = mem::replace(&mut state.phase, Phase::Ended) else {
            return Err(ChannelEvent::Broken("the channel was not made to connect".into()));
        };
        let dial = Dial::new(peer, self.0.wishes.request(private_data), now);
        state.phase = Phase::Dialing(socket, Box::new(dial));
        self.0.dial(state, now)
    }

    fn accept(&self, private_data: &[u8]) -> Result<(), ChannelEvent> {
        let broken = |why: &str| ChannelEvent::Broken(why.into());
        let state = &mut *self.0.state.lock();
        let Phase::Offered(offer) = mem::replace(&mut state.phase, Phase::Ended) else {
            return Err(broken("the channel was not made to accept"));
        };
        let socket = offer.take_socket().ok_or_else(|| broken("the request has its answer"))?;
        let (reply, terms) = self.0.wishes.accept(&offer.greeting, private_data);
        let reply = reply.encode(Role::Responder);
        // The first write to a socket is never short.
        if socket.is_deserted() || socket.send(&reply) != Ok(reply.len()) {
            return Err(broken("the peer gave up before the accept"));
        }
        self.0.open(state, (socket, offer.peer), terms, Vec::new());
        Ok(())
    }

    #[inline]
    fn post(&self, work: Work<'_, Region>) -> Result<()> {
        let engine = &self.0.engine;
        let (stays, mut state) = (engine.stays.note_post(work.length), self.0.state.lock());
        // SAFETY: as on a verbs device, the consumer vouches for what it sends inline.
        ensure(unsafe { state.stream.post(&work) }, FULL)?;
        if matches!(state.phase, Phase::Stopped) {
            self.0.stop(&mut state);
        }
        self.0.submit(&mut state, work.length);
        drop(state);
        stays.inspect(|&messages| engine.stays.stay(engine, messages));
        Ok(())
    }

    #[inline]
    fn post_receive(&self, id: u64, segments: &[Segment]) -> Result<()> {
        let state = &mut *self.0.state.lock();
        ensure(state.stream.post_receive(id, segments), FULL)?;
        self.0.resume(state);
        Ok(())
    }

    fn stop(&self) -> Flush {
        self.0.stop(&mut self.0.state.lock());
        Flush::Done
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.0.stop(&mut self.0.state.lock());
        self.0.engine.remove(self.0.token);
    }
}
