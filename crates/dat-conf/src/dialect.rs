//! What our libdat2 reads differently from the stock one.

use std::borrow::Cow;

use encoding_rs::Encoding;

use crate::Field;

pub const BYTE_ORDER_MARK: char = '\u{feff}';
pub const TYPOGRAPHIC_QUOTES: [char; 9] = ['“', '”', '„', '‟', '«', '»', '″', '‘', '’'];

/// Whose reading of dat.conf is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// That of the stock libdat2, its mistakes included.
    Stock,
    /// Also accepts a byte-order mark, UTF-16 that has one, lines that end in CRLF or CR, and a
    /// line without its last field. Refuses a line that does not mean what it seems to.
    Ours,
}

/// A character that looks like a blank or like nothing, and that separates no fields.
pub fn is_invisible(c: char) -> bool {
    !matches!(c, ' ' | '\t' | '\r' | '\n')
        && (c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}'))
}

/// The file as UTF-8 with no byte-order mark, and with LF for every kind of line end.
pub(crate) fn normalize(bytes: &[u8]) -> Vec<u8> {
    // A file that has no mark is left in its encoding, so that its comments may be in any.
    let bytes = match Encoding::for_bom(bytes) {
        Some((encoding, _)) => Cow::Owned(encoding.decode(bytes).0.into_owned().into_bytes()),
        None => Cow::Borrowed(bytes),
    };
    let mark = BYTE_ORDER_MARK.to_string();
    let mut text = Vec::with_capacity(bytes.len());
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let end = line.iter().rposition(|&byte| byte != b'\r').map_or(0, |last| last + 1);
        for line in line[..end].split(|&byte| byte == b'\r') {
            // Files that were joined with cat have a mark at the start of each.
            text.extend(line.strip_prefix(mark.as_bytes()).unwrap_or(line));
            text.push(b'\n');
        }
    }
    if !matches!(bytes.last(), Some(b'\n' | b'\r')) {
        text.pop();
    }
    text
}

/// Why the fields of `line` are not what its reader would think, if they are not.
pub(crate) fn misleading(line: &[u8], fields: &[Field]) -> Option<String> {
    let code = &line[..fields.last()?.span.end];
    if code.contains(&0) {
        return Some("it has a zero byte, as UTF-16 does; save the file as UTF-8".into());
    }
    let Ok(code) = str::from_utf8(code) else {
        return Some("it is not UTF-8".into());
    };
    let begins_with =
        |quotes: &[char]| fields.iter().any(|it| code[it.span.start..].starts_with(quotes));
    if let Some(c) = code.chars().find(|&c| is_invisible(c) || c == BYTE_ORDER_MARK) {
        Some(format!("it has the invisible character U+{:04X}", c as u32))
    } else if begins_with(&TYPOGRAPHIC_QUOTES) {
        Some("it has typographic quotes in place of \"".into())
    } else if begins_with(&['\'']) {
        Some("it has single quotes in place of \"".into())
    } else if code.ends_with('\\') {
        Some("a backslash does not continue a line".into())
    } else {
        None
    }
}
