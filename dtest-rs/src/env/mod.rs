//! `dtest-rs env`: the shell commands that set up a job for one entry.

mod choice;
mod mpi;
mod script;

use std::{
    env,
    ffi::OsString,
    path::{self, Path, PathBuf},
    process::Stdio,
};

use clap::Args;
use dat_conf::{Api, ConfFile, variables::DAPLRS_ENTRY};
use rdma_node::Node;
use script::Script;

use crate::{
    conf,
    failure::{Context, Failure, Result},
    installation, output, registry, sys,
};

#[derive(Args)]
pub struct EnvArgs {
    /// Also set the I_MPI_* variables that suit the entry, and preload what Intel MPI 2018 needs
    #[arg(long)]
    intel_mpi: bool,
    /// The dat.conf entry [default: the first that works, and a loopback entry last]
    #[arg(short = 'P', long, value_name = "NAME")]
    provider: Option<String>,
    /// Take an entry that has unreliable datagrams, and have Intel MPI use them
    #[arg(long)]
    ud: bool,
    /// Have the job read this file, not the one that the registry reads
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

/// Whether the job can be set up. If not, the output is `false`: `eval "$(...)"` ignores our exit
/// status, and would succeed on an empty text.
pub fn main(args: &EnvArgs) -> Result<bool> {
    let commands = commands(args);
    match &commands {
        Ok(Some(text)) => output::bytes(text),
        _ => output::line("false"),
    }
    commands.map(|text| text.is_some())
}

/// `None` after a failure that has been reported.
fn commands(args: &EnvArgs) -> Result<Option<Vec<u8>>> {
    let node = Node::discover();
    let file = conf::as_served(args.file.as_deref(), &node)
        .map_err(|failure| failure.because(choice::ADVICE))?;
    if args.provider.as_deref().is_some_and(|name| is_only_for_dat_1(name, &file)) {
        return as_dat_1_program();
    }
    let adapter = choice::choose(args, &file, &node)?;

    let mut script = Script::default();
    script.set(DAPLRS_ENTRY, &adapter.entry);
    if args.file.is_some() || env::var_os("DAT_OVERRIDE").is_some() {
        if !file.path.is_file() {
            let path = file.path.display();
            return Err(Failure::new(format!(
                "{path} is no regular file, so a job cannot read it"
            )));
        }
        // A job may change its folder.
        script.set("DAT_OVERRIDE", path::absolute(&file.path).context("find the current folder")?);
    }
    if args.intel_mpi {
        mpi::set_up(&mut script, &adapter, args.ud)?;
    } else if let Some(folder) = our_registry_in_use().as_deref().and_then(Path::parent) {
        script.add_library_folder(folder)?;
    }
    Ok(Some(script.into_bytes()))
}

fn is_only_for_dat_1(name: &str, file: &ConfFile) -> bool {
    let has = |api| file.entries().any(|(_, entry)| entry.name == name && entry.is_openable(api));
    !registry::is_dat_1() && has(Api::DAT_1_2) && !has(Api::CURRENT)
}

/// Runs this command again with `--dat 1.2`, since a process keeps to one registry.
fn as_dat_1_program() -> Result<Option<Vec<u8>>> {
    let mut given = env::args_os().skip(1);
    let mut arguments: Vec<OsString> = Vec::new();
    while let Some(argument) = given.next() {
        if argument == "--dat" {
            given.next();
        } else if !argument.as_encoded_bytes().starts_with(b"--dat=") {
            arguments.push(argument);
        }
    }
    let mut command = sys::this_program()?;
    command.args(arguments).arg("--dat=1.2").stderr(Stdio::inherit());
    let finished = command.output().context("start a child process")?;
    Ok(finished.status.success().then_some(finished.stdout))
}

/// The registry that came with this program, unless the dynamic linker finds another.
fn our_registry_in_use() -> Option<PathBuf> {
    let ours = installation::registry(registry::names().1)?;
    (ours.canonicalize().ok() == registry::in_use().path).then_some(ours)
}
