//! Tries things in a child process, so that neither a crash nor a hang in libdat2 or a provider can
//! take the diagnosis down with it.

use std::{
    env, fs,
    io::{Read, Seek, Write},
    process::{Command, Stdio},
    time::Duration,
};

use dat_conf::{ConfFile, Dialect, Entry, Fallback};
use rdma_node::Node;
use serde::{Deserialize, Serialize};

use crate::{
    conf,
    dat::{self, Adapter, AdapterInfo, Endpoint, Queues},
    failure::{Context, Failure, Kind, Result},
    output, registry,
    sys::{self, SharedLibrary},
};

const LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Obstacle {
    /// The entry names something that this node does not have.
    Hardware,
    Library,
    /// An earlier entry of the same name gets the open.
    Shadowed,
    Parameters,
    /// Anything else that the provider refuses, or dies of.
    Provider,
}

#[derive(Deserialize, Serialize)]
pub struct Refusal {
    pub obstacle: Obstacle,
    pub reason: String,
}

pub type Outcome = std::result::Result<AdapterInfo, Refusal>;

/// Each entry that a program of the chosen version of DAT can ask for, with its line and what asking would bring.
pub fn survey<'a>(file: &'a ConfFile, node: &Node) -> Vec<(usize, &'a Entry, Outcome)> {
    let mut found: Vec<(usize, &Entry, Outcome)> = Vec::new();
    for (line, entry) in file.entries().filter(|(_, entry)| entry.is_openable(registry::api())) {
        let earlier = found.iter().find(|(_, other, outcome)| {
            other.key() == entry.key()
                && !matches!(outcome, Err(Refusal { obstacle: Obstacle::Library, .. }))
        });
        let outcome = match earlier {
            Some((line, ..)) => Err(Refusal {
                obstacle: Obstacle::Shadowed,
                reason: format!("line {line} has the same name and comes first"),
            }),
            None => open(entry, node),
        };
        found.push((line, entry, outcome));
    }
    found
}

/// Opens `entry` as if it were the only line of dat.conf.
pub fn open(entry: &Entry, node: &Node) -> Outcome {
    let missing = conf::missing_hardware(entry, node);
    let missing = missing.map(|reason| Refusal { obstacle: Obstacle::Hardware, reason });
    if entry.is_stock()
        && let Some(missing) = missing
    {
        return Err(missing);
    }
    // It would be called with another version's structures.
    if let Some(api) = entry.api_of_stock_library().filter(|&api| api != entry.api) {
        let reason = format!("{} is a DAT {} library", entry.library, api.number());
        return Err(Refusal { obstacle: Obstacle::Library, reason });
    }
    let outcome = open_in_child(entry).unwrap_or_else(|failure| {
        Err(Refusal { obstacle: Obstacle::Provider, reason: failure.error })
    });
    match outcome {
        Ok(mut info) => {
            info.complete(node);
            Ok(info)
        }
        Err(refusal) if refusal.obstacle == Obstacle::Provider => Err(missing.unwrap_or(refusal)),
        Err(mut refusal) => {
            if let (Obstacle::Library, Fallback::Refused(why)) =
                (refusal.obstacle, registry::in_use().fallback(entry))
            {
                refusal.reason += &format!(", and {why}");
            }
            Err(refusal)
        }
    }
}

fn open_in_child(entry: &Entry) -> Result<Outcome> {
    let mut conf = tempfile::NamedTempFile::new().context("make a temporary file")?;
    writeln!(conf, "{entry}").context("write a temporary file")?;
    let mut command = sys::this_program()?;
    // Errors, warnings and, from daplrs alone, why an open failed.
    let mask = if entry.is_stock() { "0x3" } else { "0x23" };
    command.env("DAT_OVERRIDE", conf.path()).env("DAPL_DBG_TYPE", mask);
    let (answer, log) = run(command)?;
    let mut outcome: Outcome = serde_json::from_str(&answer)
        .map_err(|_| Failure::new(format!("its provider does not come back: {}", log.trim())))?;
    if let Err(Refusal { obstacle: Obstacle::Parameters | Obstacle::Provider, reason }) =
        &mut outcome
        && let Some(said) = last_words(&log)
    {
        *reason = format!("{said} [{reason}]");
    }
    Ok(outcome)
}

