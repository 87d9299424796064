//! `conf --migrate`: the same file with our library in each stock entry. Nothing else changes, so
//! job scripts keep their entry names.

use dat_conf::{Api, ConfFile, Entry, OUR_VERSION, Provider, quote_if_needed};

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
    let (mut moved, mut notes) = (Vec::new(), Vec::new());
    let mut old_api = Vec::new();
    for line in &file.lines {
        let mut bytes = line.bytes.clone();
        match &line.entry {
            Some(Ok(entry)) if entry.api != Api::CURRENT => old_api.push(line.number),
            Some(Ok(entry)) if entry.is_stock() => {
                // The later field first, so that the earlier one's span holds.
                bytes.splice(line.fields[5].span.clone(), OUR_VERSION.bytes());
                bytes.splice(line.fields[4].span.clone(), quote_if_needed(library).into_bytes());
                moved.push((line.number, entry.provider()));
            }
            _ => {}
        }
        text.extend(bytes);
    }

    let from = |providers: &[Provider]| -> Vec<_> {
        moved.iter().filter(|(_, from)| providers.contains(from)).map(|(line, _)| *line).collect()
    };
    let new = ConfFile::parse(file.path.clone(), &text, file.dialect);
    let broken = mistakes(&new).into_iter().filter(|m| m.is_fatal && !old_api.contains(&m.line));
    let broken = broken.map(|mistake| mistake.line).collect();
    notes.push(format!("moved {} to daplrs", output::count(moved.len(), "entry", "entries")));
    for (lines, note) in [
        (old_api, "cannot move, and left alone: daplrs serves DAT 2.0 only, not u1.2"),
        (
            from(&[Provider::Scm, Provider::Ucm, Provider::Mcm]),
            "these came from scm, ucm or mcm, which cannot connect to daplrs. Move them on all \
             nodes together. Their ports now need IP addresses",
        ),
        (
            from(&[Provider::Ucm]),
            "a ucm entry that is used for UD (as by I_MPI_DAPL_UD) cannot move, since daplrs has \
             no UD. Keep the old line for any such entry",
        ),
        (broken, "not usable as written; see `dtest-rs doctor`"),
    ] {
        if !lines.is_empty() {
            notes.push(format!("{}: {note}", output::lines(&lines)));
        }
    }
    Ok((text, notes))
}
