//! The arguments. The help, the manual page and the completions all come from here.

use std::{path::PathBuf, time::Duration};

use clap::{ArgAction, Args, ColorChoice, Parser, Subcommand, ValueEnum, value_parser};
use dat_conf::Api;
use serde::Serialize;

/// The largest buffer that a run may ask for.
pub const MAX_SIZE: u32 = 1 << 30;

const EPILOGUE: &str = "\
Examples:
  dtest-rs --loopback     test this node alone
  dtest-rs                be the server, then on another node:
  dtest-rs -h node1-ib0   be the client
  dtest-rs doctor         find out why nothing opens
  eval \"$(dtest-rs env)\"  set up this shell for a job

Environment:
  DAT_OVERRIDE names a file that is read instead of /etc/dat.conf.

Exit status:
  0 if everything passed, 1 if anything failed, 2 for a mistake in the arguments.";

/// Prove that a DAT (uDAPL) fabric works, and say why when it does not
///
/// The two ends connect, exchange memory keys, then run RDMA writes, RDMA reads and message round
/// trips, and check every byte. The client chooses the test, and the server follows it. Any DAT 2.0
/// or 1.2 provider will do.
#[derive(Parser)]
#[command(name = "dtest-rs", version, after_help = EPILOGUE, max_term_width = 100)]
#[command(disable_help_flag = true, disable_help_subcommand = true)]
#[command(args_conflicts_with_subcommands = true, color = ColorChoice::Never)]
// As in the stock dtest, a flag may be repeated, and its last value counts.
#[command(args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub test: TestArgs,
    /// Act as a program of this version of DAT; 1.2 uses libdat.so.1 and the u1.2 entries
    #[arg(long, value_name = "VERSION", default_value = "2.0", global = true)]
    pub dat: DatVersion,
    /// Print help
    #[arg(long, short_alias = 'U', action = ArgAction::Help, global = true)]
    help: Option<bool>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Test every pair of nodes; start it once on each node, with srun, pdsh or mpirun
    Cluster(crate::cluster::ClusterArgs),
    /// Show each dat.conf entry: its device, address and limits, or why it does not open
    List(InspectArgs),
    /// Check dat.conf, devices, addresses, the locked-memory limit, DAPL_* and I_MPI_* variables
    Doctor(InspectArgs),
    /// Print dat.conf lines for this node, add or remove them, or move stock entries to daplrs
    Conf(crate::conf::ConfArgs),
    /// Print the shell commands that set up a job for an entry, to be given to eval
    Env(crate::env::EnvArgs),
    /// Show what daplrs is doing inside a running process, and what holds it up
    Stat(crate::stat::StatArgs),
    /// Print the manual page, or the completions for a shell
    Generate {
        /// What to print
        what: Generated,
    },
    /// Open the one entry of $DAT_OVERRIDE and describe it. A provider can crash only this process.
    #[command(hide = true)]
    Probe,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DatVersion {
    #[value(name = "2.0")]
    Current,
    #[value(name = "1.2")]
    Old,
}

