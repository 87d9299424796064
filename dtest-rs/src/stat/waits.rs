//! What a process is waiting for: that which is pending in two snapshots, and has not moved.

use std::collections::HashMap;

use daplrs_stat::{Adapter, Endpoint, Hold, Snapshot};
use serde::Serialize;

#[derive(Serialize)]
pub struct Wait {
    /// Of the object concerned.
    pub handle: String,
    pub kind: Kind,
    pub text: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Connect,
    ConnectionRequest,
    NoReceive,
    NoCredit,
    SocketFull,
    Request,
    Lock,
}

pub fn between(before: &Snapshot, now: &Snapshot) -> Vec<Wait> {
    let earlier = || before.adapters.iter();
    let endpoints: HashMap<_, _> =
        earlier().flat_map(|it| &it.endpoints).map(|ep| (&ep.handle, ep)).collect();
    let mut waits = Vec::new();
    for adapter in &now.adapters {
        let mut add = |handle: &String, kind, text| {
            waits.push(Wait { handle: handle.clone(), kind, text });
        };
        for ep in &adapter.endpoints {
            let Some(earlier) = endpoints.get(&ep.handle) else { continue };
            let all = [connect(earlier, ep), input(earlier, ep), output(earlier, ep, adapter)];
            for (kind, text) in all.into_iter().flatten() {
                add(&ep.handle, kind, format!("EP {}: {text}", ep.handle));
            }
        }
        for cr in &adapter.connection_requests {
            if earlier().flat_map(|it| &it.connection_requests).any(|it| it.handle == cr.handle) {
                let text = format!(
                    "{} asked to connect to qualifier {} {} ago. This process has neither accepted \
                     nor rejected that.",
                    cr.peer,
                    cr.qualifier,
                    seconds(cr.pending_ms)
                );
                add(&cr.handle, Kind::ConnectionRequest, text);
            }
        }
        for object in &adapter.locked {
            if earlier().flat_map(|it| &it.locked).any(|it| it.handle == object.handle) {
                let (kind, handle) = (&object.kind, &object.handle);
                let text = format!("{kind} {handle}: a thread keeps its lock, inside a DAT call.");
                add(handle, Kind::Lock, text);
            }
        }
    }
    waits
}

fn connect(before: &Endpoint, now: &Endpoint) -> Option<(Kind, String)> {
    let time = now.pending_ms.filter(|&now| before.pending_ms.is_some_and(|then| then < now))?;
    let what = if now.state.starts_with("ACTIVE") { "connect to" } else { "accept of" };
    let text = format!("its {what} {} has had no answer for {}.", peer(now), seconds(time));
    Some((Kind::Connect, text))
}

fn input(before: &Endpoint, now: &Endpoint) -> Option<(Kind, String)> {
    let is_held =
        before.receives.completed == now.receives.completed && lasts(Hold::NoReceive, before, now);
    let text = format!("a message from {} is held, because no receive is posted here.", peer(now));
    is_held.then_some((Kind::NoReceive, text))
}

fn output(before: &Endpoint, now: &Endpoint, adapter: &Adapter) -> Option<(Kind, String)> {
    let (queue, peer) = (&now.requests, peer(now));
    if before.requests.completed != queue.completed {
        return None;
    }
    if lasts(Hold::NoCredit, before, now) {
        let text = format!("a send is held, because {peer} has posted no receive for it.");
        return Some((Kind::NoCredit, text));
    }
    if lasts(Hold::SocketFull, before, now) {
        let text = format!(
            "{peer} takes no more data. It has no receive posted, or is stopped, or the network has \
             failed."
        );
        return Some((Kind::SocketFull, text));
    }
    let request = before.requests.oldest_signalled.as_ref().and(queue.oldest_signalled.as_ref())?;
    let what = format!("the {} of {} bytes with {peer}", request.operation, request.bytes);
    // A thread that sleeps on the EVD, or on its CNO, would have polled the completion.
    let is_awaited = adapter.evds.iter().filter(|evd| evd.handle == queue.evd).any(|evd| {
        let mut cnos = adapter.cnos.iter().filter(|cno| evd.cno.as_ref() == Some(&cno.handle));
        evd.waiter.is_some() || cnos.any(|cno| cno.waiters > 0)
    });
    let unless = if is_awaited { "" } else { ", or the program has not polled its EVD" };
    let cause = match adapter.fabric.as_str() {
        "InfiniBand" | "RoCE" if queue.send_is_first => {
            " A send waits like this while the peer has no receive posted."
        }
        _ => "",
    };
    Some((Kind::Request, format!("{what} has not completed{unless}.{cause}")))
}

fn lasts(hold: Hold, before: &Endpoint, now: &Endpoint) -> bool {
    before.holds.contains(&hold) && now.holds.contains(&hold)
}

fn peer(ep: &Endpoint) -> &str {
    ep.peer.as_deref().unwrap_or("a UD peer")
}

fn seconds(milliseconds: u64) -> String {
    format!("{:.1} s", milliseconds as f64 / 1000.0)
}
