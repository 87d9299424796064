//! The test: open an adapter, play one end, report.
//!
//! From the bottom up: [`link`] posts and waits, [`channel`] carries the control messages,
//! [`connect`] and [`session`] open and close a connection, and
//! [`stream`], [`round_trip`] and [`datagram`] are the timed steps.

mod address_exchange;
mod causes;
mod channel;
mod connect;
mod datagram;
mod link;
mod loopback;
mod open;
mod p2p;
mod pattern;
mod plan;
mod round_trip;
mod series;
mod session;
mod stock;
mod stock_exchange;
mod stream;

use std::{
    fmt::Display,
    io::{IsTerminal, stderr},
    net::{IpAddr, Ipv4Addr, ToSocketAddrs},
    thread,
    time::Duration,
};

use address_exchange::Server;
pub use address_exchange::bind_every_address;
use connect::Backlog;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use plan::{Mode, Plan};
use rdma_node::Node;
pub use series::{Series, Trial};
use session::Session;

use crate::{
    cli::{First, TestArgs, Wait},
    dat::{Adapter, Address, Cno, Listener, call_log},
    failure::{Context, Failure, Kind, Result},
    output,
    report::{Report, Role},
    sys,
};

/// What every step needs.
#[derive(Clone, Copy)]
struct Run<'a> {
    args: &'a TestArgs,
    adapter: &'a Adapter,
}

/// Whether the test passed.
pub fn main(args: &TestArgs) -> bool {
    sys::catch_interrupts();
    let role = match (&args.host, args.loopback) {
        (_, true) => Role::Loopback,
        (Some(_), _) => Role::Client,
        _ => Role::Server,
    };
    let mut report = Report::new(role, args.wait());
    let (mut unfinished, json) = (report.clone(), args.json);
    watch_for_a_hang(args.timeout, move |failure| {
        unfinished.failure = Some(failure);
        unfinished.print(json);
    });
    let outcome = test(args, &mut report);
    let freed = call_log::check_frees().map_err(|failure| failure.during("clean up"));
    report.failure = outcome.and(freed).and_then(|()| args.limits.check(&report)).err();
    report.passed = report.failure.is_none();
    if args.timings {
        report.costs = call_log::costs();
    }
    report.print(args.json);
    report.passed
}

/// Our own waits have limits; this covers a call that blocks inside the provider. After such a
/// call the process ends, once `report` has returned.
pub fn watch_for_a_hang(limit: Duration, report: impl FnOnce(Failure) + Send + 'static) {
    thread::spawn(move || {
        let call = loop {
            thread::sleep(Duration::from_millis(500));
            if let Some(call) = call_log::stuck(limit + Duration::from_secs(2)) {
                break call;
            }
        };
        let failure = Failure::of(Kind::TimedOut, format!("no return within {limit:?}"))
            .because("it waits for a device, a peer or a name server that does not answer");
        report(failure.during(call));
        sys::exit_now(1);
    });
}

fn test(args: &TestArgs, report: &mut Report) -> Result<()> {
    let node = Node::discover();
    let adapter = open::adapter(args, &node).map_err(|failure| failure.during("open"))?;
    let run = Run { args, adapter: &adapter };
    report.adapter = Some(adapter.info.clone());
    let choice = match args.provider {
        Some(_) => "",
        None if args.ud && adapter.info.max_datagram.is_some() => ", the first entry that has UD",
        None => ", the first entry that opens",
    };
    run.say(format_args!("Using {} ({}){choice}", adapter.info.entry, adapter.info));
    if args.wait() == Wait::Fd {
        // Say so now, not once a peer has come.
        Cno::with_descriptor(&adapter).map_err(|failure| failure.during("--wait fd"))?;
    }
    if let Some(why) = adapter.info.why_ucm_cannot_connect() {
        return Err(Failure::new(why).during("open"));
    }
    if args.ud {
        datagram::require_support(&adapter.info, Plan::new(args, First::Both).size)?;
    }
    let client = |report: &mut Report, server: Server| {
        let plan = Plan::new(args, default_order(run, &node, report));
        if plan.mode == Mode::PingPong && plan.unidirectional {
            report.notes.push("-u has no effect on a ping-pong, in which both ends write.".into());
        }
        if args.p2p {
            return p2p::client(run, plan, &server, report);
        }
        Session::connect(run, plan, &server, true)?.carry_out(report)
    };
    match &args.host {
        Some(host) => {
            let host = resolve(run, host)?;
            let outcome = match args.stock_peer {
                true => stock::client(run, host, report),
                false => client(report, Server::new(host, args.port)),
            };
            outcome.map_err(|failure| causes::loopback_client(failure, &adapter.info, &node, host))
        }
        None if args.loopback => loopback::run(run, report, client),
        None if args.stock_peer => stock::server(run, report),
        None => server(run, report),
    }
}