/// The provider's last log line, without the host and process that it is tagged with.
fn last_words(log: &str) -> Option<String> {
    let ours = log.lines().filter_map(|line| line.strip_prefix("daplrs: ")).next_back();
    let words = match ours {
        Some(line) => line.rsplit_once(" [").map_or(line, |(words, _)| words),
        None => {
            let line = log.lines().rfind(|line| !line.trim().is_empty())?;
            line.split_once("): ").map_or(line, |(_, words)| words)
        }
    };
    Some(output::printable(words.trim().trim_start_matches("error: ").as_bytes()))
}

/// Runs the `probe` command, and gives its output and its log.
fn run(mut command: Command) -> Result<(String, String)> {
    // Files, not pipes: a child that never closes them cannot block us.
    let open = || tempfile::tempfile().and_then(|file| Ok((file.try_clone()?, file)));
    let (answer, its_answer) = open().context("make a temporary file")?;
    let (log, its_log) = open().context("make a temporary file")?;
    for variable in ["DAPL_DBG_LEVEL", "DAPL_DBG_DEST", "DAT_DBG_TYPE"] {
        command.env_remove(variable);
    }
    command
        .arg("probe")
        .arg(registry::argument())
        .stdin(Stdio::null())
        .stdout(its_answer)
        .stderr(its_log);
    let mut child = command.spawn().context("start a child process")?;
    let has_ended = sys::ends_within(&mut child, LIMIT);
    let status = child.kill().and_then(|()| child.wait()).context("end a child process")?;
    if !has_ended {
        return Err(Failure::new(format!("its provider hangs: no answer within {LIMIT:?}")));
    }
    if status.code().is_none() {
        return Err(Failure::new(format!("its provider crashes: {status}")));
    }
    Ok((contents(answer)?, contents(log)?))
}

fn contents(mut file: fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).context("read a temporary file")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The child's side. `DAT_OVERRIDE` names a file with one entry.
pub fn main() -> Result<()> {
    sys::unbuffer_c_stdout();
    let path = env::var_os("DAT_OVERRIDE").ok_or(Failure::new("DAT_OVERRIDE is not set"))?;
    let (loaded, file) = (dat::load(), conf::read(path.as_ref(), Dialect::Stock)?);
    let (_, entry) = file.entries().next().ok_or(Failure::new("DAT_OVERRIDE holds no entry"))?;
    let refuse = |otherwise| {
        move |failure: Failure| Refusal {
            obstacle: if failure.kind == Kind::InvalidParameter {
                Obstacle::Parameters
            } else {
                otherwise
            },
            reason: one_line(failure),
        }
    };
    let outcome: Outcome = loaded
        .map_err(refuse(Obstacle::Provider))
        .and_then(|()| load_provider(&entry.library).map_err(refuse(Obstacle::Library)))
        .and_then(|()| try_adapter(entry).map_err(refuse(Obstacle::Provider)));
    output::json(&outcome);
    Ok(())
}

fn one_line(Failure { error, cause, .. }: Failure) -> String {
    cause.map_or_else(|| error.clone(), |cause| format!("{error}; likely cause: {cause}"))
}

fn load_provider(library: &str) -> Result<()> {
    let loaded = SharedLibrary::load(library).map_err(|error| {
        let is_missing = error.starts_with(library) && error.contains("No such file");
        Failure::new(match is_missing {
            true => format!("the library {library} is missing"),
            false => format!("the library does not load: {error}"),
        })
    })?;
    match loaded.symbol("dat_provider_init") {
        Some(_) => Ok(()),
        None => Err(Failure::new(format!("the library {library} is not a DAT provider"))),
    }
}

/// Some settings let an adapter open, and then fail every endpoint.
fn try_adapter(entry: &Entry) -> Result<AdapterInfo> {
    let adapter = Adapter::open(&entry.name, entry.thread_safe)?;
    Endpoint::new(
        &adapter,
        Queues { receives: 1, requests: 1, reads: 0, datagram_size: None },
        None,
    )?;
    Ok(adapter.info.clone())
}
