//! Splits dat.conf into lines and fields.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
};

use crate::{
    Dialect, Entry,
    dialect::{misleading, normalize},
};

/// A larger file is refused. The stock dat.conf has 6 KiB.
pub const MAX_FILE_SIZE: usize = 1 << 20;

/// Every line of a dat.conf, the malformed ones too, so that in the stock dialect it can be written back unchanged.
pub struct ConfFile {
    pub dialect: Dialect,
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
    /// The line ends in an opening quote, which makes the stock libdat2 corrupt its heap.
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
    pub fn read(path: &Path, dialect: Dialect) -> io::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_FILE_SIZE {
            let cause = format!("it is larger than {} MiB", MAX_FILE_SIZE >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        Ok(Self::parse(path.into(), &bytes, dialect))
    }

    pub fn parse(path: PathBuf, bytes: &[u8], dialect: Dialect) -> Self {
        let lines = |bytes: &[u8]| {
            let lines = (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n'));
            lines.map(|(number, bytes)| Line::parse(number, bytes)).collect::<Vec<_>>()
        };
        let lines = match dialect {
            Dialect::Stock => lines(bytes),
            Dialect::Ours => {
                lines(&normalize(bytes)).into_iter().map(Line::in_our_dialect).collect()
            }
        };
        Self { dialect, path, lines }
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
    /// In the stock dialect.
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

    fn in_our_dialect(mut self) -> Self {
        self.aborts_libdat2 = false;
        let mut fields: Vec<_> = self.fields.iter().map(|field| field.text.as_str()).collect();
        if let Some(cause) = misleading(&self.bytes, &self.fields) {
            self.entry = Some(Err(cause));
        } else if fields.len() == 7 && !self.has_open_quote {
            fields.push("");
            // If another field is the missing one, the count says more than the misplaced word.
            self.entry = Entry::parse(&fields).ok().map(Ok).or(self.entry);
        }
        self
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
        let file = ConfFile::parse(PathBuf::new(), text.as_bytes(), Dialect::Stock);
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
