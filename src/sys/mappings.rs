//! Whether a range of this process's memory is mapped, and with what rights.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    ops::Range,
    os::fd::AsRawFd,
};

struct Mapping {
    range: Range<u64>,
    readable: bool,
    writable: bool,
}

pub fn is_mapped(range: Range<u64>, writable: bool) -> io::Result<bool> {
    let maps = File::open("/proc/self/maps")?;
    covers(range.clone(), writable, |address| query(&maps, address)).or_else(|_| {
        let mut lines = BufReader::new(&maps).split(b'\n');
        covers(range, writable, |address| scan(&mut lines, address))
    })
}

/// `find` gives the mapping that holds an address. The addresses ascend.
fn covers(
    mut range: Range<u64>,
    writable: bool,
    mut find: impl FnMut(u64) -> io::Result<Option<Mapping>>,
) -> io::Result<bool> {
    while !range.is_empty() {
        match find(range.start)? {
            Some(found) if found.readable && (found.writable || !writable) => {
                range.start = found.range.end;
            }
            _ => return Ok(false),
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
    let [_, _, _, start, end, flags, ..] = query;
    Ok(Some(Mapping { range: start..end, readable: flags & 1 != 0, writable: flags & 2 != 0 }))
}

/// Reads on through lines such as `7f00-7f80 rw-p ...`.
fn scan(
    lines: &mut impl Iterator<Item = io::Result<Vec<u8>>>,
    address: u64,
) -> io::Result<Option<Mapping>> {
    let parse = |line: &str| {
        let mut fields = line.split(['-', ' ']);
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let (range, rights) = (number()?..number()?, line.split(' ').nth(1)?.as_bytes());
        let (readable, writable) = (*rights.first()? == b'r', *rights.get(1)? == b'w');
        Some(Mapping { range, readable, writable })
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
    fn both_ways_of_asking_see_rights_and_holes() {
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
            let mut lines = BufReader::new(File::open("/proc/self/maps").unwrap()).split(b'\n');
            let scanned = covers(range.clone(), writable, |address| scan(&mut lines, address));
            assert_eq!(scanned.unwrap(), expected, "{range:x?}");
        }
    }
}
