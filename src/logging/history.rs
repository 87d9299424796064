//! The last lines of a kind, kept for `dtest-rs stat` whether or not they are logged.
#![forbid(unsafe_code)]

use std::{fmt, io::Write, time::SystemTime};

use daplrs_stat::LogLine;

use crate::sys::GlobalMutex;

const LINES: usize = 32;
/// Longer lines are cut. The size is fixed, so that keeping a line needs no memory.
const LINE_BYTES: usize = 400;

pub struct History(GlobalMutex<Ring>);

struct Ring {
    lines: [Line; LINES],
    /// How many lines there have been.
    count: usize,
}

#[derive(Clone, Copy)]
struct Line {
    time: SystemTime,
    text: [u8; LINE_BYTES],
    length: usize,
}

impl History {
    pub const fn new() -> Self {
        let blank = Line { time: SystemTime::UNIX_EPOCH, text: [0; LINE_BYTES], length: 0 };
        Self(GlobalMutex::new(Ring { lines: [blank; LINES], count: 0 }))
    }

    pub(super) fn add(&self, content: fmt::Arguments<'_>) {
        let mut text = [0; LINE_BYTES];
        let mut room = &mut text[..];
        // It fails only when the line is cut.
        let _ = room.write_fmt(content);
        let length = LINE_BYTES - room.len();
        let ring = &mut *self.0.lock();
        ring.lines[ring.count % LINES] = Line { time: SystemTime::now(), text, length };
        ring.count += 1;
    }

    /// Oldest first.
    pub fn lines(&self) -> Vec<LogLine> {
        let ring = self.0.lock();
        (ring.count.saturating_sub(LINES)..ring.count)
            .map(|number| &ring.lines[number % LINES])
            .map(|line| LogLine {
                time: super::time_stamp(line.time).to_string(),
                text: String::from_utf8_lossy(&line.text[..line.length]).into_owned(),
            })
            .collect()
    }
}
