//! dat.conf: reading it, finding its mistakes, and the `conf` command. `dat_conf` has its grammar.

mod edit;
mod file;
mod hardware;
mod lines;
mod migrate;
mod mistakes;
mod repair;

use dat_conf::Dialect;
pub use file::{as_served, for_other_version, other_version_advice, path, read};
pub use hardware::missing_hardware;
pub use mistakes::{mistake_in_the_way, mistakes};
use rdma_node::Node;

use crate::{cli::ConfArgs, failure::Result, installation, output, registry};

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
    let offer = || lines::offer(&Node::discover(), registry::api(), &library, args.tcp.as_deref());
    if args.add || args.remove {
        let entries = if args.add { offer().entries } else { Vec::new() };
        let api = args.add.then(registry::api);
        return edit::replace_our_lines(&path(args.file.as_deref()), api, &entries);
    }
    output::bytes(offer().text.as_bytes());
    Ok(())
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distance = |candidate: &str| strsim::osa_distance(&word, &candidate.to_lowercase());
    candidates.min_by_key(|candidate| distance(candidate)).filter(|best| distance(best) <= 2)
}
