//! The arguments of `dtest-rs cluster`.

use std::{env, path::PathBuf, time::Duration};

use clap::{Args, error::ErrorKind, value_parser};

use super::hosts::Hosts;
use crate::{cli, report::Limits};

/// The variables that hold the nodes of a Slurm job. The second is the older name.
const SLURM: [&str; 2] = ["SLURM_JOB_NODELIST", "SLURM_NODELIST"];

#[derive(Args)]
pub struct ClusterArgs {
    /// Names or addresses with commas, ranges such as node[01-16], or a file of them; the same on
    /// every node [default: the nodes of the Slurm job]
    #[arg(long, value_name = "LIST", value_parser = Hosts::from_argument, help_heading = "Nodes")]
    hosts: Option<Hosts>,
    /// Which host of the list this node is [default: the one that has its name or an address of it]
    #[arg(long, value_name = "HOST", help_heading = "Nodes")]
    node: Option<String>,
    /// The dat.conf entry to use [default: the first that opens]
    #[arg(short = 'P', long, value_name = "NAME", help_heading = "Nodes")]
    pub provider: Option<String>,
    /// The TCP port on which the nodes coordinate. The next number is the connection qualifier
    // It lies below the kernel's ephemeral ports. The maximum leaves room for scm, which adds 1000.
    #[arg(long, default_value_t = 25248, help_heading = "Nodes")]
    #[arg(value_parser = value_parser!(u16).range(1..=64534))]
    pub port: u16,
    /// How long to wait for a node to start, and for one that has stopped answering
    #[arg(long, value_name = "SECONDS", default_value = "60", help_heading = "Nodes")]
    #[arg(value_parser = cli::limit)]
    pub timeout: Duration,

    /// Test each node only with its two neighbours in the list
    #[arg(long, help_heading = "Test")]
    pub ring: bool,
    /// Bytes in each RDMA transfer; K and M are powers of two
    #[arg(short = 'b', long, value_name = "BYTES", default_value = "64K", help_heading = "Test")]
    #[arg(value_parser = cli::size)]
    pub size: u32,
    /// Transfers of each kind on each link
    #[arg(short = 'B', long, value_name = "N", default_value_t = 100, help_heading = "Test")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub count: u32,
    #[command(flatten)]
    pub limits: Limits,

    /// Also write the report as a self-contained web page
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub html: Option<PathBuf>,
    /// Print the report as one JSON object
    #[arg(long, help_heading = "Report")]
    pub json: bool,
}

impl ClusterArgs {
    /// The list of --hosts, or else Slurm's. Without either, the process ends with a usage error.
    pub(super) fn take_hosts(&mut self) -> Hosts {
        self.hosts.take().unwrap_or_else(|| {
            let found = SLURM.iter().find_map(|name| Some((name, env::var(name).ok()?)));
            let Some((name, list)) = found else {
                usage_error(format!("give --hosts LIST, since {} is not set", SLURM[0]));
            };
            Hosts::parse(&list).unwrap_or_else(|why| usage_error(format!("{name}: {why}")))
        })
    }

    /// The index of the host that --node names.
    pub(super) fn named_place(&self, hosts: &Hosts) -> Option<usize> {
        let name = self.node.as_ref()?;
        let place = hosts.iter().position(|host| host == name);
        place.or_else(|| usage_error(format!("--node {name:?} is not in the list of hosts")))
    }
}

fn usage_error(text: String) -> ! {
    clap::Error::raw(ErrorKind::ValueValidation, text + "\n").exit()
}
