//! `--loopback`: the server is a second process, as it would be on another node. It has a
//! locked-memory limit of its own, and its processor time does not count as the client's.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    process::{Child, ChildStdout, Stdio},
    time::Duration,
};

use serde::Deserialize;

use super::{Run, address_exchange::Server};
use crate::{
    cli::spelling,
    failure::{Context, Failure, Kind, Result},
    report::Report,
    sys,
};

/// The time that a server gets to notice the client's failure, and then to obey a signal.
const GRACE: Duration = Duration::from_secs(1);

pub fn run(
    run: Run,
    report: &mut Report,
    client: impl FnOnce(&mut Report, Server) -> Result<()>,
) -> Result<()> {
    let mut child = spawn(run)?;
    let mut output = BufReader::new(child.stdout.take().expect("it was piped"));
    // The server limits its own waits, so this read ends.
    let mut first_line = String::new();
    output.read_line(&mut first_line).context("read from the server")?;
    let Ok(port) = first_line.trim().parse() else {
        let failure = finish(child, output, first_line, run.args.timeout).err();
        return Err(failure.unwrap_or_else(|| Failure::new("the server never listened")));
    };
    let outcome = client(report, Server::new(run.own_host(), port));
    let patience = if outcome.is_ok() { run.args.timeout } else { GRACE };
    match (outcome, finish(child, output, String::new(), patience)) {
        (Ok(()), server) => server.map_err(|failure| Failure {
            error: format!("the server failed: {}", failure.error),
            ..failure
        }),
        (Err(failure), server) => {
            let is_news = |server: &Failure| {
                ![server.kind, failure.kind].contains(&Kind::Interrupted)
                    && server.error != failure.error
                    && !server.error.ends_with(&failure.error)
            };
            report.server_failure = server.err().filter(is_news);
            Err(failure)
        }
    }
}

fn spawn(run: Run) -> Result<Child> {
    let args = run.args;
    let mut command = sys::this_program()?;
    command
        .args(["--server", "--port=0", "--announce", "--json"])
        .arg(crate::registry::argument())
        .arg(format!("--provider={}", run.adapter.info.entry))
        .arg(format!("--wait={}", spelling(args.wait())))
        .arg(format!("--timeout={}", args.timeout.as_secs_f64()))
        .arg(format!("--delay={}", args.delay.as_secs_f64()))
        .args(args.verbose.then_some("--verbose"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        // Ctrl-C reaches the client alone, which then ends the server in good order.
        .process_group(0);
    command.spawn().context("start the server")
}

/// Waits for the server to end, or ends it, and gives its verdict.
fn finish(
    mut child: Child,
    mut output: BufReader<ChildStdout>,
    mut text: String,
    patience: Duration,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Verdict {
        failure: Option<Failure>,
    }

    if !sys::ends_within(&mut child, patience) {
        sys::terminate(&mut child);
        if !sys::ends_within(&mut child, GRACE) {
            child.kill().context("end the server")?;
        }
    }
    let status = child.wait().context("wait for the server")?;
    output.read_to_string(&mut text).context("read from the server")?;
    match serde_json::from_str(&text) {
        Ok(Verdict { failure: Some(failure) }) => Err(failure),
        Ok(Verdict { failure: None }) if status.success() => Ok(()),
        _ => Err(Failure::new(format!("the server's process ended with {status}"))),
    }
}
