//! The member's side of the control port: it answers calls, and passes on the leader's orders.

use std::{
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

use super::{
    Job,
    control::{self, Answer, Call, Order, PROTOCOL, Writer},
    place,
};
use crate::{
    failure::{Context, Failure, Result},
    output, run,
};

pub enum Event {
    /// A leader has called. Its orders follow, and then `LeaderLost`.
    Joined {
        leader: String,
        writer: Writer,
    },
    Order(Order),
    LeaderLost(Failure),
    /// A leader has called that this node cannot work with.
    Mismatch(Failure),
}

#[derive(Clone)]
struct Listener {
    job: Arc<Job>,
    has_leader: Arc<AtomicBool>,
    events: Sender<Event>,
}

/// Listens on the control port until the process ends.
pub fn start(job: &Arc<Job>) -> Result<Receiver<Event>> {
    let (host, port) = (job.hosts[job.place].as_str(), job.args.port);
    let sockets = match place::is_one_machine(&job.hosts) {
        true => TcpListener::bind((host, port)).map(|only| vec![only]),
        false => run::bind_every_address(port),
    };
    let sockets =
        sockets.context(format_args!("listen on TCP port {port}")).map_err(|failure| {
            failure
                .because("two processes were started on this node; otherwise choose another --port")
        })?;
    let (events, receiver) = mpsc::channel();
    let listener = Listener { job: job.clone(), has_leader: Arc::default(), events };
    for socket in sockets {
        let listener = listener.clone();
        control::spawn(move || {
            for stream in socket.incoming() {
                let listener = listener.clone();
                // A caller that fails sees that for itself, and is no reason for this node to stop.
                let answer = |stream| control::spawn(move || _ = listener.answer(stream));
                if stream.context("accept").and_then(answer).is_err() {
                    thread::sleep(Duration::from_millis(100));
                }
            }
        })?;
    }
    Ok(receiver)
}

impl Listener {
    fn answer(&self, stream: TcpStream) -> Result<()> {
        let job = &self.job;
        let (writer, mut reader) = control::open(stream, job.args.timeout)?;
        let call: Call = reader.receive()?;
        let caller = output::printable(call.caller.as_bytes());
        if let Some(what) = self.mismatch(&call) {
            writer.send(&Answer::Refused(format!("it has another {what}")));
            if call.is_leader && !self.has_leader.load(SeqCst) {
                self.pass_on(Event::Mismatch(Failure::new(format!("{caller} has another {what}"))));
            }
        } else if call.place != job.place {
            writer
                .send(&Answer::Refused(format!("it is the same node as {}", job.hosts[job.place])));
        } else if !call.is_leader {
            writer.send(&Answer::Accepted);
        } else {
            writer.keep_alive(&mut reader, job.args.timeout)?;
            if self.has_leader.swap(true, SeqCst) {
                writer.send(&Answer::Busy);
                return Ok(());
            }
            writer.send(&Answer::Accepted);
            self.pass_on(Event::Joined { leader: caller, writer });
            let failure = loop {
                match reader.receive() {
                    Ok(order) => self.pass_on(Event::Order(order)),
                    Err(failure) => break failure,
                }
            };
            self.pass_on(Event::LeaderLost(failure));
            self.has_leader.store(false, SeqCst);
        }
        Ok(())
    }

    fn mismatch(&self, call: &Call) -> Option<&'static str> {
        if call.protocol != PROTOCOL {
            return Some("version of dtest-rs, with another cluster protocol");
        }
        (call.hosts != self.job.hosts.digest()).then_some("list of hosts, or another order of them")
    }

    /// The send fails only when the process is ending.
    fn pass_on(&self, event: Event) {
        self.events.send(event).ok();
    }
}
