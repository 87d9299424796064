//! Splits dat.conf into lines and fields, exactly as libdat2 does.

use std::{ops::Range, path::PathBuf};

use crate::Entry;

/// Every line of a dat.conf, the malformed ones too, so that it can be written back unchanged.
pub struct ConfFile {
    pub path: PathBuf,
    pub lines: Vec<Line>,
}

pub struct Line {
    /// Counted from 1.
    pub number: usize,
    /// The whole line, with its newline if it has one.
    pub bytes: Vec<u8>,
    pub fields: Vec<Field>,
    /// The offset at which the comment starts, or the end of a line that has no comment.
    pub comment: usize,
    pub has_open_quote: bool,
    /// The line ends in an opening quote, which makes libdat2 corrupt its heap.
    pub aborts_libdat2: bool,
    /// The entry, or why libdat2 drops the line. `None` for a blank line or a comment.
    pub entry: Option<Result<Entry, String>>,
}

pub struct Field {
    /// The value, without its quotes and backslashes.
    pub text: String,
    /// The offsets of the field in its line, quotes included.
    pub span: Range<usize>,
}

impl ConfFile {
    pub fn parse(path: PathBuf, bytes: &[u8]) -> Self {
        let lines = (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n'));
        Self { path, lines: lines.map(|(number, bytes)| Line::parse(number, bytes)).collect() }
    }

    /// The well-formed entries, with their line numbers.
    pub fn entries(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.lines
            .iter()
            .filter_map(|line| Some((line.number, line.entry.as_ref()?.as_ref().ok()?)))
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.lines.iter().flat_map(|line| &line.bytes).copied().collect()
    }

    /// False for a file saved as UTF-16, in which about half the bytes are zero. A few zero bytes
    /// are allowed, since libdat2 reads such a file correctly.
    pub fn is_text(&self) -> bool {
        let bytes = self.bytes();
        bytes.iter().filter(|&&byte| byte == 0).count() <= bytes.len() / 8
    }
}

impl Line {
    pub fn parse(number: usize, bytes: &[u8]) -> Self {
        let text = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let (mut fields, mut at, mut has_open_quote) = (Vec::new(), 0, false);
        loop {
            at += text[at..].iter().take_while(|byte| is_blank(byte)).count();
            let (value, length) = match text[at..] {
                [] | [b'#', ..] => break,
                [b'"', ref rest @ ..] => unquote(rest).unwrap_or_else(|| {
                    has_open_quote = true;
                    (rest.to_vec(), rest.len() + 1)
                }),
                ref rest => {
                    let word = rest.split(is_blank).next().unwrap_or_default();
                    (word.to_vec(), word.len())
                }
            };
            let text = String::from_utf8_lossy(&value).into_owned();
            fields.push(Field { text, span: at..at + length });
            at += length;
        }
        let entry = (!fields.is_empty()).then(|| match has_open_quote {
            true => Err("a quote is never closed".to_owned()),
            false => Entry::parse(&fields.iter().map(|f| f.text.as_str()).collect::<Vec<_>>()),
        });
        let aborts_libdat2 = has_open_quote
            && bytes.ends_with(b"\n")
            && fields.last().is_some_and(|field| field.text.is_empty());
        Self {
            number,
            bytes: bytes.to_vec(),
            fields,
            comment: at,
            has_open_quote,
            aborts_libdat2,
            entry,
        }
    }
}

/// The value of a quoted field, and its length in the line with both quotes. `None` if the quote is
/// never closed.
fn unquote(after_quote: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (mut value, mut bytes) = (Vec::new(), after_quote.iter());
    loop {
        match bytes.next()? {
            b'"' => return Some((value, 1 + after_quote.len() - bytes.len())),
            b'\\' => value.push(*bytes.next()?),
            &byte => value.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_read_back_as_it_was_printed() {
        let entry = Entry::ours("a #name", r#"/my "libs"\libdaplrs.so"#, "ib0 0 qp=uc");
        let text = format!("# First\n\n\t{entry} # Last\n");
        let file = ConfFile::parse(PathBuf::new(), text.as_bytes());
        assert_eq!(file.entries().collect::<Vec<_>>(), [(3, &entry)]);
        assert_eq!(file.bytes(), text.as_bytes());
    }

    #[test]
    fn a_line_that_libdat2_drops_has_the_reason() {
        let good = Entry::ours("a", "lib.so", "ib0 0").to_string();
        for (line, reason) in [
            ("word".into(), "it has 1 field, not 8"),
            (format!("{good}\r\n"), "it has 9 fields, not 8"),
            (format!("{good} \"open\n"), "a quote is never closed"),
            (good.replace("u2.0", "2.0"), "\"2.0\" stands where u2.0 belongs"),
        ] {
            assert_eq!(Line::parse(1, line.as_bytes()).entry, Some(Err(reason.into())));
        }
    }
}
