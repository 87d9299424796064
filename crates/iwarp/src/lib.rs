//! iWARP with no I/O: MPA (RFC 5044, 6581), DDP (RFC 5041) and RDMAP (RFC 5040, 7306).
//!
//! [`mpa`], [`frame`] and [`terminate`] are the byte formats. [`stream`] is the protocol of one
//! connection.

pub mod frame;
pub mod mpa;
pub mod stream;
pub mod terminate;
#[cfg(test)]
mod tests;

/// Takes big-endian fields off the front of a slice. Past the end it gives `None`.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }
}
