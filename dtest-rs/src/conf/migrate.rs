//! `conf --migrate`: the same file with our library in each stock entry, and `cm=` where the stock
//! library stood for scm or ucm. Nothing else changes, so job scripts keep their entry names.

use std::collections::BTreeMap;

use dat_conf::{ConfFile, Entry, Fallback, quote_if_needed};

use super::{file::require_text, mistakes};
use crate::{
    failure::{Failure, Result},
    output,
};

/// The new file, and what the administrator has to know about it.
pub fn migrate(file: &ConfFile, library: &str) -> Result<(Vec<u8>, Vec<String>)> {
    require_text(file)?;
    // A stock entry on a line that cannot be read would stay behind unnoticed.
    let is_read = |line| file.entries().any(|(number, _)| number == line);
    let mut unread = mistakes(file).into_iter().filter(|mistake| !is_read(mistake.line));
    if let Some(mistake) = unread.find(|mistake| mistake.fixed.iter().any(Entry::is_stock)) {
        let (path, line) = (file.path.display(), mistake.line);
        return Err(Failure::new(format!(
            "{path} line {line}: {}. Correct the file as `dtest-rs doctor` says, and migrate again",
            mistake.text
        )));
    }
    let mut text = Vec::new();
    let (mut moved, mut notes) = (0, Vec::new());
    // The lines that cannot move, by the reason.
    let mut left = BTreeMap::<_, Vec<_>>::new();
    for line in &file.lines {
        let mut bytes = line.bytes.clone();
        match &line.entry {
            Some(Ok(entry)) if entry.is_stock() => {
                if let Fallback::Refused(why) = entry.fallback() {
                    left.entry(why).or_default().push(line.number);
                    text.extend(bytes);
                    continue;
                }
                // The later fields first, so that the earlier ones' spans hold.
                let parameters = entry.parameters_for_daplrs();
                if parameters != entry.parameters {
                    bytes.splice(
                        line.fields[6].span.clone(),
                        quote_if_needed(&parameters).into_bytes(),
                    );
                }
                bytes.splice(line.fields[5].span.clone(), entry.api.our_version().into_bytes());
                bytes.splice(line.fields[4].span.clone(), quote_if_needed(library).into_bytes());
                moved += 1;
            }
            _ => {}
        }
        text.extend(bytes);
    }

    let new = ConfFile::parse(file.path.clone(), &text, file.dialect);
    let is_left = |line| left.values().any(|lines| lines.contains(&line));
    let broken = mistakes(&new).into_iter().filter(|it| it.is_fatal && !is_left(it.line));
    let broken: Vec<_> = broken.map(|mistake| mistake.line).collect();
    notes.push(format!("moved {} to daplrs", output::count(moved, "entry", "entries")));
    for (why, lines) in &left {
        notes.push(format!("{}: cannot move, and left alone: {why}", output::lines(lines)));
    }
    if !broken.is_empty() {
        let lines = output::lines(&broken);
        notes.push(format!("{lines}: not usable as written; see `dtest-rs doctor`"));
    }
    Ok((text, notes))
}
