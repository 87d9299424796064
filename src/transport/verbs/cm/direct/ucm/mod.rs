//! ucm's wire: the protocol's endpoint, on one UD queue pair.

mod outbox;
mod queue;

use std::{sync::Arc, time::Instant};

use dapl_cm::{
    ConnParams, Event, QpAddress,
    ucm::{Endpoint, Id},
};
use rustix::event::epoll::{self, EventData, EventFlags};

use self::{
    outbox::Outbox,
    queue::{BATCH, MessageQueue},
};
use super::{
    local_port::LocalPort,
    wire::{Ends, TIMER_TOKEN, Token, Wire},
};
use crate::{
    config::scm_ucm::UcmTuning,
    error::{Error, Resource, Result},
    logging::CONNECTION,
    sys::Descriptor,
    transport::{
        Address,
        verbs::{cm::pool::CallPool, device::Device},
    },
};

pub struct UcmWire {
    address: QpAddress,
    endpoint: Endpoint,
    outbox: Outbox,
    queue: MessageQueue,
    queue_state: QueueState,
    epoll: Arc<Descriptor>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QueueState {
    Drained,
    /// The last poll filled its batch, and no notification will come for the rest.
    Backlogged,
    /// The device is gone. Attempts time out.
    Failed,
}

impl UcmWire {
    pub fn new(
        device: &Arc<Device>,
        local: LocalPort,
        tuning: UcmTuning,
        epoll: &Arc<Descriptor>,
        pool: &CallPool,
    ) -> Result<Self> {
        let queue = MessageQueue::new(device, local, tuning.queue_depth)?;
        let (address, outbox) = (local.address_of(queue.qp_num()), Outbox::new(local, pool)?);
        for descriptor in [queue.descriptor(), outbox.descriptor()] {
            // Both are served in every turn, so they need no numbers of their own.
            let data = EventData::new_u64(u64::from(TIMER_TOKEN) + 1);
            epoll::add(epoll, descriptor, data, EventFlags::IN)
                .map_err(Error::lacking(Resource::Device, "fill an epoll set"))?;
        }
        let seed =
            getrandom::u64().map_err(Error::lacking(Resource::Device, "get a random seed"))?;
        Ok(Self {
            address,
            endpoint: Endpoint::new(address, tuning.protocol, seed),
            outbox,
            queue,
            queue_state: QueueState::Drained,
            epoll: epoll.clone(),
        })
    }

    /// Calls the endpoint, and sends what it then has to send.
    fn drive(&mut self, call: impl FnOnce(&mut Endpoint, Instant)) {
        call(&mut self.endpoint, Instant::now());
        while let Some(transmit) = self.endpoint.poll_transmit() {
            if self.queue_state != QueueState::Failed {
                self.outbox.push(transmit, &self.queue);
            }
        }
        self.outbox.send(&mut self.queue);
    }

    fn receive(&mut self) -> QueueState {
        let now = Instant::now();
        let polled = self.queue.poll(|message| {
            // Any QP on the fabric can cause this, so it is not logged as a warning.
            if let Err(what) = self.endpoint.on_datagram(message, now) {
                log::debug!(target: CONNECTION, "dropped {what}");
            }
        });
        match polled {
            Ok(BATCH) => QueueState::Backlogged,
            Ok(_) => QueueState::Drained,
            Err(cause) => {
                log::error!("the queue pair for ucm's messages has failed: {cause}");
                // The descriptor may be readable for ever. It is in the set, so this succeeds.
                let _ = epoll::delete(&self.epoll, self.queue.descriptor());
                QueueState::Failed
            }
        }
    }
}

impl Wire for UcmWire {
    fn address(&self) -> Address {
        Address::Ucm { qp: self.address, port: 0 }
    }

    fn listen(&mut self, port: u16) -> Result<u16> {
        self.endpoint.listen(port).ok_or(Error::QualifierInUse)
    }

    fn stop_listening(&mut self, port: u16) {
        self.endpoint.stop_listening(port);
    }

    fn allocate(&mut self) -> Result<Token> {
        self.endpoint.allocate().map(|id| id.0).ok_or_else(|| {
            log::error!("the adapter has as many connections as DAPL_UCM_ARRAY_BITS allows");
            Error::out_of(Resource::Qp)
        })
    }

    fn connect(&mut self, token: Token, peer: Address, own: ConnParams) {
        if let Address::Ucm { qp, port } = peer {
            self.drive(|it, now| it.connect(Id(token), qp, port, own, now));
        }
    }

    fn accept(&mut self, token: Token, own: ConnParams) {
        self.drive(|it, now| it.accept(Id(token), own, now));
    }

    fn reject(&mut self, token: Token, private_data: &[u8]) {
        self.drive(|it, now| it.reject(Id(token), private_data, now));
    }

    fn confirm(&mut self, token: Token) {
        self.drive(|it, now| it.confirm(Id(token), now));
    }

    fn on_data(&mut self, token: Token) {
        self.drive(|it, now| it.on_data(Id(token), now));
    }

    fn close(&mut self, token: Token) {
        self.drive(|it, now| it.close(Id(token), now));
    }

    fn ends(&self, token: Token) -> Option<Ends> {
        let route = self.endpoint.route(Id(token))?;
        let peer = Address::Ucm { qp: route.peer, port: route.peer_port };
        Some(Ends { peer, local_port: route.local_port })
    }

    fn progress(&mut self) {
        if self.queue_state != QueueState::Failed {
            self.queue_state = self.receive();
        }
        self.outbox.take_new_handles();
        self.drive(Endpoint::on_timeout);
    }

    fn deadline(&self) -> Option<Instant> {
        let has_work = self.queue_state == QueueState::Backlogged || self.endpoint.has_events();
        if has_work { Some(Instant::now()) } else { self.endpoint.deadline() }
    }

    fn poll_event(&mut self) -> Option<(Token, Event)> {
        self.endpoint.poll_event().map(|(id, event)| (id.0, event))
    }

    fn begin_shutdown(&mut self) {
        self.drive(Endpoint::begin_shutdown);
    }

    fn shutdown_deadline(&self) -> Option<Instant> {
        let has_messages = self.queue_state != QueueState::Failed
            && (self.endpoint.is_closing() || !self.outbox.is_empty() || self.queue.is_sending());
        self.endpoint.shutdown_deadline().filter(|_| has_messages)
    }
}
