//! The arguments of `conf`.

use std::path::PathBuf;

use clap::Args;
use dat_conf::{MAX_NAME, Subnet, is_invisible};

#[derive(Args)]
pub struct ConfArgs {
    /// Put the lines at the top of dat.conf, in place of those added before, and keep a backup
    #[arg(long, group = "action")]
    pub add: bool,
    /// Take out the lines that --add put in, and keep a backup
    #[arg(long, group = "action")]
    pub remove: bool,
    /// Print dat.conf with each stock entry moved to daplrs under its old name
    #[arg(long, group = "action")]
    pub migrate: bool,
    /// Work on this file, not the one that the registry reads
    #[arg(long, value_name = "PATH", requires = "action")]
    pub file: Option<PathBuf>,
    /// The provider library to name [default: the one installed with this program]
    #[arg(long, value_name = "PATH", conflicts_with = "remove", value_parser = field)]
    pub library: Option<String>,
    /// The name of the first line, so that unlike nodes have an entry of one name
    #[arg(long, conflicts_with_all = ["remove", "migrate"], value_parser = name)]
    pub name: Option<String>,
    /// The interface, address or subnet of the transport=tcp line [default: 127.0.0.1]
    #[arg(long, value_name = "WHERE", conflicts_with_all = ["remove", "migrate"])]
    #[arg(value_parser = place)]
    pub tcp: Option<String>,
}

fn field(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("a dat.conf field cannot be empty or hold a control character".into());
    }
    match text.chars().find(|&c| is_invisible(c)) {
        Some(c) => Err(format!("it has the invisible character U+{:04X}", c as u32)),
        None => Ok(text.to_owned()),
    }
}

fn name(text: &str) -> Result<String, String> {
    if text.len() > MAX_NAME {
        return Err(format!("libdat2 drops an entry whose name is longer than {MAX_NAME} bytes"));
    }
    field(text)
}

fn place(text: &str) -> Result<String, String> {
    let place = field(text)?;
    if place.trim().contains([' ', '=']) || place.trim().is_empty() {
        return Err("give one word: an interface, an address or a subnet".into());
    }
    Subnet::of(place.trim())?;
    Ok(place)
}
