//! dat.conf: reading it, finding its mistakes, and the `conf` command. `dat_conf` has its grammar.

mod args;
mod edit;
mod file;
mod hardware;
mod lines;
mod migrate;
mod mistakes;
mod repair;
mod replace;
mod warnings;

pub use args::ConfArgs;
use dat_conf::Dialect;
pub use file::{as_served, for_other_version, other_version_advice, path, read};
pub use hardware::{interface_down, is_subnet, missing_hardware, missing_port, not_ready};
pub use mistakes::{mistake_in_the_way, mistakes, unknown_name};
use rdma_node::Node;

use crate::{failure::Result, installation, output, registry};

pub const TCP_ADVICE: &str = "An entry with transport=tcp needs no device: `dtest-rs conf` prints \
    one, and `dtest-rs conf --add` installs it";

pub fn main(args: &ConfArgs) -> Result<()> {
    let library = args.library.clone().unwrap_or_else(installation::provider);
    if args.migrate {
        let (text, notes) =
            migrate::migrate(&read(&path(args.file.as_deref()), Dialect::Stock)?, &library)?;
        output::bytes(&text);
        notes.iter().for_each(|note| eprintln!("dtest-rs: {note}"));
        return Ok(());
    }
    if args.remove {
        return edit::replace_our_lines(&path(args.file.as_deref()), None, &[]);
    }
    let (node, api) = (Node::discover(), registry::api());
    let wishes = lines::Wishes { name: args.name.as_deref(), tcp: args.tcp.as_deref() };
    let offer = lines::offer(&node, api, &library, wishes)?;
    if args.add {
        edit::replace_our_lines(&path(args.file.as_deref()), Some(api), &offer.entries)?;
    } else {
        output::bytes(offer.text.as_bytes());
    }
    if let Some(text) = warnings::about_tcp_line(&offer.entries, args.tcp.is_some(), &node) {
        output::warning(text);
    }
    Ok(())
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distance = |candidate: &str| strsim::osa_distance(&word, &candidate.to_lowercase());
    candidates.min_by_key(|candidate| distance(candidate)).filter(|best| distance(best) <= 2)
}
