//! Runs that pass.

use serde_json::{Value, json};

use crate::support::{Running, Site, entry, fabric};

fn loopback(arguments: &str) -> Value {
    let report = Site::new().run(&format!("--loopback --json {arguments}")).expect(0, &[]).json();
    assert_eq!(report["passed"], true);
    report
}

fn steps(report: &Value) -> Vec<&'static str> {
    let all = ["rdma_write", "rdma_read", "messages", "write_pingpong", "p2p", "costs"];
    all.into_iter().filter(|step| report.get(step).is_some()).collect()
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn the_default_run_takes_the_first_entry_that_opens_and_says_so() {
    let absent = entry("absent").replace(fabric().0, "nosuch0 0");
    let site = Site::with([absent, entry("second"), entry("third")].join("\n"));
    let texts =
        ["Using second", "first entry that opens", "first both", "RDMA read   500 x 64 KiB", "p99"];
    let finished = site.run("--loopback").expect(0, &texts);
    assert!(finished.stdout.ends_with("\nPASSED\n"));
    assert_eq!(finished.stderr, "", "no progress bar without a terminal");
}

#[test]
fn every_way_of_waiting_passes() {
    for (flag, wait) in [("", "evd"), ("-p", "poll"), ("-c", "cno"), ("--wait fd", "fd")] {
        let report = loopback(&format!("{flag} -B 70"));
        assert_eq!(report["wait"], wait);
        assert_eq!(steps(&report), ["rdma_write", "rdma_read", "messages"]);
        let latency = ["min", "median", "p99", "max"];
        let latency = latency.map(|name| report["messages"]["latency_us"][name].as_f64().unwrap());
        assert!(latency[0] > 0.0 && latency.is_sorted(), "{latency:?}");
    }
}

#[test]
fn sizes_counts_and_signal_rates_at_their_edges_pass() {
    for (size, count, rate) in [(1, 600, 1000), (257, 1, 1), (4099, 300, 7), (2 << 20, 2, 10)] {
        let report = loopback(&format!("-b {size} -B {count} -S {rate}"));
        for step in ["rdma_write", "rdma_read", "messages"] {
            assert_eq!([&report[step]["size"], &report[step]["count"]], [size, count]);
        }
    }
}

#[test]
fn only_the_steps_that_ran_are_reported() {
    let report = loopback("-w -u -B 20");
    assert_eq!(steps(&report), ["rdma_write"]);
    assert_eq!(report["rdma_write"]["both_ways"], false);

    let report = loopback("-W -B 300 -S 100");
    assert_eq!(steps(&report), ["write_pingpong"]);
    assert_eq!(column(&report["write_pingpong"], "size"), json!([1]));
}

#[test]
fn a_sweep_has_a_row_and_a_bar_for_each_size() {
    let rows = &loopback("-D -i 3000 -b 7000 -B 9")["write_pingpong"];
    assert_eq!(column(rows, "size"), json!([3000, 6000, 7000]));
    let table = Site::new().run("--loopback -a -b 4K -B 5").expect(0, &[&"#".repeat(24)]).stdout;
    assert_eq!(table.lines().filter(|line| line.contains(" |")).count(), 13);
}

#[test]
fn timings_show_a_free_for_each_create() {
    let costs = &loopback("-t -c -B 1")["costs"];
    let calls = |call: String| {
        let row = costs.as_array().unwrap().iter().find(|row| row["call"] == call);
        row.unwrap_or_else(|| panic!("no {call}"))["calls"].clone()
    };
    assert_eq!(calls("dat_ia_open".into()), calls("dat_ia_close".into()));
    for object in ["pz", "cno", "evd", "ep", "lmr"] {
        assert_eq!(calls(format!("dat_{object}_create")), calls(format!("dat_{object}_free")));
    }
}

#[test]
fn the_server_follows_the_client_and_waits_in_its_own_way() {
    for first in ["client", "server", "both"] {
        let site = Site::new();
        let mut server = Running::start(&mut site.command("-s --port 0 -c -d 0.2 --json"));
        let client = format!("{} -P good -u -b 999 -B 11 --first {first}", server.target());
        site.run(&client).expect(0, &["wait evd", "PASSED"]);
        let report = server.finish().expect(0, &[]).json();
        assert_eq!(
            [&report["wait"], &report["first"], &report["peer"]],
            ["cno", first, fabric().1]
        );
        assert_eq!([&report["messages"]["size"], &report["messages"]["count"]], [999, 11]);
    }
}

