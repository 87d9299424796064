//! The list of hosts: commas, Slurm's brackets, and host files.

use std::{collections::HashSet, fs, ops::Deref, path::Path};

/// Checked before a range is expanded, so that a mistyped range cannot exhaust the memory.
const MOST: usize = 65536;

type Result<T> = std::result::Result<T, String>;

/// At least two different names or addresses, in the order given.
#[derive(Clone, Debug)]
pub struct Hosts(Vec<String>);

impl Hosts {
    /// The argument is a file if it has a slash, or if a file of that name exists.
    pub fn from_argument(argument: &str) -> Result<Self> {
        if !argument.contains('/') && !Path::new(argument).is_file() {
            return Self::parse(argument);
        }
        let text = fs::read_to_string(argument);
        Self::parse(&text.map_err(|error| format!("cannot read that file: {error}"))?)
    }

    /// Takes a list or the text of a host file. A host that is repeated counts once.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']) {
            // A word such as "slots=4" is for mpirun.
            for item in items(line.split('#').next().unwrap_or(line)).filter(|i| !i.contains('=')) {
                let expanded = expand(without_process_count(item))?;
                names.extend(expanded.into_iter().filter(|name| seen.insert(name.clone())));
                if names.len() > MOST {
                    return Err(too_many());
                }
            }
        }
        match names.iter().find(|name| name.contains(char::is_control)) {
            Some(name) => Err(format!("the host {name:?} has a control character")),
            None if names.len() < 2 => {
                Err("it needs at least two hosts; `dtest-rs --loopback` tests one".into())
            }
            None => Ok(Self(names)),
        }
    }

    /// The FNV-1a hash of the list, by which two nodes check that they were given the same one.
    pub fn digest(&self) -> u64 {
        let bytes = self.iter().flat_map(|name| name.bytes().chain([b',']));
        bytes.fold(0xcbf29ce484222325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3)
        })
    }
}

impl Deref for Hosts {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

/// Splits at the commas and blanks that are outside brackets.
fn items(line: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let is_separator = move |c: char| {
        is_inside = c == '[' || (is_inside && c != ']');
        !is_inside && (c == ',' || c.is_whitespace())
    };
    line.split(is_separator).filter(|item| !item.is_empty())
}

/// Takes ":4" off "node:4", which is how an MPI machine file gives a number of processes.
fn without_process_count(item: &str) -> &str {
    match item.split_once(':') {
        Some((host, count)) if !host.is_empty() && count.parse::<u32>().is_ok() => host,
        _ => item,
    }
}

/// Expands each pair of brackets, as in "rack[1-2]n[01-03,07]".
fn expand(item: &str) -> Result<Vec<String>> {
    let unmatched = || format!("the brackets of {item:?} do not match");
    let (mut names, mut rest) = (vec![String::new()], item);
    loop {
        let (text, bracketed) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
        if text.contains(']') {
            return Err(unmatched());
        }
        names.iter_mut().for_each(|name| name.push_str(text));
        let Some(bracketed) = bracketed.strip_prefix('[') else { return Ok(names) };
        let (ranges, after) = bracketed.split_once(']').ok_or_else(unmatched)?;
        let numbers = numbers(ranges, MOST / names.len())?;
        let extend = |name| numbers.iter().map(move |number| format!("{name}{number}"));
        (names, rest) = (names.iter().flat_map(extend).collect(), after);
    }
}

/// The numbers of "01-03,07". Each has at least as many digits as the start of its range.
fn numbers(ranges: &str, most: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(low), Ok(high)) if low <= high => (low, high),
            _ => return Err(format!("{range:?} is not a number or a rising range such as 01-16")),
        };
        if high - low >= most - numbers.len() {
            return Err(too_many());
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

fn too_many() -> String {
    format!("it has more than {MOST} hosts")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_its_hosts_in_order() {
        for (text, hosts) in [
            ("b,a, c,,b", "b a c"),
            ("n[08-11,3],login", "n08 n09 n10 n11 n3 login"),
            ("r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"),
            ("192.0.2.[1-2],2001:db8::1,::2", "192.0.2.1 192.0.2.2 2001:db8::1 ::2"),
            ("\u{feff}# rack 1\r\na slots=4\r\n\r\nb:16 # new\ra\nc[1-2]", "a b c1 c2"),
        ] {
            assert_eq!(Hosts::parse(text).unwrap().join(" "), hosts);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("", "at least two"),
            ("a,a", "at least two"),
            ("n[1-3", "do not match"),
            ("n1-3],b", "do not match"),
            ("n[3-1]", "rising range"),
            ("n[a-c]", "rising range"),
            ("n[],b", "rising range"),
            ("n[0-18446744073709551615]", "more than 65536"),
            ("r[1-300]n[1-300]", "more than 65536"),
            ("a[1-40000],b[1-40000]", "more than 65536"),
            ("a,b\u{1b}", "control character"),
        ] {
            let error = Hosts::parse(text).unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }

    #[test]
    fn the_digest_depends_on_the_hosts_and_their_order_but_not_on_the_form() {
        let digest = |text| Hosts::parse(text).unwrap().digest();
        assert_eq!(digest("n[1-2]"), digest("n1\nn2"));
        assert_ne!(digest("n1,n2"), digest("n2,n1"));
        assert_ne!(digest("a,bc"), digest("ab,c"));
    }
}
