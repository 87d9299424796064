//! Messages that wait for an address handle, or for room in the send queue.
#![forbid(unsafe_code)]

use std::{
    collections::{HashMap, VecDeque},
    io, mem,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use dapl_cm::ucm::Transmit;
use rustix_futex_sync::Mutex;

use super::queue::MessageQueue;
use crate::{
    error::Result,
    logging::CONNECTION,
    sys::EventFd,
    transport::verbs::{
        ah::{Ah, Path},
        cm::{direct::local_port::LocalPort, pool::CallPool},
    },
};

/// A message beyond these is lost, as any datagram may be.
const MAX_WAITING: usize = 1 << 15;
/// More than the nodes of a large cluster. The oldest handle makes room for a new one.
const MAX_HANDLES: usize = 1 << 14;

pub struct Outbox {
    local: LocalPort,
    pool: CallPool,
    handles: HashMap<Path, Arc<Ah>>,
    /// The keys of `handles`, oldest first.
    ages: VecDeque<Path>,
    /// By the path for which the pool is creating a handle.
    without_handle: HashMap<Path, Vec<Transmit>>,
    without_room: VecDeque<(Arc<Ah>, Transmit)>,
    /// The messages in those two.
    waiting: usize,
    created: Arc<Created>,
}

/// What the pool returns.
struct Created {
    results: Mutex<Vec<(Path, io::Result<Ah>)>>,
    /// Readable while there are results.
    eventfd: EventFd,
}

impl Outbox {
    pub fn new(local: LocalPort, pool: &CallPool) -> Result<Self> {
        Ok(Self {
            local,
            pool: pool.clone(),
            handles: HashMap::new(),
            ages: VecDeque::new(),
            without_handle: HashMap::new(),
            without_room: VecDeque::new(),
            waiting: 0,
            created: Arc::new(Created { results: Mutex::default(), eventfd: EventFd::new()? }),
        })
    }

    /// Readable when [`Self::take_new_handles`] has work.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.created.eventfd.as_fd()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    pub fn push(&mut self, transmit: Transmit, queue: &MessageQueue) {
        if self.waiting == MAX_WAITING {
            return;
        }
        self.waiting += 1;
        let path = self.local.message_path(transmit.to);
        if let Some(ah) = self.handles.get(&path) {
            return self.without_room.push_back((ah.clone(), transmit));
        }
        let waiting = self.without_handle.entry(path).or_default();
        if waiting.is_empty() {
            let (pd, created) = (queue.pd.clone(), self.created.clone());
            self.pool.run(move || {
                let result = Ah::new(&pd, path);
                let mut results = created.results.lock();
                results.push((path, result));
                created.eventfd.set();
            });
        }
        waiting.push(transmit);
    }

    /// Sends what has its handle, as far as the queue has room.
    pub fn send(&mut self, queue: &mut MessageQueue) {
        while queue.has_room()
            && let Some((ah, Transmit { to, bytes })) = self.without_room.pop_front()
        {
            self.waiting -= 1;
            queue.send(ah, to.qpn, &bytes);
        }
    }

    pub fn take_new_handles(&mut self) {
        let mut results = self.created.results.lock();
        if !results.is_empty() {
            self.created.eventfd.clear();
        }
        let taken = mem::take(&mut *results);
        drop(results);
        for (path, result) in taken {
            let waiting = self.without_handle.remove(&path).unwrap_or_default();
            match result.map(Arc::new) {
                Ok(ah) => {
                    self.without_room.extend(waiting.into_iter().map(|it| (ah.clone(), it)));
                    self.keep(path, ah);
                }
                Err(cause) => self.discard(&waiting, &cause),
            }
        }
    }

    fn keep(&mut self, path: Path, ah: Arc<Ah>) {
        if self.ages.len() == MAX_HANDLES
            && let Some(oldest) = self.ages.pop_front()
        {
            self.handles.remove(&oldest);
        }
        self.ages.push_back(path);
        self.handles.insert(path, ah);
    }

    /// A message that is sent again tries for a handle again.
    fn discard(&mut self, messages: &[Transmit], cause: &io::Error) {
        self.waiting -= messages.len();
        let Some(Transmit { to, .. }) = messages.first() else { return };
        // An ARP request can be lost like any packet.
        if cause.kind() == io::ErrorKind::TimedOut {
            log::debug!(target: CONNECTION, "{to} does not answer ARP");
        } else {
            log::warn!("the device has no path to {to}: {cause}");
        }
    }
}
