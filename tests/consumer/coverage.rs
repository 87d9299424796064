//! Holds docs/support.md to the provider table and to what the tests really called.
//!
//! Every entry point of the header's table needs a row. The test that the row names must have passed
//! on this fabric and have called that entry with success, and some test must have seen it fail.

use std::fs;

use support::{runner::Report, *};

/// The functions behind the slots of `struct dat_provider`, from the installed header.
fn entry_points() -> Vec<String> {
    // A site may have no dapl package.
    let path = match site_entry() {
        Some(_) => repository().join("include/dat2/dat_registry.h"),
        None => "/usr/include/dat2/udat_redirection.h".into(),
    };
    let header = fs::read_to_string(path).unwrap();
    let table = header.split("struct dat_provider").last().unwrap();
    let slots = table.split_whitespace().filter_map(|word| word.strip_suffix("_func;"));
    let functions: Vec<_> = slots
        .map(|slot| match slot {
            "ia_open" => "dat_ia_openv".into(),
            "handle_extendedop" => "dat_extension_op".into(),
            _ => format!("dat_{slot}"),
        })
        .collect();
    // The table begins with a name and a private pointer.
    assert_eq!(functions.len() + 2, size_of::<DAT_PROVIDER>() / size_of::<usize>());
    functions
}

/// The page describes the soft devices. An adapter, real or imitated, may lack a call.
fn is_plain_lab() -> bool {
    adapter().is_empty() && site_entry().is_none()
}

/// What is missing, in words.
pub fn gaps(report: &Report) -> Vec<String> {
    let page = fs::read_to_string(repository().join("docs/support.md")).unwrap();
    let cells = |row| str::split(row, '|').map(|cell| cell.trim().trim_matches('`')).collect();
    let rows: Vec<Vec<_>> = page.lines().map(cells).collect();
    let gap = |function: &str| {
        let row = rows.iter().find(|row| row.len() == 8 && row[1] == function);
        let Some(&[_, _, roce, iwarp, tcp, _stock, test, _]) = row.map(Vec::as_slice) else {
            return Some("has no row in docs/support.md".into());
        };
        let made = |calls: &Vec<_>, succeeded| calls.contains(&(function.to_owned(), succeeded));
        let shown = report.passed.get(test).is_some_and(|calls| made(calls, true));
        if fabric().pick(tcp, roce, iwarp) == "no" {
            if crate::exclusions::reason(test).is_none() && is_plain_lab() {
                return Some(format!("is listed as unsupported, yet {test} runs here"));
            }
        } else if !shown && crate::exclusions::reason(test).is_none_or(|_| is_plain_lab()) {
            return Some(format!("was not shown to work by {test}"));
        }
        let refused = report.passed.values().any(|calls| made(calls, false));
        (!refused).then(|| "has no test of an error".into())
    };
    entry_points().iter().filter_map(|it| Some(format!("{it} {}", gap(it)?))).collect()
}
