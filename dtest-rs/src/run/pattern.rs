//! Test data. Every transfer has bytes of its own, so a stale or misplaced one is caught too.

use std::hash::{BuildHasher, RandomState};

use crate::{
    dat::Span,
    failure::{Failure, Result},
};

const CHUNK: usize = 1024;

pub fn random() -> u64 {
    RandomState::new().hash_one(0)
}

#[derive(Clone, Copy)]
pub struct Pattern(u64);

impl Pattern {
    /// The pattern for whatever `parts` identify.
    pub fn new(parts: &[u64]) -> Self {
        Self(parts.iter().fold(0, |seed, part| mix(mix(seed) ^ part)))
    }

    pub fn fill(self, buffer: Span) {
        let mut chunk = [0; CHUNK];
        for offset in (0..buffer.len()).step_by(CHUNK) {
            let chunk = &mut chunk[..CHUNK.min(buffer.len() - offset)];
            self.generate(offset, chunk);
            buffer.write(offset, chunk);
        }
    }

    pub fn check(self, buffer: Span) -> Result<()> {
        check(buffer, |offset, chunk| self.generate(offset, chunk))
    }

    /// `offset` is a multiple of 8.
    fn generate(self, offset: usize, chunk: &mut [u8]) {
        let mut words = (offset as u64 / 8..).map(|n| mix(self.0.wrapping_add(n)).to_le_bytes());
        let (whole, rest) = chunk.as_chunks_mut::<8>();
        for (place, word) in whole.iter_mut().zip(&mut words) {
            *place = word;
        }
        for (place, byte) in rest.iter_mut().zip(words.flatten()) {
            *place = byte;
        }
    }
}

/// Compares `buffer` with what `expect` puts in a chunk for each offset.
pub fn check(buffer: Span, expect: impl Fn(usize, &mut [u8])) -> Result<()> {
    let (mut wanted, mut found) = ([0; CHUNK], [0; CHUNK]);
    let (mut first, mut wrong) = (None, 0);
    for offset in (0..buffer.len()).step_by(CHUNK) {
        let length = CHUNK.min(buffer.len() - offset);
        let (wanted, found) = (&mut wanted[..length], &mut found[..length]);
        expect(offset, wanted);
        buffer.read(offset, found);
        if wanted != found {
            for at in (0..length).filter(|&at| wanted[at] != found[at]) {
                first.get_or_insert((offset + at, found[at], wanted[at]));
                wrong += 1;
            }
        }
    }
    let Some((at, found, wanted)) = first else { return Ok(()) };
    Err(Failure::new(format!(
        "corrupted data: byte {at} is {found:#04x}, not {wanted:#04x} ({wrong} of {} bytes differ)",
        buffer.len()
    ))
    .because("a fault in an adapter, its firmware, the memory or the provider"))
}

fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    value ^ (value >> 29)
}
