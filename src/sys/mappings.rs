//! Whether a range of this process's memory is mapped, and with what rights.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    ops::Range,
    os::fd::AsRawFd,
};

use rustix::thread::gettid;

use super::page_probes::{probe_read, probes_show_mapped};

struct Mapping {
    range: Range<u64>,
    readable: bool,
    writable: bool,
    has_file: bool,
}

/// A page of a file mapping that lies past the end of its file does not count as mapped.
pub fn is_mapped(range: Range<u64>, writable: bool) -> io::Result<bool> {
    if probes_show_mapped(&range, writable) {
        return Ok(true);
    }
    let maps = open_maps()?;
    covers(range.clone(), writable, |address| query(&maps, address)).or_else(|_| {
        let mut lines = BufReader::new(&maps).split(b'\n');
        covers(range, writable, |address| scan(&mut lines, address))
    })
}

/// `/proc/self/maps` is the main thread's, and is empty once that thread has exited.
fn open_maps() -> io::Result<File> {
    File::open("/proc/thread-self/maps").or_else(|_| open_maps_by_thread_id())
}

/// Linux before 3.17 has no `/proc/thread-self`.
fn open_maps_by_thread_id() -> io::Result<File> {
    File::open(format!("/proc/self/task/{}/maps", gettid().as_raw_nonzero()))
}

/// `find` gives the mapping that holds an address. The addresses ascend.
fn covers(
    mut range: Range<u64>,
    writable: bool,
    mut find: impl FnMut(u64) -> io::Result<Option<Mapping>>,
) -> io::Result<bool> {
    while !range.is_empty() {
        let allows = |found: &Mapping| found.readable && (found.writable || !writable);
        let Some(found) = find(range.start)?.filter(allows) else { return Ok(false) };
        range.start = found.range.end.min(range.end);
        // If any page is past the end of the file, the last one is.
        if found.has_file && probe_read(range.start - 1) == Err(libc::EFAULT) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Linux 6.11 and later answer for one address, however many mappings there are.
fn query(maps: &File, address: u64) -> io::Result<Option<Mapping>> {
    /// The 104 bytes of `struct procmap_query`, as words.
    type Query = [u64; 13];
    const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);
    let mut query = Query::default();
    (query[0], query[2]) = (size_of::<Query>() as u64, address);
    // SAFETY: the call writes only to `query`, which asks for neither a name nor a build id.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) } != 0 {
        let error = io::Error::last_os_error();
        return if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) };
    }
    let [_, _, _, start, end, flags, _, _, inode, ..] = query;
    let (readable, writable) = (flags & 1 != 0, flags & 2 != 0);
    Ok(Some(Mapping { range: start..end, readable, writable, has_file: inode != 0 }))
}

/// Reads on through lines such as `7f00-7f80 rw-p OFFSET DEVICE INODE ...`.
fn scan(
    lines: &mut impl Iterator<Item = io::Result<Vec<u8>>>,
    address: u64,
) -> io::Result<Option<Mapping>> {
    let parse = |line: &str| {
        let mut fields = line.split(['-', ' ']);
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let (range, rights) = (number()?..number()?, line.split(' ').nth(1)?.as_bytes());
        let (readable, writable) = (*rights.first()? == b'r', *rights.get(1)? == b'w');
        Some(Mapping { range, readable, writable, has_file: line.split(' ').nth(4)? != "0" })
    };
    for line in lines {
        let mapping = parse(&String::from_utf8_lossy(&line?)).ok_or(io::ErrorKind::InvalidData)?;
        if mapping.range.end > address {
            return Ok(mapping.range.contains(&address).then_some(mapping));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_ways_of_asking_see_rights_and_holes() {
        static READ_ONLY: [u8; 64] = [1; 64];
        let heap = vec![0u8; 1 << 20];
        let span = |bytes: &[u8]| bytes.as_ptr() as u64..bytes.as_ptr_range().end as u64;
        for (range, writable, expected) in [
            (span(&heap), true, true),
            (span(&READ_ONLY), false, true),
            (span(&READ_ONLY), true, false),
            (8..16, false, false),
            (span(&heap).start..u64::MAX, false, false),
        ] {
            assert_eq!(is_mapped(range.clone(), writable).unwrap(), expected, "{range:x?}");
            assert_eq!(probes_show_mapped(&range, writable), expected, "{range:x?}");
            let mut lines = BufReader::new(open_maps_by_thread_id().unwrap()).split(b'\n');
            let scanned = covers(range.clone(), writable, |address| scan(&mut lines, address));
            assert_eq!(scanned.unwrap(), expected, "{range:x?}");
        }
    }
}
