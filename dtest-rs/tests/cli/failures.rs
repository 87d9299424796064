//! Runs that fail: each exits 1 in time, and names the step and the cause.

use std::{process::Command, time::Duration};

use crate::support::{Finished, Running, Site, entry, fabric};

/// Far above the short timeouts given here, and far below the default one.
const SOON: Duration = Duration::from_secs(20);
const ENDLESS: &str = "-B 2000000000";

#[track_caller]
fn fails(finished: Finished, texts: &[&str]) -> Finished {
    assert!(finished.time < SOON, "it took {:?}", finished.time);
    finished.expect(1, texts).without(&["PASSED"])
}

/// Gives commands on which the provider has the fault; see faults.c.
fn faulty(site: &Site) -> impl Fn(&str, &str) -> Command {
    let shim = site.compile("faults", &["-shared", "-fPIC", "-ldl"]);
    move |fault, arguments| {
        let mut command = site.command(arguments);
        command
            .env("LD_PRELOAD", &shim)
            .env("FAULT", fault)
            .env("FAULT_LINK", site.folder.path().join("verdict"));
        command
    }
}

fn run(mut command: Command) -> Finished {
    Running::start(&mut command).finish()
}

/// Both ends in the middle of a long run.
fn busy_pair(site: &Site, both: &str, test: &str, step: &str) -> [Running; 2] {
    let mut server = Running::start(&mut site.command(&format!("--port 0 -v {both}")));
    let client = format!("{} -v {ENDLESS} {both} {test}", server.target());
    let mut pair = [server, Running::start(&mut site.command(&client))];
    pair.iter_mut().for_each(|end| _ = end.await_line(&format!("step: {step}")));
    pair
}

#[test]
fn no_server() {
    let site = Site::new();
    let target = Running::start(&mut site.command("--port 0")).target();
    let finished = site.run(&format!("{target} --timeout 1"));
    assert!(finished.time > Duration::from_millis(400), "it did not try again");
    fails(finished, &["FAILED: connect: ", "no server listens on"]).without(&["MB/s", "latency"]);
}

#[test]
fn no_client() {
    fails(Site::new().run("--port 0 --timeout 0.3"), &["wait for a client: no client connected"]);
}

#[test]
fn a_port_in_use() {
    let site = Site::new();
    let mut server = Running::start(&mut site.command("--port 0"));
    let second = site.run(server.target().splitn(3, ' ').last().unwrap());
    fails(second, &["listen: ", "DAT_CONN_QUAL_IN_USE", "choose a --port"]);
}

#[test]
fn a_rejected_connection() {
    let site = Site::new();
    let mut server = Running::start(&mut site.command("--port 0 -b 1K"));
    let cause = "more than the server's -b, 1 KiB";
    let client = site.run(&format!("{} -b 2K --timeout 5", server.target()));
    fails(client, &["connect: the server rejected", "PEER_REJECTED", cause]);
    fails(server.finish(), &["accept: the client was rejected", cause]);
}

#[test]
fn a_peer_killed_in_mid_run() {
    for (victim, wait, test, step) in [
        (0, "evd", "", "RDMA write"),
        (1, "poll", "", "RDMA write"),
        (0, "cno", "", "RDMA write"),
        (1, "fd", "", "RDMA write"),
        (0, "evd", "-W", "write ping-pong"),
    ] {
        let mut pair = Vec::from(busy_pair(&Site::new(), &format!("--wait {wait}"), test, step));
        pair.remove(victim).signal(libc::SIGKILL);
        fails(pair.remove(0).finish(), &[&format!("FAILED: {step}: "), "the peer died"])
            .without(&["MB/s", "latency"]);
    }
}

#[test]
fn a_death_that_looks_like_a_local_fault() {
    let site = Site::new();
    let command = faulty(&site);
    for (fault, symptom) in [("local-error", "ERR_LOCAL_EP"), ("early-refusal", "DISCONNECTED")] {
        let mut server = Running::start(&mut site.command("--port 0"));
        let client = run(command(fault, &format!("{} -b 4K -B 9", server.target())));
        fails(client, &["FAILED: RDMA write: ", symptom, "the peer died"]);
    }
}

#[test]
fn a_peer_that_stops() {
    let [server, client] = busy_pair(&Site::new(), "--timeout 3", "", "RDMA write");
    server.signal(libc::SIGSTOP);
    fails(client.finish(), &["RDMA write: ", "within 3s", "the peer is stopped"]);
}

#[test]
fn ctrl_c_frees_everything_and_ends_the_peer() {
    let site = Site::new();
    let [server, client] = busy_pair(&site, "-t", "", "RDMA write");
    client.signal(libc::SIGINT);
    fails(client.finish(), &["RDMA write: interrupted", "dat_ep_free", "dat_ia_close"]);
    fails(server.finish(), &["FAILED: RDMA write: the peer"]);

    let mut idle = Running::start(&mut site.command("--port 0 -t"));
    idle.target();
    idle.signal(libc::SIGINT);
    fails(idle.finish(), &["interrupted", "dat_psp_free", "dat_ia_close"]);
}