impl From<DatVersion> for Api {
    fn from(version: DatVersion) -> Self {
        match version {
            DatVersion::Current => Self::CURRENT,
            DatVersion::Old => Self::DAT_1_2,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Generated {
    Man,
    Bash,
    Zsh,
    Fish,
}

#[derive(Args)]
pub struct InspectArgs {
    /// Read this file, not the one that the registry reads
    #[arg(long, value_name = "PATH")]
    pub file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct TestArgs {
    /// Be the server (the default)
    #[arg(short, long, overrides_with = "host", help_heading = "Ends")]
    pub server: bool,
    /// Be the client of the server at this name or address on the RDMA network; with scm and
    /// ucm, on any network
    #[arg(short, long, help_heading = "Ends")]
    pub host: Option<String>,
    /// Run both ends on this node
    #[arg(long, conflicts_with_all = ["server", "host"], help_heading = "Ends")]
    pub loopback: bool,
    /// The dat.conf entry to use [default: the first that opens]
    #[arg(short = 'P', long, value_name = "NAME", help_heading = "Ends")]
    pub provider: Option<String>,
    /// The server's connection qualifier; with 0 the server takes a free one and prints it
    #[arg(long, default_value_t = 45248, conflicts_with = "loopback", help_heading = "Ends")]
    pub port: u16,
    /// The other end is an unmodified dtest, in its default mode
    #[arg(long, help_heading = "Ends")]
    #[arg(conflicts_with_all = ["loopback", "port", "first", "p2p", "write_only", "pingpong"])]
    pub stock_peer: bool,

    /// Bytes in each transfer; K and M are powers of two. A server refuses more than its own
    /// [default: 64K for RDMA and 64 for messages and datagrams; 1 with -W; up to 1M with -a]
    #[arg(short = 'b', long, value_name = "BYTES", value_parser = size, help_heading = "Test")]
    pub size: Option<u32>,
    /// Transfers of each kind [default: 500; fewer for the large sizes of -a]
    #[arg(short = 'B', long, value_name = "N", help_heading = "Test")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub count: Option<u32>,
    /// Ask for a completion on every Nth RDMA write
    #[arg(short = 'S', long, value_name = "N", default_value_t = 10, help_heading = "Test")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub signal_rate: u32,
    /// Only the client writes
    #[arg(short, long, help_heading = "Test")]
    pub unidirectional: bool,
    /// Only stream RDMA writes
    #[arg(short, long, conflicts_with = "max_latency", help_heading = "Test")]
    pub write_only: bool,
    #[command(flatten)]
    pub pingpong: PingPongArgs,
    /// Who sends the moment the connection is up [default: both; client on soft-iWARP without
    /// flow=credits, where any other order is a race in the kernel]
    #[arg(long, value_name = "WHO", help_heading = "Test")]
    pub first: Option<First>,
    /// Try each order of --first on fresh connections, and give a verdict on each
    #[arg(long, help_heading = "Test")]
    #[arg(conflicts_with_all = ["first", "write_only", "unidirectional", "pingpong"])]
    #[arg(conflicts_with_all = ["size", "count", "min_bandwidth", "max_latency"])]
    pub p2p: bool,
    /// Only bounce unreliable datagrams, on an scm or ucm entry. A lost one is sent again
    #[arg(long, help_heading = "Test")]
    #[arg(conflicts_with_all = ["first", "write_only", "unidirectional", "pingpong"])]
    #[arg(conflicts_with_all = ["p2p", "stock_peer", "min_bandwidth"])]
    pub ud: bool,
    /// Connections for each order of --p2p
    #[arg(long, value_name = "N", default_value_t = 10, requires = "p2p", help_heading = "Test")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,

    /// How this end waits for completions [default: evd]
    #[arg(long, value_name = "HOW", conflicts_with_all = ["poll", "cno"], help_heading = "Waiting")]
    wait: Option<Wait>,
    /// The same as --wait poll
    #[arg(short, long, help_heading = "Waiting")]
    poll: bool,
    /// The same as --wait cno
    #[arg(short, long, help_heading = "Waiting")]
    cno: bool,
    /// The server waits this long before it accepts; a client allows for it
    #[arg(short, long, value_name = "SECONDS", default_value = "0", help_heading = "Waiting")]
    #[arg(value_parser = seconds)]
    pub delay: Duration,
    /// The limit on every wait, including the wait for the other end to start
    #[arg(long, value_name = "SECONDS", default_value = "60", help_heading = "Waiting")]
    #[arg(value_parser = limit)]
    pub timeout: Duration,

    #[command(flatten)]
    pub limits: crate::report::Limits,

    /// Report the cost of each open, create and free
    #[arg(short, long, help_heading = "Report")]
    pub timings: bool,
    /// Tell each step on standard error
    #[arg(short, long, help_heading = "Report")]
    pub verbose: bool,
    /// Print the report as one JSON object
    #[arg(long, help_heading = "Report")]
    pub json: bool,
    /// Print the port on a line of its own before the report, for the parent of a --loopback run
    #[arg(long, hide = true)]
    pub announce: bool,
}

#[derive(Args)]
#[group(id = "pingpong", multiple = true, conflicts_with = "min_bandwidth")]
pub struct PingPongArgs {
    /// Only bounce an RDMA write, watching the buffer's last byte
    #[arg(short = 'W', long, help_heading = "Test")]
    pub write_pingpong: bool,
    /// -W with new data in every round, all of it checked
    #[arg(short = 'D', long, help_heading = "Test")]
    pub data_check: bool,
    /// -W at each power of two up to -b, with a table and a plot
    #[arg(short, long, help_heading = "Test")]
    pub all_sizes: bool,
    /// -a in steps of this many bytes
    #[arg(short, long, value_name = "BYTES", value_parser = size, help_heading = "Test")]
    pub increment: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum First {
    Client,
    Server,
    Both,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    /// Sleep in dat_evd_wait
    Evd,
    /// Spin on dat_evd_dequeue
    Poll,
    /// Sleep in dat_cno_wait
    Cno,
    /// Sleep in poll(2) on a CNO's descriptor, if the provider has them
    Fd,
}

impl TestArgs {
    pub fn wait(&self) -> Wait {
        match self.wait {
            Some(wait) => wait,
            None if self.poll => Wait::Poll,
            None if self.cno => Wait::Cno,
            None => Wait::Evd,
        }
    }
}

/// A value as it is spelled on the command line.
pub fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub fn size(text: &str) -> Result<u32, String> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" => Some(0),
        "k" | "kib" => Some(10),
        "m" | "mib" => Some(20),
        "g" | "gib" => Some(30),
        _ => None,
    };
    shift
        .and_then(|shift| digits.parse::<u32>().ok()?.checked_mul(1 << shift))
        .filter(|bytes| (1..=MAX_SIZE).contains(bytes))
        .ok_or_else(|| "give a whole number of bytes from 1 to 1G, such as 4096, 64K or 1M".into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    text.parse::<f64>()
        .ok()
        .filter(|seconds| (0.0..=1e6).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "give a number of seconds up to a million, such as 10 or 0.5".into())
}

pub fn limit(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|limit| !limit.is_zero()).ok_or("it must be more than 0".into())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_definitions_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn sizes_take_binary_units_and_nothing_else() {
        for (text, bytes) in [("1", 1), ("64k", 65536), ("4MiB", 4 << 20), ("1G", 1 << 30)] {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["0", "", "K", "1.5M", "2G", "4096G", "-1", "1MB", "1e3"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
