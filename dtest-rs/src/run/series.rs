//! The full test with one peer after another, on an adapter and a service point that stay open.

use std::{iter, time::Duration};

use clap::Parser;
use rdma_node::Node;
use serde::{Deserialize, Serialize};

use super::{
    Run,
    address_exchange::{self, Server},
    connect::Backlog,
    default_order, open, pattern,
    plan::{Plan, Refusal},
    session::Session,
};
use crate::{
    cli::{Cli, TestArgs},
    dat::{Adapter, AdapterInfo, Address, Listener, call_log},
    failure::{Failure, Result},
    report::{Report, Role},
    sys,
};

/// One connection's test. Both ends are given the same.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Trial {
    /// Seeds the data, and lets the server tell this connection request from a stale one.
    id: u32,
    size: u32,
    count: u32,
}

impl Trial {
    /// The id is random, so that a request left over from another leader's trial does not match.
    pub fn new(size: u32, count: u32) -> Self {
        Self { id: pattern::random() as u32, size, count }
    }
}

pub struct Series<'a> {
    /// The IA address, in the form that a peer passes to [`Self::connect`].
    pub address: String,
    args: TestArgs,
    node: &'a Node,
    port: u16,
    backlog: Backlog,
    adapter: Adapter,
}

impl<'a> Series<'a> {
    /// Opens the entry, and listens on the connection qualifier `port`. Peers must use that one too.
    pub fn open(node: &'a Node, entry: Option<&str>, port: u16, timeout: Duration) -> Result<Self> {
        // With --announce the steps print nothing and draw no progress bar.
        let mut args = Cli::parse_from(["dtest-rs", "--announce"]).test;
        (args.provider, args.timeout) = (entry.map(str::to_owned), timeout);
        let adapter = open::adapter(&args, node).map_err(|failure| failure.during("open"))?;
        if let Some(why) = adapter.info.why_ucm_cannot_connect() {
            return Err(Failure::new(why).during("open"));
        }
        let address = address_exchange::encode(Run { args: &args, adapter: &adapter }.address()?);
        let listener = Listener::new(&adapter, iter::once(port)).map_err(|f| f.during("listen"))?;
        Ok(Self { address, args, node, port, backlog: Backlog::new(listener), adapter })
    }

    pub fn info(&self) -> &AdapterInfo {
        &self.adapter.info
    }

    /// Is the client of the peer whose [`Self::address`] is given.
    pub fn connect(&self, trial: Trial, address: &str) -> Result<Report> {
        let address = address_exchange::decode(address.as_bytes())
            .ok_or_else(|| Failure::new("the peer's IA address is malformed"))?;
        if matches!(address, Address::Ucm(_)) != self.info().ucm_address.is_some() {
            return Err(Failure::new("only one of the two entries uses ucm")
                .because("both ends need the same connection manager"));
        }
        let mut report = Report::new(Role::Client, self.args.wait());
        let order = default_order(self.run(), self.node, &mut report);
        let mut plan = Plan::new(&self.args, order);
        (plan.seed, plan.size, plan.count) = (trial.id, trial.size, trial.count);
        plan.message_size = plan.message_size.min(plan.size);
        if Plan::decode(&plan.encode()).is_err() {
            return Err(Failure::new("the size or the count is out of range"));
        }
        let server = Server::at(address, self.port);
        Session::connect(self.run(), plan, &server, false)?.carry_out(&mut report)?;
        call_log::check_frees().map(|()| report)
    }

    /// Is the server. Until the client connects it calls `is_cancelled`, which should sleep briefly,
    /// and it returns as soon as that gives true.
    pub fn serve(&self, trial: Trial, mut is_cancelled: impl FnMut() -> bool) -> Result<()> {
        let (request, plan) = loop {
            sys::check_interrupt()?;
            match self.backlog.take()? {
                Some(mut request) => match Plan::decode(&request.private_data) {
                    Ok(plan) if plan.seed == trial.id => break (request, plan),
                    other => request.reject(&other.err().unwrap_or(Refusal::Busy).encode()),
                },
                None if is_cancelled() => return Ok(()),
                None => {}
            }
        };
        let mut report = Report::new(Role::Server, self.args.wait());
        Session::accept(self.run(), &self.backlog, request, plan)?.carry_out(&mut report)?;
        call_log::check_frees()
    }

    fn run(&self) -> Run<'_> {
        Run { args: &self.args, adapter: &self.adapter }
    }
}
