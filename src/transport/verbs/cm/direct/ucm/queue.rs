//! The UD queue pair that carries ucm's messages, with its buffers.

use std::{io, mem, os::fd::BorrowedFd, ptr, slice, sync::Arc};

use dapl_cm::{MAX_PRIVATE_DATA, message::HEADER, ucm::Q_KEY};
use rdma_sys::{ibv_wc_status::*, *};

use crate::{
    error::{Error, Resource, Result},
    transport::{
        Access, GRH_SIZE, Wc,
        verbs::{
            Raw,
            ah::Ah,
            buffer::RegisteredBuffer,
            cm::direct::{local_port::LocalPort, transitions::start_datagrams},
            cq::{CompChannel, RawCq},
            device::Device,
            pd::Pd,
            qp::{RawQp, modify},
            verbs_result,
            wr::recv_wr,
        },
    },
};

/// The size of each buffer. A receive's begins with room for a GRH.
const SLOT: usize = GRH_SIZE + HEADER + MAX_PRIVATE_DATA;
/// Sends complete at once, so a few buffers serve. Each one counts against the locked-memory limit.
const MAX_SENDS: u32 = 64;
/// How many completions one [`MessageQueue::poll`] takes.
pub const BATCH: usize = 64;

/// A work request's id is its slot. Receives have the first `depth` slots, and sends the rest.
pub struct MessageQueue {
    /// The fields are dropped in this order.
    qp: RawQp,
    cq: RawCq,
    channel: CompChannel,
    /// For each send slot, the address handle of the send that is using it.
    in_flight: Vec<Option<Arc<Ah>>>,
    buffer: RegisteredBuffer,
    pub pd: Arc<Pd>,
    free_sends: Vec<usize>,
    depth: usize,
    local: LocalPort,
}

impl MessageQueue {
    pub fn new(device: &Arc<Device>, local: LocalPort, depth: u32) -> Result<Self> {
        let most = device.attr.max_qp_wr.min(device.attr.max_cqe / 2).cast_unsigned();
        let (depth, pd) = (depth.min(most), Arc::new(Pd::new(device)?));
        let sends = depth.min(MAX_SENDS);
        let access = Access { local_write: true, ..Access::default() };
        let buffer = RegisteredBuffer::new(&pd, (depth + sends) as usize * SLOT, access)?;
        let create = || -> io::Result<_> {
            let channel = CompChannel::new(device)?;
            let cq = RawCq::new(&channel, depth + sends)?;
            // SAFETY: zeroes are valid attributes. The QP is dropped before the CQ and the PD.
            let qp = unsafe {
                let mut attr: ibv_qp_init_attr = mem::zeroed();
                (attr.send_cq, attr.recv_cq) = (cq.raw.get(), cq.raw.get());
                (attr.qp_type, attr.sq_sig_all) = (ibv_qp_type::IBV_QPT_UD, 1);
                (attr.cap.max_send_wr, attr.cap.max_recv_wr) = (sends, depth);
                (attr.cap.max_send_sge, attr.cap.max_recv_sge) = (1, 1);
                RawQp(Raw::new(ibv_create_qp(pd.raw.get(), &mut attr))?)
            };
            let (in_flight, free_sends, depth) =
                (vec![None; sends as usize], Vec::new(), depth as usize);
            let mut queue =
                Self { qp, cq, channel, in_flight, buffer, pd, free_sends, depth, local };
            queue.start().map(|()| queue)
        };
        create().map_err(Error::lacking(Resource::Qp, "create the queue pair for ucm's messages"))
    }

    pub fn qp_num(&self) -> u32 {
        // SAFETY: the QP is alive, and its number never changes.
        unsafe { (*self.qp.0.get()).qp_num }
    }

