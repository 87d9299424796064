//! What a run found. A step that did not finish has no figures here, and so none are printed.

mod limits;
mod measure;
mod text;

pub use limits::Limits;
pub use measure::{Meter, RoundTrips, Samples, Stream};
use serde::Serialize;
pub use text::figure;

use crate::{
    cli::{First, Wait},
    dat::{AdapterInfo, Address, call_log::Cost},
    failure::{Failure, Result},
    output,
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Server,
    Client,
    Loopback,
}

/// How one order of --p2p fared.
#[derive(Clone, Serialize)]
pub struct Order {
    pub first: First,
    pub tried: u32,
    pub passed: u32,
    /// The first failure. Only the client knows it.
    pub failure: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Skipped {
    pub step: &'static str,
    pub reason: &'static str,
}

#[derive(Clone, Serialize)]
pub struct Report {
    pub passed: bool,
    pub role: Role,
    pub wait: Wait,
    pub adapter: Option<AdapterInfo>,
    pub peer: Option<Address>,
    pub qp_type: Option<String>,
    pub first: Option<First>,
    pub rdma_write: Option<Stream>,
    pub rdma_read: Option<Stream>,
    pub messages: Option<RoundTrips>,
    pub datagrams: Option<RoundTrips>,
    pub write_pingpong: Vec<RoundTrips>,
    pub p2p: Vec<Order>,
    pub costs: Vec<Cost>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
    pub failure: Option<Failure>,
    /// With --loopback, the server's account, if it adds to the client's.
    pub server_failure: Option<Failure>,
}

impl Report {
    pub fn new(role: Role, wait: Wait) -> Self {
        Self {
            passed: false,
            role,
            wait,
            adapter: None,
            peer: None,
            qp_type: None,
            first: None,
            rdma_write: None,
            rdma_read: None,
            messages: None,
            datagrams: None,
            write_pingpong: Vec::new(),
            p2p: Vec::new(),
            costs: Vec::new(),
            skipped: Vec::new(),
            notes: Vec::new(),
            failure: None,
            server_failure: None,
        }
    }

    /// Judges the figures of steps that ran to their end.
    pub fn verdict(&self) -> Result<()> {
        if let Some(RoundTrips { lost: Some(lost @ 1..), count, .. }) = self.messages {
            return Err(Failure::new(format!("{lost} of {count} round trips were lost"))
                .because("the fabric drops packets, and a UC queue pair does not resend them")
                .during("messages"));
        }
        let failure = match self.p2p.iter().find(|order| order.passed < order.tried) {
            None => return Ok(()),
            Some(Order { first: First::Client, .. }) => {
                Failure::new("connections fail even when the client sends first")
                    .because("not the order of sending; run without --p2p to see what goes wrong")
            }
            Some(_) => Failure::new("only client-first works reliably").because(
                "this is iWARP's rule, and it breaks any program whose server speaks as soon as it \
                 is connected. The remedy is flow=credits in both ends' dat.conf entries, with the \
                 daplrs provider; `dtest-rs conf` prints such a line",
            ),
        };
        Err(failure.during("p2p"))
    }

    pub fn print(&self, json: bool) {
        if !json {
            return output::bytes(self.to_string().as_bytes());
        }
        let mut value = serde_json::to_value(self).expect("reports have only string keys");
        prune(&mut value);
        output::json(&value);
    }
}

/// Drops the members that are null or empty.
pub fn prune(value: &mut serde_json::Value) {
    use serde_json::Value::{Array, Object};
    match value {
        Object(members) => members.retain(|_, member| {
            prune(member);
            !member.is_null() && !member.as_array().is_some_and(Vec::is_empty)
        }),
        Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}