#[test]
fn a_client_waits_for_a_server_that_starts_late() {
    let site = Site::new();
    let target = Running::start(&mut site.command("--port 0")).target();
    let mut client = Running::start(&mut site.command(&format!("{target} -B 1")));
    client.await_line("Waiting up to");
    site.run(target.splitn(3, ' ').last().unwrap()).expect(0, &["PASSED"]);
    client.finish().expect(0, &["PASSED"]);
}

#[test]
fn p2p_gives_both_ends_a_verdict_for_each_order() {
    let site = Site::new();
    let mut server = Running::start(&mut site.command("--port 0 --json"));
    let client = site.run(&format!("{} --p2p --rounds 4 --json", server.target()));
    for end in [client, server.finish()] {
        let report = end.expect(0, &[]).json();
        assert_eq!(steps(&report), ["p2p"]);
        assert_eq!(column(&report["p2p"], "first"), json!(["client", "server", "both"]));
        assert_eq!(column(&report["p2p"], "passed"), json!([4, 4, 4]));
    }
}

#[test]
fn a_threadsafe_entry_serves_too() {
    let site = Site::with(entry("safe").replace("nonthreadsafe", "threadsafe"));
    site.run("--loopback -P safe -B 1").expect(0, &["PASSED"]);
}

#[test]
fn ud_on_an_entry_without_it_fails_before_any_wait() {
    for end in ["--loopback", "--server --port 0", "-h 127.0.0.1 -P good"] {
        Site::new().run(&format!("--ud {end}")).expect(1, &["good has no UD", "DAT_IB_UD"]);
    }
}

/// Test scripts for the stock dtest join their options, and it takes any of them together.
#[test]
fn any_two_flags_of_the_stock_dtest_go_together() {
    let flags =
        ["-u", "-w", "-W", "-D", "-a", "-i 100", "-p", "-c", "-t", "-v", "-d 0", "-S 2", "-B 1"];
    let site = Site::new();
    for (n, first) in flags.iter().enumerate() {
        for second in &flags[n..] {
            site.run(&format!("--loopback -b 256 -B 4 {first} {second}")).expect(0, &["PASSED"]);
        }
    }
}

#[test]
fn the_last_value_counts_and_a_ping_pong_overrides_a_stream() {
    let report = loopback("-P other -P good -b 1 -B 1 -w -u -D -a -b 4 -B 3 -c -p");
    assert_eq!(steps(&report), ["write_pingpong"]);
    assert_eq!(column(&report["write_pingpong"], "size"), json!([1, 2, 4]));
    assert_eq!(column(&report["write_pingpong"], "count"), json!([3, 3, 3]));
    assert_eq!(report["wait"], "poll");
    assert!(report["notes"][0].as_str().unwrap().starts_with("-u has no effect"));
    for (flags, role) in [("-s -h 127.0.0.1", "client"), ("-h 127.0.0.1 -s", "server")] {
        let finished = Site::with("").run(&format!("--json {flags}")).expect(1, &[]);
        assert_eq!(finished.json()["role"], role);
    }
}

#[test]
fn limits_judge_a_pair() {
    loopback("-B 9 --min-bandwidth 0.000001 --max-latency 1000000000");
    let site = Site::new();
    let (bandwidth, latency) = ("--min-bandwidth 1000000000", "--max-latency 0.001");
    for (test, limit) in [("", bandwidth), ("-w", bandwidth), ("", latency), ("-W", latency)] {
        site.run(&format!("--loopback -B 9 {test} {limit}")).expect(1, &["FAILED: ", limit]);
    }
    let mut server = Running::start(&mut site.command("--port 0 --max-latency 1000000000"));
    site.run(&format!("{} -B 9", server.target())).expect(0, &[]);
    server.finish().expect(1, &["--max-latency cannot be checked"]);
}
