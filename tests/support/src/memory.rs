//! Registered memory.

use std::ops::Range;

use crate::*;

pub const MIB: usize = 1 << 20;

/// Bytes that differ with the seed and do not repeat at any power of two.
pub fn pattern(seed: u8, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (1..=251).map(|byte: u8| byte.wrapping_mul(37) ^ seed).collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

/// Fresh zeroed pages, which stay until [`Buffer::unmap`]. With `at`, they replace the pages there.
pub fn map_pages(at: Option<u64>, length: usize) -> u64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | at.map_or(0, |_| libc::MAP_FIXED);
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: `at` is the result of an earlier call, and no reference points into such pages.
    let start = unsafe { libc::mmap(at.unwrap_or(0) as _, length, rights, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start as u64
}

/// An LMR and its memory, which the device may change at any time.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub lmr: Handle,
    pub address: u64,
    pub length: usize,
    pub lkey: DAT_LMR_CONTEXT,
    pub rkey: DAT_RMR_CONTEXT,
}

impl Buffer {
    /// For a buffer of fresh pages whose LMR is gone.
    pub fn unmap(self) {
        // SAFETY: no reference points into such pages.
        assert_eq!(unsafe { libc::munmap(self.address as _, self.length) }, 0);
    }
}

impl Ia {
    /// Zeroed, with all privileges but that for atomics.
    #[track_caller]
    pub fn buffer(&self, length: usize) -> Buffer {
        self.buffer_with(length, DAT_MEM_PRIV_ALL_FLAG)
    }

    #[track_caller]
    pub fn buffer_with(&self, length: usize, privileges: DAT_MEM_PRIV_FLAGS) -> Buffer {
        self.register(map_pages(None, length), length, privileges).unwrap()
    }

    pub fn register(
        &self,
        address: u64,
        length: usize,
        privileges: DAT_MEM_PRIV_FLAGS,
    ) -> Result<Buffer, Status> {
        let region = DAT_REGION_DESCRIPTION { for_va: address as _ };
        self.create_lmr(DAT_MEM_TYPE_VIRTUAL, region, length, privileges)
    }

    pub fn create_lmr(
        &self,
        kind: DAT_MEM_TYPE,
        region: DAT_REGION_DESCRIPTION,
        length: usize,
        privileges: DAT_MEM_PRIV_FLAGS,
    ) -> Result<Buffer, Status> {
        let (mut lmr, mut lkey, mut rkey, mut size) = (null_mut(), !0, !0, 0);
        let address = try_get!(dat_lmr_create(
            **self,
            kind,
            region,
            length as u64,
            *self.pz,
            privileges,
            DAT_VA_TYPE_VA,
            &mut lmr,
            &mut lkey,
            &mut rkey,
            &mut size
        ))?;
        Ok(Buffer { lmr: Handle(lmr), address, length: size as usize, lkey, rkey })
    }
}

impl Buffer {
    /// A list of one segment.
    pub fn at(&self, range: Range<usize>) -> [DAT_LMR_TRIPLET; 1] {
        let DAT_RMR_TRIPLET { virtual_address, segment_length, .. } = self.remote(range);
        [DAT_LMR_TRIPLET { virtual_address, segment_length, lmr_context: self.lkey }]
    }

    pub fn remote(&self, range: Range<usize>) -> DAT_RMR_TRIPLET {
        DAT_RMR_TRIPLET {
            virtual_address: self.address + range.start as u64,
            segment_length: range.len() as u32,
            rmr_context: self.rkey,
        }
    }

    #[track_caller]
    fn pointer(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.end <= self.length);
        (self.address as usize + range.start) as *mut u8
    }

    /// Stores `bytes`, and gives the segment that holds them.
    pub fn put(&self, offset: usize, bytes: &[u8]) -> [DAT_LMR_TRIPLET; 1] {
        let range = offset..offset + bytes.len();
        // SAFETY: the range lies in our mapping.
        unsafe { self.pointer(range.clone()).copy_from(bytes.as_ptr(), bytes.len()) };
        self.at(range)
    }

    pub fn get(&self, range: Range<usize>) -> Vec<u8> {
        // SAFETY: the range lies in our mapping.
        unsafe { std::slice::from_raw_parts(self.pointer(range.clone()), range.len()) }.to_vec()
    }

    /// Reads a byte that the device may be writing.
    pub fn peek(&self, offset: usize) -> u8 {
        use std::sync::atomic::{AtomicU8, Ordering::Acquire};
        // SAFETY: the byte lies in our mapping.
        unsafe { AtomicU8::from_ptr(self.pointer(offset..offset + 1)) }.load(Acquire)
    }

    /// Asserts that these bytes are at `offset`.
    #[track_caller]
    pub fn holds(&self, offset: usize, bytes: &[u8]) {
        let held = self.get(offset..offset + bytes.len());
        if held != bytes {
            let at = held.iter().zip(bytes).position(|(a, b)| a != b).unwrap();
            panic!("byte {at} of {} is {:#x}, not {:#x}", bytes.len(), held[at], bytes[at]);
        }
    }
}
