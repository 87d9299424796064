//! Prints a page of the manual with its tables of keys and variables written anew. `make tables`
//! and `make lint` run it.
//!
//! ```text
//! cargo run -p dat-conf --example tables docs/configuration.md
//! ```
//!
//! A page whose name ends in `.md` is Markdown, and any other is roff. Each table stands between a
//! comment line that holds `begin keys` or `begin variables` and one that holds `end keys` or
//! `end variables`.

use std::{env, error::Error, fs};

use dat_conf::{
    KEYS, Key,
    variables::{ALL, Variable},
};

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: tables PAGE")?;
    let (keys, variables): (String, String) = if path.ends_with(".md") {
        let table = |head: &str, rows: String| {
            format!("\n{head}\n{}|\n{rows}\n", "|---".repeat(head.matches(" |").count()))
        };
        let (keys, variables) = (KEYS.iter().map(key_row), ALL.iter().map(variable_row));
        (
            table("| Key | Values, default first | Meaning |", keys.collect()),
            table("| Variable | Default | Meaning | Range |", variables.collect()),
        )
    } else {
        (KEYS.iter().map(key_item).collect(), ALL.iter().map(variable_item).collect())
    };
    let page = replace(&fs::read_to_string(path)?, "keys", &keys)?;
    print!("{}", replace(&page, "variables", &variables)?);
    Ok(())
}

/// `page`, with `table` in place of the lines between the two comments for `name`.
fn replace(page: &str, name: &str, table: &str) -> Result<String, String> {
    let lines: Vec<_> = page.split_inclusive('\n').collect();
    let find = |mark: String| {
        let is_comment = |line: &str| line.starts_with("<!--") || line.starts_with(".\\\"");
        let found = lines.iter().position(|line| is_comment(line) && line.contains(&mark));
        found.ok_or(format!("the page has no comment with `{mark}`"))
    };
    let (begin, end) = (find(format!("begin {name}"))?, find(format!("end {name}"))?);
    Ok(lines[..=begin].concat() + table + &lines[end..].concat())
}

fn key_row(key: &Key) -> String {
    format!("| `{}` | `{}` | {} |\n", key.name, key.value_names().join("`, `"), key.help)
}

fn key_item(key: &Key) -> String {
    format!(".TP\n.B {}={}\n{}.\n", key.name, key.value_names().join("|"), key.help)
}

fn variable_row(Variable { name, default, range, help }: &Variable) -> String {
    format!("| `{name}` | {default} | {help} | {} to {} |\n", range.start(), range.end())
}

fn variable_item(Variable { name, default, range, help }: &Variable) -> String {
    let (low, high) = (range.start(), range.end());
    format!(".TP\n.BR {name} \" [{default}]\"\n{help}.\nThe range is {low} to {high}.\n")
}
