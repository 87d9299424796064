//! Shortens a list by putting a buffer of ours in place of a run of its segments.

use std::{ptr, sync::Arc};

use super::pinned::Pinned;
use crate::{
    error::{Error, Result},
    transport::{Segment, total_length, verbs::memory::Zone},
};

/// Registering is slow, so a queue keeps its idle buffers, up to this many bytes of locked memory.
const KEPT: usize = 1 << 20;

pub struct Pool {
    zone: Arc<Zone>,
    idle: Vec<Pinned>,
}

pub struct Staged {
    buffer: Pinned,
    /// The consumer's segments that the buffer stands for.
    run: Vec<Segment>,
    /// Where in the message the run starts.
    offset: u64,
}

impl Pool {
    pub fn new(zone: &Arc<Zone>) -> Self {
        Self { zone: zone.clone(), idle: Vec::new() }
    }

    /// Makes `list`, which is longer, `limit` segments long. The run with the fewest bytes goes.
    pub fn stage(&mut self, list: &mut Vec<Segment>, limit: usize) -> Result<Staged> {
        let width = list.len() - limit + 1;
        let runs = list.windows(width).map(total_length).enumerate();
        let (start, length) = runs.min_by_key(|&(_, length)| length).ok_or(Error::INTERNAL)?;
        let length = u32::try_from(length).map_err(|_| Error::LENGTH)?;
        let buffer = self.take(length as usize)?;
        let run = list.splice(start..start + width, [buffer.segment(0, length)]).collect();
        Ok(Staged { buffer, run, offset: total_length(&list[..start]) })
    }

    /// The device is done with the buffer.
    pub fn recycle(&mut self, Staged { buffer, .. }: Staged) {
        self.idle.push(buffer);
        let mut bytes: usize = self.idle.iter().map(Pinned::len).sum();
        while bytes > KEPT {
            bytes -= self.idle.remove(0).len();
        }
    }

    fn take(&mut self, length: usize) -> Result<Pinned> {
        let fitting = self.idle.iter().enumerate().filter(|(_, buffer)| buffer.len() >= length);
        match fitting.min_by_key(|(_, buffer)| buffer.len()) {
            Some((index, _)) => Ok(self.idle.remove(index)),
            None => Pinned::new(&self.zone, length, false),
        }
    }

    /// Fills the buffer from the run. False if a key does not cover its segment.
    pub fn gather(&self, staged: &mut Staged) -> bool {
        self.copy(staged, u64::MAX, false)
    }

    /// Moves the run's share of a message of `length` bytes out of the buffer. False as for `gather`.
    pub fn scatter(&self, staged: &mut Staged, length: u32) -> bool {
        self.copy(staged, u64::from(length).saturating_sub(staged.offset), true)
    }

    fn copy(&self, staged: &mut Staged, mut left: u64, to_consumer: bool) -> bool {
        let (regions, mut ours) = (self.zone.listed(), staged.buffer.as_mut_ptr());
        for segment in &staged.run {
            let length = left.min(segment.segment_length.into()) as usize;
            if length == 0 {
                break;
            }
            if !regions.allow(segment, to_consumer) {
                return false;
            }
            let theirs = ptr::with_exposed_provenance_mut(segment.virtual_address as usize);
            let (from, to) = if to_consumer { (ours, theirs) } else { (theirs, ours) };
            // SAFETY: the segment lies in a region, which cannot be dropped while we hold the list.
            // The buffer is as long as the run, and the device is not using it.
            unsafe {
                to.copy_from(from, length);
                ours = ours.add(length);
            }
            left -= length as u64;
        }
        true
    }
}

impl Staged {
    /// A segment that every device refuses for its range.
    pub fn out_of_bounds(&self) -> Segment {
        self.buffer.segment(self.buffer.len(), 1)
    }
}

/// Copies the data of an inline request. No segment is empty. Like a driver, this ignores keys.
pub fn take_inline(segments: &[Segment]) -> Box<[u8]> {
    let mut bytes = Vec::with_capacity(total_length(segments) as usize);
    for segment in segments {
        let start = ptr::with_exposed_provenance(segment.virtual_address as usize);
        // SAFETY: the consumer lends these bytes for the length of its post.
        bytes.extend(unsafe { std::slice::from_raw_parts(start, segment.segment_length as usize) });
    }
    bytes.into()
}
