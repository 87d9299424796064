//! `dtest-rs cluster`: the pair test between every two nodes of a list.
//!
//! One process runs on each node. Its main thread is a [`member`], which makes all the DAT calls. On
//! the first node that answers, a second thread is the [`leader`]: it calls every member over TCP
//! ([`control`]), runs the rounds of the [`schedule`], and prints the [`summary`]. If the leader is
//! absent or dies, the next node in the list takes over ([`election`]).

mod args;
mod blame;
mod control;
mod election;
mod heat_map;
mod hosts;
mod html;
mod json;
mod leader;
mod listener;
mod member;
mod place;
mod progress;
mod results;
mod roster;
mod schedule;
mod settings;
mod summary;
mod text;

use std::{sync::Arc, time::Duration};

pub use args::ClusterArgs;
use hosts::Hosts;
use rdma_node::Node;

use crate::{
    failure::Result,
    registry,
    run::{self, Series},
    sys,
};

/// What all the threads of this process know of the run.
struct Job {
    args: ClusterArgs,
    hosts: Hosts,
    /// This node's index in `hosts`.
    place: usize,
}

impl Job {
    /// The time that a node gets to answer when it should be running already.
    fn grace(&self) -> Duration {
        self.args.timeout.min(Duration::from_secs(3))
    }
}

/// Whether the whole cluster passed.
pub fn main(mut args: ClusterArgs) -> Result<bool> {
    let hosts = args.take_hosts();
    let named_place = args.named_place(&hosts);
    // This forks, so it must precede the first thread.
    registry::in_use();
    sys::catch_interrupts();
    run::watch_for_a_hang(args.timeout, |failure| eprintln!("dtest-rs: {failure}"));

    let node = Node::discover();
    // A node whose entry does not open still takes part, so that the report can say why.
    let series = Series::open(&node, args.provider.as_deref(), args.port + 1, args.timeout);
    let ia_address = series.as_ref().ok().and_then(|series| series.info().address);
    let place = match named_place {
        Some(place) => place,
        None => place::find(&hosts, &node, ia_address).inspect_err(|_| {
            // The entry's address might have been in the list.
            if let Err(failure) = &series {
                eprintln!("dtest-rs: {failure}");
            }
        })?,
    };
    member::take_part(&Arc::new(Job { args, hosts, place }), &node, &series)
}
