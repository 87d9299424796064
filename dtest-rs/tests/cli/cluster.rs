//! `dtest-rs cluster`, with a loopback address for each node. tests/lab/cluster-suite has the cases
//! that need a network.

use std::{
    fs,
    io::Write,
    net::TcpStream,
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use serde_json::{Value, json};

use crate::support::{Finished, Running, Site, library};

/// With these, no link fails the run for its speed.
const ANY_SPEED: &str = "--min-bandwidth 0.000001 --max-latency 1000000000";
/// A round then lasts long enough for a signal to arrive before the last one ends.
const LONG_ROUNDS: &str = "-B 3000";
const PORT: u16 = 25248;

/// Nodes 1 to `size`. Node N has the entry "nN".
struct Cluster {
    site: Site,
    /// The first three bytes of the addresses, which no other test has.
    network: String,
    size: usize,
}

impl Cluster {
    fn new(size: usize) -> Self {
        static CLUSTERS: AtomicU32 = AtomicU32::new(0);
        let network = format!("127.{}.{}", 1 + process::id() % 250, CLUSTERS.fetch_add(1, Relaxed));
        let entry = |n| {
            let (library, parameters) = (library(), format!("{network}.{n} 0 transport=tcp"));
            format!("n{n} u2.0 nonthreadsafe default {library} daplrs.2.0 \"{parameters}\" \"\"\n")
        };
        Self { site: Site::with(String::from_iter((1..=size).map(entry))), network, size }
    }

    fn host(&self, n: usize) -> String {
        format!("{}.{n}", self.network)
    }

    /// A later argument overrides an earlier one.
    fn command(&self, n: usize, arguments: &str) -> Command {
        let hosts = format!("{}.[1-{}]", self.network, self.size);
        self.site.command(&format!("cluster --hosts {hosts} -P n{n} -B 10 {ANY_SPEED} {arguments}"))
    }

    fn start(&self, nodes: impl IntoIterator<Item = usize>, arguments: &str) -> Vec<Running> {
        nodes.into_iter().map(|n| Running::start(&mut self.command(n, arguments))).collect()
    }

    /// Runs every node, after `change` has altered the command of node `odd`.
    fn run_with(&self, odd: usize, arguments: &str, change: impl Fn(&mut Command)) -> Vec<Running> {
        let start = |n| {
            let mut command = self.command(n, arguments);
            if n == odd {
                change(&mut command);
            }
            Running::start(&mut command)
        };
        (1..=self.size).map(start).collect()
    }

    /// What fails the run, as "KIND NODE...".
    fn blamed(&self, report: &Value) -> Vec<String> {
        let failing = list(&report["blame"]).iter().filter(|blame| blame["fails"] == true);
        let words = |blame: &Value| {
            let words = [&blame["kind"]].into_iter().chain(list(&blame["hosts"]));
            Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
        };
        failing.map(|blame| words(blame).replace(&format!("{}.", self.network), "")).collect()
    }

    /// The number of links that passed, other than those of node `except`.
    fn passed_links(&self, report: &Value, except: usize) -> usize {
        let host = self.host(except);
        let others =
            list(&report["links"]).iter().filter(|it| it["client"] != host && it["server"] != host);
        others.filter(|link| link["mb_per_s"].as_f64() > Some(0.0)).count()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Asserts every node's exit status, and that only the first has a report. Gives the first.
#[track_caller]
fn finish(nodes: Vec<Running>, status: i32) -> Finished {
    let mut nodes = nodes.into_iter();
    let first = nodes.next().unwrap().finish().expect(status, &[]);
    nodes.for_each(|node| assert_eq!(node.finish().expect(status, &[]).stdout, ""));
    first
}

#[test]
fn every_pair_is_tested_and_the_first_node_reports() {
    let cluster = Cluster::new(5);
    let first = finish(cluster.start(1..=5, "--json -b 4K"), 0).expect(0, &["round 5 of 5, 10/10"]);
    let report = first.json();
    let facts = ["passed", "reporter", "pattern", "rounds", "size", "count"].map(|it| &report[it]);
    assert_eq!(json!(facts), json!([true, cluster.host(1), "all_pairs", 5, 4096, 10]));
    assert_eq!(cluster.passed_links(&report, 0), 10);
    assert_eq!(report["nodes"][4]["address"], cluster.host(5));
}

#[test]
fn a_ring_has_a_heat_map_with_untested_links() {
    let texts = ["4 nodes, ring: 4 of 4 links", "above the diagonal", "PASSED"];
    let report = finish(Cluster::new(4).start(1..=4, "--ring"), 0).expect(0, &texts).stdout;
    let rows: Vec<_> = report.lines().filter(|line| line.contains('\\')).collect();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.matches('?').count())), [1; 4], "{report}");
}

#[test]
fn a_limit_fails_the_run_on_every_node() {
    for limit in ["--min-bandwidth 1000000000", "--max-latency 0.000001"] {
        finish(Cluster::new(3).start(1..=3, limit), 1).expect(1, &["slow    every link", limit]);
    }
}

#[test]
fn the_second_node_reports_if_the_first_is_absent() {
    let cluster = Cluster::new(4);
    let report = finish(cluster.start(2..=4, "--json --timeout 3"), 1).json();
    assert_eq!(cluster.blamed(&report), ["absent 1"]);
    assert_eq!(cluster.passed_links(&report, 1), 3);
}