#[test]
fn corrupted_data() {
    let site = Site::new();
    let command = faulty(&site);
    let one_byte = "corrupted data: byte 777 is";
    for (fault, test, step, what) in [
        ("write", "", "RDMA write", "(1 of 4096 bytes differ) in transfer 3"),
        ("stale-write", "", "RDMA write", "bytes differ) in transfer 3"),
        ("read", "", "RDMA read", one_byte),
        ("send", "", "messages", one_byte),
        ("write", "-D", "write ping-pong", one_byte),
        ("write", "-W", "write ping-pong", one_byte),
    ] {
        let mut server = Running::start(&mut command(fault, "--port 0 --json"));
        let client = run(command(fault, &format!("{} -b 4K -B 9 --json {test}", server.target())));
        for end in [client, server.finish()] {
            let report = fails(end, &[what]).json();
            assert_eq!(report["passed"], false);
            assert!(report.get("messages").is_none() && report.get("write_pingpong").is_none());
            // The end that only hears of it may be a step further.
            if !report["failure"]["error"].as_str().unwrap().starts_with("the peer failed") {
                assert_eq!(report["failure"]["step"], step);
            }
        }
    }
}

#[test]
fn a_fabric_that_only_allows_client_first() {
    let site = Site::new();
    let command = faulty(&site);
    let strict = |arguments: &str| command("client-first", arguments);
    run(strict("--loopback -B 1 --first client")).expect(0, &["PASSED"]);

    let cause = "only the client may send first";
    for order in ["--first server", ""] {
        let mut server = Running::start(&mut strict("--port 0 --timeout 5"));
        let client = run(strict(&format!("{} {order}", server.target())));
        fails(client, &["connect: ", "UNREACHABLE", cause, "flow=credits"]);
        fails(server.finish(), &["exchange keys: ", "within 5s", cause]);
    }

    let verdicts = [
        "client first  works       2 of 2",
        "server first  fails       0 of 2",
        "both first    fails       0 of 2",
        "only client-first works",
        "The remedy is flow=credits",
    ];
    let mut server = Running::start(&mut strict("--port 0"));
    fails(run(strict(&format!("{} --p2p --rounds 2", server.target()))), &verdicts);
    fails(server.finish(), &verdicts);
}

#[test]
fn messages_lost_on_an_unreliable_queue_pair_are_counted() {
    let site = Site::new();
    let finished = run(faulty(&site)("lossy", "--loopback -b 4K -B 9"));
    fails(finished, &["QP type UC", "; 2 lost", "2 of 9 round trips were lost"]);
}

#[test]
fn a_provider_that_hangs_crashes_or_cannot_free() {
    let site = Site::new();
    let command = faulty(&site);
    fails(run(command("stuck", "--loopback --timeout 1")), &["dat_pz_create: no return within 1s"]);
    fails(
        run(command("leak", "--loopback -B 1")),
        &["FAILED: clean up: ", "dat_pz_free", "DAT_INVALID_STATE"],
    );
    fails(run(command("crash", "doctor")), &["good does not open: its provider crashes"]);
}

#[test]
fn an_entry_that_does_not_open() {
    let with = |from, to| Site::with(entry("good").replace(from, to) + "\n");
    for (site, arguments, cause) in [
        (Site::new(), "-P goood", "a slip for \"good\""),
        (with(" default", " nondefault"), "-P good", "line 1: libdat2 ignores a nondefault entry"),
        (with("\"\"", "\"\"\r"), "-P good", "line 1: a CRLF line end"),
        (with("\"\"", "\""), "", "libdat2 would crash on line 1"),
        (with("\" \"\"", " colour=red\" \"\""), "-P good", "`colour` is not one of"),
        (with("\" \"\"", " colour=red\" \"\""), "", "`colour` is not one of"),
        (with(fabric().0, "nosuch0 0 transport=tcp"), "-P good", "\"nosuch0\""),
    ] {
        fails(site.run(&format!("--loopback {arguments}")), &["FAILED: open: ", cause]);
    }
}

#[test]
fn an_entry_for_an_absent_device_leads_to_what_this_host_can_do() {
    let site = Site::with(entry("rdma").replace(fabric().0, "nosuch0 0") + "\n");
    let devices = std::fs::read_dir("/sys/class/infiniband").map_or(0, Iterator::count);
    for arguments in ["--loopback", "--loopback -P rdma", "list", "doctor"] {
        let texts: &[_] = match (devices, arguments) {
            (0, _) => &["no RDMA device", "transport=tcp"],
            (_, "--loopback") => &["`dtest-rs conf` prints one"],
            _ => &["nosuch0"],
        };
        fails(site.run(arguments), texts);
    }
}

#[test]
fn a_line_end_that_spoils_the_only_entry_is_named_as_the_cause() {
    for (end, cause) in
        [("\r\n", "line 2: a CRLF line end"), ("\r", "line 1: lines end in a bare CR")]
    {
        let site = Site::with(format!("# Saved on another system{end}{}{end}", entry("good")));
        fails(site.run("--loopback"), &[cause]).without(&["no RDMA device"]);
        site.run("list").expect(1, &["`dtest-rs doctor` says more"]).without(&["no RDMA device"]);
    }
}
