//! `dtest-rs` proves that a DAT fabric works, and says why when it does not.
//!
//! It is an ordinary consumer of libdat2, or of libdat.so.1 with `--dat 1.2`, and works with any provider. [`run`] is the test;
//! [`list`], [`doctor`] and [`conf`] are the diagnosis. All `unsafe` is in [`dat`] and [`sys`].

#![deny(unsafe_code)]

mod cli;
mod cluster;
mod conf;
#[allow(unsafe_code)]
mod dat;
mod doctor;
mod env;
mod failure;
mod installation;
mod intel_mpi;
mod list;
mod manual;

mod output;
mod probe;
mod registry;
mod report;
mod run;
mod stat;
#[allow(unsafe_code)]
mod sys;

use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};

fn main() -> ExitCode {
    let cli = Cli::parse();
    registry::choose(cli.dat.into());
    output::claim_stdout();
    let outcome = match cli.command {
        None => Ok(run::main(&cli.test)),
        Some(Command::Cluster(args)) => cluster::main(args),
        Some(Command::List(args)) => list::main(&args),
        Some(Command::Doctor(args)) => Ok(doctor::main(&args)),
        Some(Command::Conf(args)) => conf::main(&args).map(|()| true),
        Some(Command::Env(args)) => env::main(&args),
        Some(Command::Stat(args)) => stat::main(&args).map(|()| true),
        Some(Command::Generate { what }) => manual::main(what).map(|()| true),
        Some(Command::Probe) => probe::main().map(|()| true),
    };
    let passed = outcome.unwrap_or_else(|failure| {
        eprintln!("dtest-rs: {failure}");
        false
    });
    if passed && output::is_intact() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
