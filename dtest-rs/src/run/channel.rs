//! Control messages, which keep the two ends in step.
//!
//! A send must never find the peer without a receive, for on iWARP that ends the connection. Each
//! end keeps three posted, and posts one again before it answers the message that was in it. An end
//! runs at most one exchange ahead, so two suffice; the third is for the news of a failure.

use std::{rc::Rc, time::Duration};

use super::{
    Run,
    link::{Arrival, Link},
};
use crate::{
    dat::{Operation, Region, Span},
    failure::{Failure, Kind, Result},
    output,
};

const RECEIVES: usize = 3;
const CONTROL_SIZE: usize = 256;
const MAGIC: &[u8] = b"dtest-rs";

/// A control message is [`MAGIC`], one of these, and a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    Keys,
    Ready,
    Sent,
    Landed,
    Score,
    Done,
    Failed,
}

pub struct Channel<'a> {
    pub link: Link<'a>,
    /// The receive buffers, then one buffer for an ordinary control message and one for a failure.
    pub memory: Rc<Region>,
    slot: usize,
}

impl<'a> Channel<'a> {
    /// Its receives also take the test's own messages, of `message_size` bytes.
    pub fn new(run: Run<'a>, message_size: u32, requests: u32) -> Result<Self> {
        let mut link = Link::new(run, RECEIVES as u32, requests)?;
        let slot = CONTROL_SIZE.max(message_size as usize);
        let bytes = RECEIVES * slot + 2 * CONTROL_SIZE;
        let memory = link.endpoint.register(run.adapter, bytes, false)?;
        let mut channel = Self { link, memory, slot };
        for cookie in 0..RECEIVES as u64 {
            channel.release(Arrival { cookie, length: 0 })?;
        }
        Ok(channel)
    }

    /// The bytes of a message. `memory` is a clone of [`Self::memory`], so that `self` stays free.
    pub fn contents<'m>(&self, memory: &'m Region, arrival: Arrival) -> Result<Span<'m>> {
        if arrival.cookie >= RECEIVES as u64 || arrival.length > self.slot {
            return Err(Failure::new("a receive completed with a wrong cookie or length"));
        }
        Ok(memory.span(arrival.cookie as usize * self.slot, arrival.length))
    }

    /// Posts the message's buffer again.
    pub fn release(&mut self, arrival: Arrival) -> Result<()> {
        let buffer = self.memory.span(arrival.cookie as usize * self.slot, self.slot);
        self.link.post_receive(buffer, arrival.cookie)
    }

    /// The tag and body of a control message, or nothing for one of the test's own. The news of the
    /// peer's failure becomes our failure.
    pub fn control(&self, arrival: Arrival) -> Result<Option<(u8, Vec<u8>)>> {
        let mut bytes = [0; CONTROL_SIZE];
        let Some(bytes) = bytes.get_mut(..arrival.length) else { return Ok(None) };
        self.contents(&self.memory, arrival)?.read(0, bytes);
        match bytes.strip_prefix(MAGIC) {
            Some([tag, text @ ..]) if *tag == Tag::Failed as u8 => Err(Failure::of(
                Kind::Peer,
                format!("the peer failed: {}", output::printable(text)),
            )),
            Some([tag, body @ ..]) => Ok(Some((*tag, body.to_vec()))),
            _ => Ok(None),
        }
    }

    /// The buffer is busy until the link has settled.
    pub fn send(&mut self, tag: Tag, body: &[u8]) -> Result<()> {
        let mut message = [MAGIC, &[tag as u8], body].concat();
        message.truncate(CONTROL_SIZE);
        let offset = RECEIVES * self.slot + if tag == Tag::Failed { CONTROL_SIZE } else { 0 };
        let buffer = self.memory.span(offset, message.len());
        buffer.write(0, &message);
        self.link.post(Operation::Send, buffer, true)
    }

    /// The body of the next message, which must have this tag.
    pub fn expect(&mut self, tag: Tag) -> Result<Vec<u8>> {
        let arrival = self.link.receive()?;
        match self.control(arrival)? {
            Some((found, body)) if found == tag as u8 => self.release(arrival).map(|()| body),
            _ => Err(Failure::new(format!("another message came in place of {tag:?}"))
                .because("a message was lost, repeated or corrupted")),
        }
    }

    /// Each end sends, and waits for the other's message.
    pub fn exchange(&mut self, tag: Tag, body: &[u8]) -> Result<Vec<u8>> {
        self.send(tag, body)?;
        let answer = self.expect(tag)?;
        self.link.settle()?;
        Ok(answer)
    }

    /// Ends a connection on which this end met `failure`. The peer's own account is better if there
    /// is one; otherwise the peer gets ours.
    pub fn abandon(&mut self, failure: Failure) -> Failure {
        if let Some(news) = self.link.arrived.iter().find_map(|&a| self.control(a).err()) {
            return Failure { step: failure.step, ..news };
        }
        if matches!(failure.kind, Kind::Error | Kind::InvalidParameter | Kind::Interrupted) {
            self.link.timeout = self.link.timeout.min(Duration::from_secs(1));
            // The connection is failing anyway, so there is nothing to add if this fails too.
            if self.send(Tag::Failed, failure.error.as_bytes()).is_ok() {
                self.link.close(false).ok();
            }
        }
        failure
    }
}