#[test]
fn a_node_that_is_killed_or_stopped_is_named_and_the_rest_are_tested() {
    for (victim, signal) in [(1, libc::SIGKILL), (3, libc::SIGSTOP), (1, libc::SIGSTOP)] {
        let cluster = Cluster::new(5);
        let mut nodes = cluster.start(1..=5, &format!("--json --timeout 3 {LONG_ROUNDS} -b 4K"));
        nodes[0].await_line("round 1 of");
        let process = nodes.remove(victim - 1);
        process.signal(signal);
        let report = finish(nodes, 1).json();
        assert_eq!(cluster.blamed(&report), [format!("died {victim}")], "{}", report["blame"]);
        assert_eq!(cluster.passed_links(&report, victim), 6);
    }
}

#[test]
fn ctrl_c_on_the_first_node_gives_a_report_and_ends_the_others() {
    let cluster = Cluster::new(3);
    let mut nodes = cluster.start(1..=3, &format!("{LONG_ROUNDS} -b 4K"));
    nodes[0].await_line("round 1 of");
    nodes[0].signal(libc::SIGINT);
    finish(nodes, 1).expect(1, &["FAILED: interrupted"]).without(&["died", "failing"]);
}

#[test]
fn a_node_that_corrupts_data_is_named() {
    let cluster = Cluster::new(5);
    let shim = cluster.site.compile("faults", &["-shared", "-fPIC", "-ldl"]);
    let corrupt = |node: &mut Command| _ = node.env("LD_PRELOAD", &shim).env("FAULT", "each-write");
    let report = finish(cluster.run_with(3, "--json", corrupt), 1).json();
    assert_eq!(cluster.blamed(&report), ["failing 3"]);
    assert!(report["blame"][0]["reason"].as_str().unwrap().contains("corrupted data"), "{report}");
}

#[test]
fn a_node_whose_entry_does_not_open_says_why() {
    let cluster = Cluster::new(3);
    let change = |node: &mut Command| _ = node.args(["-P", "missing", "--node", &cluster.host(2)]);
    let line = format!("failing {}: open: ", cluster.host(2));
    finish(cluster.run_with(2, "", change), 1)
        .expect(1, &[&line, "no usable entry", "1 of 3 links"]);
}

#[test]
fn a_node_with_another_list_is_told_so() {
    let cluster = Cluster::new(3);
    let hosts = format!("{}.[3,2,1]", cluster.network);
    let mut nodes = cluster.run_with(2, "--json", |node| _ = node.args(["--hosts", &hosts]));
    nodes.remove(1).finish().expect(1, &["has another list of hosts"]);
    let report = finish(nodes, 1).expect(1, &["it has another list of hosts"]).json();
    assert_eq!(cluster.blamed(&report), ["failing 2"]);
}

#[test]
fn a_setting_that_differs_is_pointed_out_and_stays_text_in_the_page() {
    let cluster = Cluster::new(3);
    let path = cluster.site.folder.path().join("page.html");
    let set = |node: &mut Command| _ = node.env("DAPL_SITE", "<script>");
    let line =
        format!("{}: DAPL_SITE is <script>; on 2 other nodes it is not set", cluster.host(3));
    finish(cluster.run_with(3, &format!("--html {}", path.display()), set), 0).expect(0, &[&line]);
    let page = fs::read_to_string(path).unwrap();
    assert!(page.contains("DAPL_SITE is &lt;script&gt;") && page.contains("PASSED"), "{page}");
    assert!(!["<script", "src=", "href=", "url("].iter().any(|it| page.contains(it)), "{page}");
}

#[test]
fn a_page_that_cannot_be_written_fails_the_run() {
    let cluster = Cluster::new(2);
    let arguments = format!("--html {}/missing/page.html", cluster.site.folder.path().display());
    finish(cluster.start(1..=2, &arguments), 1).expect(1, &["FAILED: cannot write", "1 of 1 link"]);
}

#[test]
fn another_program_that_connects_does_no_harm() {
    let cluster = Cluster::new(2);
    let mut nodes = cluster.start([1], "");
    nodes[0].await_line("Waiting up to");
    let _silent = TcpStream::connect((cluster.host(1), PORT)).unwrap();
    let mut browser = TcpStream::connect((cluster.host(1), PORT)).unwrap();
    browser.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut twin = cluster.command(1, &format!("--node {}", cluster.host(1)));
    Running::start(&mut twin).finish().expect(1, &["two processes were started"]);
    nodes.extend(cluster.start([2], ""));
    finish(nodes, 0).expect(0, &["PASSED"]);
}

#[test]
fn a_mistake_in_the_list_is_a_usage_error() {
    let site = Site::new();
    let run = |arguments: &str, slurm: Option<&str>| {
        let mut command = site.command(&format!("cluster {arguments}"));
        command.env_remove("SLURM_JOB_NODELIST").env_remove("SLURM_NODELIST");
        Running::start(command.envs(slurm.map(|list| ("SLURM_JOB_NODELIST", list)))).finish()
    };
    run("", None).expect(2, &["give --hosts LIST"]);
    run("", Some("n[1-")).expect(2, &["SLURM_JOB_NODELIST: the brackets"]);
    run("--hosts n1", None).expect(2, &["at least two hosts"]);
    run("--hosts ./missing", None).expect(2, &["cannot read that file"]);
    run("--hosts n1,n2 --node n3", None).expect(2, &["not in the list"]);
    run("--hosts n1,n2 --min-bandwidth 5G", None).expect(2, &["with no unit"]);
    run("--hosts 127.0.0.[2-3] -P missing", None)
        .expect(1, &["no host of the list is this node", "no usable entry"]);
}
