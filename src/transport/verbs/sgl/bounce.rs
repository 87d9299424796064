//! Shortens a scatter list by putting a bounce buffer in place of several adjacent segments.

use std::{ptr, sync::Arc};

use crate::{
    error::{Error, Result},
    transport::{
        Access, Sge, total_length,
        verbs::{buffer::RegisteredBuffer, pd::Pd},
    },
};

/// Registering is slow, so a queue keeps its idle buffers, up to this many bytes of locked memory.
const MAX_IDLE_BYTES: usize = 1 << 20;

/// A segment's key does not cover its range, or lacks the right to write.
pub struct BadKey;

#[derive(Clone, Copy)]
enum Direction {
    /// From the consumer's segments to the bounce buffer.
    Gather,
    /// From the bounce buffer to the consumer's segments.
    Scatter,
}

pub struct BouncePool {
    pd: Arc<Pd>,
    idle: Vec<RegisteredBuffer>,
}

/// A bounce buffer that is in use for one request.
pub struct Bounce {
    buffer: RegisteredBuffer,
    /// The consumer's segments that the buffer replaces.
    replaced: Vec<Sge>,
    /// Where in the message the buffer's data starts.
    offset: u64,
}

impl BouncePool {
    pub fn new(pd: &Arc<Pd>) -> Self {
        Self { pd: pd.clone(), idle: Vec::new() }
    }

    /// Shortens `list` to `limit` segments. Of all the runs of adjacent segments that could be
    /// replaced, this takes the one with the fewest bytes.
    pub fn shorten(&mut self, list: &mut Vec<Sge>, limit: usize) -> Result<Bounce> {
        let width = list.len() - limit + 1;
        let runs = list.windows(width).map(total_length).enumerate();
        let (start, length) = runs.min_by_key(|&(_, length)| length).ok_or(Error::Internal)?;
        let length = u32::try_from(length).map_err(|_| Error::Length)?;
        let buffer = self.take(length as usize)?;
        let replaced = list.splice(start..start + width, [buffer.segment(0, length)]).collect();
        Ok(Bounce { buffer, replaced, offset: total_length(&list[..start]) })
    }

    /// Keeps the buffer for reuse. The device must be done with it.
    pub fn recycle(&mut self, Bounce { buffer, .. }: Bounce) {
        self.idle.push(buffer);
        let mut bytes: usize = self.idle.iter().map(RegisteredBuffer::len).sum();
        while bytes > MAX_IDLE_BYTES {
            bytes -= self.idle.remove(0).len();
        }
    }

    fn take(&mut self, length: usize) -> Result<RegisteredBuffer> {
        let fitting = self.idle.iter().enumerate().filter(|(_, buffer)| buffer.len() >= length);
        match fitting.min_by_key(|(_, buffer)| buffer.len()) {
            Some((index, _)) => Ok(self.idle.remove(index)),
            None => RegisteredBuffer::new(
                &self.pd,
                length,
                Access { local_write: true, ..Access::default() },
            ),
        }
    }

    /// Copies the replaced segments into the buffer, for a send.
    pub fn gather(&self, bounce: &mut Bounce) -> Result<(), BadKey> {
        self.copy(bounce, u64::MAX, Direction::Gather)
    }

    /// Copies the buffer's part of a received message of `length` bytes to the replaced segments.
    pub fn scatter(&self, bounce: &mut Bounce, length: u32) -> Result<(), BadKey> {
        self.copy(bounce, u64::from(length).saturating_sub(bounce.offset), Direction::Scatter)
    }

    fn copy(&self, bounce: &mut Bounce, mut left: u64, direction: Direction) -> Result<(), BadKey> {
        let (mrs, mut ours) = (self.pd.mrs.read(), bounce.buffer.as_mut_ptr());
        for segment in &bounce.replaced {
            let length = left.min(segment.length.into()) as usize;
            if length == 0 {
                break;
            }
            let mr = mrs.covering(segment).ok_or(BadKey)?;
            let theirs = ptr::with_exposed_provenance_mut(segment.addr as usize);
            let (from, to) = match direction {
                Direction::Gather => (theirs, ours),
                Direction::Scatter if mr.is_writable() => (ours, theirs),
                Direction::Scatter => return Err(BadKey),
            };
            // SAFETY: the segment lies in an MR, which cannot be deregistered while we hold the
            // table's lock. The buffer is as long as the replaced segments, and the device is not
            // using it.
            unsafe {
                to.copy_from(from, length);
                ours = ours.add(length);
            }
            left -= length as u64;
        }
        Ok(())
    }
}

impl Bounce {
    /// A segment beyond the end of the buffer, which makes the device fail the request.
    pub fn out_of_bounds(&self) -> Sge {
        self.buffer.segment(self.buffer.len(), 1)
    }
}
