//! Reads dat.conf exactly as libdat2 does, without libdat2, which some files crash.

use std::{
    env, fs,
    ops::Range,
    path::{Path, PathBuf},
};

use super::Entry;
use crate::{
    failure::{Context, Failure, Result},
    probe,
};

pub struct ConfFile {
    pub path: PathBuf,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub number: usize,
    /// With the newline, if it has one.
    pub bytes: Vec<u8>,
    pub fields: Vec<Field>,
    /// Where the comment starts or, without one, where the line ends.
    pub comment: usize,
    pub has_open_quote: bool,
    /// It ends in a lone quote, on which libdat2 corrupts its heap.
    pub aborts_libdat2: bool,
    /// The entry, or why libdat2 drops the line. Nothing for a blank line or a comment.
    pub entry: Option<std::result::Result<Entry, String>>,
}

pub struct Field {
    pub text: String,
    /// In the line, quotes included.
    pub span: Range<usize>,
}

/// `chosen`, or else the file that libdat2 reads.
pub fn path(chosen: Option<&Path>) -> PathBuf {
    if let Some(path) = chosen.map(PathBuf::from).or(env::var_os("DAT_OVERRIDE").map(PathBuf::from))
    {
        return path;
    }
    // Distributions build libdat2 with different paths, and all fall back on this one.
    probe::registry_file().unwrap_or_else(|| "/etc/dat.conf".into())
}

impl ConfFile {
    pub fn read(chosen: Option<&Path>) -> Result<Self> {
        let path = path(chosen);
        let bytes = match path.as_os_str().is_empty() {
            true => fs::read(&path).context("read dat.conf, for DAT_OVERRIDE is set but empty"),
            false => fs::read(&path).context(format_args!("read {}", path.display())),
        };
        Ok(Self::parse(path, &bytes?))
    }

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

    /// About half the bytes of UTF-16 text are zero. A stray zero byte does libdat2 no harm.
    pub fn is_text(&self) -> bool {
        let bytes = self.bytes();
        bytes.iter().filter(|&&byte| byte == 0).count() <= bytes.len() / 8
    }

    pub fn require_text(&self) -> Result<()> {
        if self.is_text() {
            return Ok(());
        }
        Err(Failure::new(format!("{} is not plain text", self.path.display()))
            .because("it was saved as UTF-16; `dtest-rs doctor` shows its lines"))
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

/// What stands between an opening quote and its closing one, and the length with both quotes.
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