fn default_order(run: Run, node: &Node, report: &mut Report) -> First {
    let info = &run.adapter.info;
    let races = node.device(&info.device).is_some_and(|device| device.is_soft_iwarp)
        && info.flow.as_deref() != Some("credits");
    if races && run.args.first.is_none() && !run.args.p2p {
        report.notes.push(
            "The default here is --first client: on soft-iWARP without flow=credits the other \
             orders are a race. --p2p tries them."
                .into(),
        );
        return First::Client;
    }
    First::Both
}

fn server(run: Run, report: &mut Report) -> Result<()> {
    let backlog = Backlog::new(listen(run, run.args.port)?);
    let mut delay = run.args.delay;
    loop {
        let (request, plan) = backlog.next(run, Plan::decode)?;
        sys::pause(std::mem::take(&mut delay))?;
        let session = Session::accept(run, &backlog, request, plan);
        if plan.mode != Mode::Probe {
            return session?.carry_out(report);
        }
        // A probe may well fail. The client keeps the score, and sends it at the end.
        if let Err(failure) = session.and_then(|session| session.carry_out(report)) {
            sys::check_interrupt()?;
            run.tell(format_args!("a probe failed: {}", failure.error));
        }
    }
}

fn listen(run: Run, port: u16) -> Result<Listener> {
    // Free ports are sought below the range that the kernel gives to outgoing connections.
    let (first, tries) = match port {
        0 => (20_000 + (pattern::random() % 12_000) as u16, 100),
        port => (port, 1),
    };
    let mut ports = (0..tries).map(|n| first + n);
    let listener = loop {
        let listener = Listener::new(run.adapter, ports.clone())
            .map_err(|failure| failure.during("listen"))?;
        if !run.adapter.info.is_scm_or_ucm() || run.args.stock_peer {
            break listener;
        }
        ports.find(|&port| port == listener.port);
        match address_exchange::publish(run, listener.port) {
            Ok(()) => break listener,
            Err(_) if ports.len() > 0 => {}
            Err(failure) if run.adapter.info.address.is_some() => {
                run.say(format_args!(
                    "The client must give -h the address below: {}",
                    failure.error
                ));
                break listener;
            }
            Err(failure) => return Err(failure.during("listen")),
        }
    };
    if run.args.announce {
        output::line(listener.port);
    }
    run.say(format_args!("Listening on {} port {}", run.address()?, listener.port));
    Ok(listener)
}

/// The host's address, in the adapter's family if it has one there.
fn resolve(run: Run, host: &str) -> Result<IpAddr> {
    let host = host.trim_matches(['[', ']']);
    let wants_v4 = run.adapter.info.address.is_none_or(|address| address.is_ipv4());
    let found = call_log::watched("getaddrinfo", || (host, 0).to_socket_addrs())
        .context(format_args!("find host \"{host}\""))
        .and_then(|addresses| {
            let best = addresses.map(|a| a.ip()).min_by_key(|a| a.is_ipv4() != wants_v4);
            best.ok_or_else(|| Failure::new(format!("host \"{host}\" has no address")))
        });
    found.map_err(|failure| {
        failure.during("connect").because("-h takes a name or an address alone; the port is --port")
    })
}

impl Run<'_> {
    fn address(self) -> Result<Address> {
        self.adapter.info.ia_address().ok_or_else(|| {
            Failure::new("the entry has no address that dtest-rs knows")
                .because("its provider uses neither IP addresses nor ucm's")
        })
    }

    /// Where the client of a --loopback run finds its server.
    fn own_host(self) -> IpAddr {
        self.adapter.info.address.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// News that the user needs before the report.
    fn say(self, text: impl Display) {
        match self.args {
            TestArgs { announce: true, .. } => self.tell(text),
            TestArgs { json: true, .. } => eprintln!("{text}"),
            _ => output::line(text),
        }
    }

    /// News for -v.
    fn tell(self, text: impl Display) {
        if self.args.verbose {
            eprintln!("{}{text}", if self.args.announce { "server: " } else { "" });
        }
    }

    /// Runs one step, and names it in a failure.
    fn step<T>(self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.tell(format_args!("step: {name}"));
        work().map_err(|failure| failure.during(name))
    }

    /// A bar that draws only when it is advanced, which timed code never does.
    fn progress(self, label: &'static str, length: u64) -> ProgressBar {
        if !stderr().is_terminal() || self.args.verbose || self.args.announce {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{msg:12} {bar:40} {pos}/{len}")
            .expect("the template is well formed");
        let bar = ProgressBar::new(length).with_style(style);
        bar.with_message(label).with_finish(ProgressFinish::AndClear)
    }
}
