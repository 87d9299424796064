//! `--dat 1.2`.

use std::fs;

use crate::support::{Running, Site, entry, fabric};

/// A 2.0 entry "new", and the stock 1.2 line, whose library is absent.
fn site() -> Site {
    let old = r#"OpenIB-cma u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2"#;
    Site::with(format!("{}\n{old} \"{}\" \"\"\n", entry("new"), fabric().0))
}

#[test]
fn a_run_passes_with_each_way_of_waiting_that_dat_1_2_has() {
    for wait in ["evd", "poll", "cno"] {
        let run = site().run(&format!("--dat 1.2 --loopback -B 20 --wait {wait}"));
        run.expect(0, &["Using OpenIB-cma", "RDMA read", "PASSED"]);
    }
}

#[test]
fn what_dat_1_2_lacks_is_refused() {
    site().run("--dat 1.2 --loopback --ud").expect(1, &["DAT 1.2 has no UD"]);
    site().run("--dat 1.2 --loopback --wait fd").expect(1, &["no CNO descriptors"]);
    site().run("--dat 1.1 --loopback").expect(2, &["2.0, 1.2"]);
}

#[test]
fn the_two_versions_test_each_other() {
    for (server, client) in [("1.2", "2.0"), ("2.0", "1.2")] {
        let site = site();
        let mut server = Running::start(&mut site.command(&format!("--dat {server} --port 0")));
        site.run(&format!("--dat {client} -B 20 {}", server.target())).expect(0, &["PASSED"]);
        server.finish().expect(0, &["PASSED"]);
    }
}

#[test]
fn list_and_doctor_try_the_entries_of_one_version_and_point_to_the_others() {
    let rows = site().run("list --dat 1.2 --json").expect(0, &["try it with --dat 2.0"]).json();
    assert_eq!([&rows[0]["opens"], &rows[1]["opens"]], [false, true]);
    assert_eq!(rows[1]["adapter"]["max_private_data"], 48);
    assert!(rows[1]["registry"]["path"].as_str().unwrap().ends_with("libdat.so.1"));
    site().run("list").expect(0, &["try it with --dat 1.2"]);
    site().run("doctor --dat 1.2").expect(0, &["OpenIB-cma opens", "-P OpenIB-cma --dat 1.2"]);
    site().run("--loopback -P OpenIB-cma").expect(1, &["line 2", "try it with --dat 1.2"]);
}

#[test]
fn conf_adds_lines_for_each_version_and_removes_both() {
    let site = Site::with("");
    for version in ["2.0", "1.2", "1.2"] {
        site.run(&format!("conf --add --tcp 127.0.0.1 --dat {version}")).expect(0, &[]);
    }
    let text = fs::read_to_string(&site.conf).unwrap();
    for words in ["daplrs-tcp u2.0", "daplrs-tcp u1.2"] {
        assert_eq!(text.matches(words).count(), 1, "{text}");
    }
    site.run("--dat 1.2 --loopback -B 5 -P daplrs-tcp").expect(0, &["PASSED"]);
    site.run("conf --remove").expect(0, &[]);
    assert_eq!(fs::read_to_string(&site.conf).unwrap(), "");
}