    /// Readable when [`Self::poll`] has work, unless the last one filled its batch.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.channel.descriptor()
    }

    pub fn has_room(&self) -> bool {
        !self.free_sends.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        self.free_sends.len() < self.in_flight.len()
    }

    /// With no room, or if the device refuses it, the message is lost as any datagram may be.
    pub fn send(&mut self, ah: Arc<Ah>, qpn: u32, message: &[u8]) {
        let Some(index) = self.free_sends.pop() else { return };
        let (slot, message) = (self.depth + index, &message[..message.len().min(SLOT)]);
        let mut segment = self.buffer.segment(slot * SLOT, message.len() as u32);
        // SAFETY: the slot is free and holds the message. Zeroes are a valid request, `Sge` has the
        // layout of `ibv_sge`, and the handle is kept until the send has completed.
        let code = unsafe {
            let start = self.buffer.as_mut_ptr().add(slot * SLOT);
            start.copy_from_nonoverlapping(message.as_ptr(), message.len());
            let mut wr: ibv_send_wr = mem::zeroed();
            (wr.wr_id, wr.opcode) = (slot as u64, ibv_wr_opcode::IBV_WR_SEND);
            (wr.sg_list, wr.num_sge) = ((&raw mut segment).cast(), 1);
            wr.wr.ud = ud_t { ah: ah.raw.get(), remote_qpn: qpn, remote_qkey: Q_KEY };
            ibv_post_send(self.qp.0.get(), &mut wr, &mut ptr::null_mut())
        };
        if code == 0 { self.in_flight[index] = Some(ah) } else { self.free_sends.push(index) }
    }

    /// Passes each message that has arrived to `on_message`, and returns how many completions there
    /// were. It fails if the device is gone.
    pub fn poll(&mut self, mut on_message: impl FnMut(&[u8])) -> io::Result<usize> {
        self.rearm_if_notified()?;
        let mut batch = [(); BATCH].map(|()| ibv_wc::blank());
        let completions = self.take_completions(&mut batch)?;
        let mut has_stopped = false;
        for wc in completions {
            let slot = wc.wr_id as usize;
            if let Some(index) = slot.checked_sub(self.depth) {
                self.in_flight[index] = None;
                self.free_sends.push(index);
                has_stopped |= wc.status != IBV_WC_SUCCESS;
            } else if wc.status == IBV_WC_WR_FLUSH_ERR {
                has_stopped = true;
            } else {
                // A datagram that is too long fails only its own receive.
                if wc.status == IBV_WC_SUCCESS {
                    let length = (wc.byte_len as usize).clamp(GRH_SIZE, SLOT) - GRH_SIZE;
                    // SAFETY: the device is done with the slot until it is posted again.
                    on_message(unsafe {
                        slice::from_raw_parts(
                            self.buffer.as_mut_ptr().add(slot * SLOT + GRH_SIZE),
                            length,
                        )
                    });
                }
                self.post_recv(slot)?;
            }
        }
        let count = completions.len();
        if has_stopped {
            self.restart()?;
        }
        Ok(count)
    }

    fn rearm_if_notified(&self) -> io::Result<()> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and does not block.
        match verbs_result(unsafe {
            ibv_get_cq_event(self.channel.raw.get(), &mut cq, &mut context)
        }) {
            Ok(()) => {
                self.cq.on_event();
                self.cq.arm(false);
                Ok(())
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(cause) => Err(cause),
        }
    }

    fn take_completions<'a>(&self, batch: &'a mut [ibv_wc; BATCH]) -> io::Result<&'a [ibv_wc]> {
        // SAFETY: the CQ is alive, and the batch has that many entries.
        let count = unsafe { ibv_poll_cq(self.cq.raw.get(), BATCH as i32, batch.as_mut_ptr()) };
        let count = usize::try_from(count).map_err(|_| io::Error::other("the CQ has failed"))?;
        Ok(&batch[..count])
    }

    /// A failed send stops a UD QP. It keeps its number through a reset, so peers lose only the
    /// messages of that moment.
    fn restart(&mut self) -> io::Result<()> {
        log::warn!("the queue pair for ucm's messages had an error, and is started again");
        // SAFETY: the QP is alive.
        unsafe { modify(self.qp.0, ibv_qp_state::IBV_QPS_RESET, ibv_qp_attr_mask(0), |_| {}) }?;
        let mut batch = [(); BATCH].map(|()| ibv_wc::blank());
        while !self.take_completions(&mut batch)?.is_empty() {}
        self.start()
    }

    fn start(&mut self) -> io::Result<()> {
        self.in_flight.fill(None);
        self.free_sends = (0..self.in_flight.len()).collect();
        self.cq.arm(false);
        // SAFETY: the QP is alive.
        unsafe { start_datagrams(self.qp.0, &self.local) }?;
        (0..self.depth).try_for_each(|slot| self.post_recv(slot))
    }

    fn post_recv(&self, slot: usize) -> io::Result<()> {
        let segments = [self.buffer.segment(slot * SLOT, SLOT as u32)];
        let mut wr = recv_wr(slot as u64, &segments, false);
        // SAFETY: the QP is alive, and is dropped before the buffer.
        verbs_result(unsafe { ibv_post_recv(self.qp.0.get(), &mut wr, &mut ptr::null_mut()) })
    }
}
