//! `env`. tests/lab/recipe-suite runs Intel MPI with what it prints.

use std::{collections::HashMap, fs, path::Path, process::Command};

use crate::{
    node::tcp_line,
    support::{Finished, PROGRAM, Running, Site},
};

const PRELOAD: &str = "preload/libdaplrs-intel-mpi.so";

fn site() -> Site {
    Site::with(tcp_line("new", "lo") + &tcp_line("old", "lo").replace("u2.0", "u1.2"))
}

fn built(file: &str) -> String {
    Path::new(PROGRAM).with_file_name(file).display().to_string()
}

/// Runs `script` in the site's folder, with `$0` for dtest-rs, and `set_up ARGUMENT...` for the eval.
fn shell(site: &Site, script: &str) -> Finished {
    let script = format!("set_up() {{ eval \"$(\"$0\" env \"$@\")\"; }}\n{script}");
    let mut command = Command::new("sh");
    command.args(["-aec", &script, PROGRAM]).env("DAT_OVERRIDE", &site.conf);
    Running::start(command.env_remove("LD_LIBRARY_PATH").current_dir(&site.folder)).finish()
}

/// The environment that `script` leaves.
fn after(site: &Site, script: &str) -> HashMap<String, String> {
    let all = shell(site, &format!("{script}\nenv -0")).expect(0, &[]).stdout;
    let pairs = all.split('\0').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn a_tcp_entry_gets_the_settings_of_intel_mpi_that_suit_it() {
    let set = after(&site(), "set_up --intel-mpi");
    for (name, value) in [
        ("I_MPI_FABRICS", "shm:dapl"),
        ("I_MPI_DAPL_PROVIDER", "new"),
        ("I_MPI_FALLBACK", "0"),
        ("I_MPI_DAPL_BUFFER_SIZE", "270336"),
        ("I_MPI_DAPL_DIRECT_COPY_THRESHOLD", "262144"),
        ("I_MPI_SPIN_COUNT", "1"),
        ("DAPLRS_MPI_IGNORE_MEMLOCK", "1"),
        ("LD_PRELOAD", &built(PRELOAD)),
    ] {
        assert_eq!(set[name], value);
    }
}

#[test]
fn any_other_program_gets_the_entry_and_a_path_that_holds_in_every_folder() {
    let site = site();
    let set = after(&site, "unset DAT_OVERRIDE; set_up --file dat.conf");
    assert_eq!([&set["DAPLRS_ENTRY"], &set["DAT_OVERRIDE"]], ["new", site.conf.to_str().unwrap()]);
    assert!(!set.keys().any(|name| name.starts_with("I_MPI") || name == "LD_PRELOAD"));
    let script = "DAT_OVERRIDE=dat.conf; set_up; cd /; \"$0\" --loopback -B 1 -P \"$DAPLRS_ENTRY\"";
    shell(&site, script).expect(0, &["PASSED"]);
}

#[test]
fn a_dat_1_2_entry_gets_our_libdat() {
    for choice in ["--dat 1.2", "-P old", "--dat 2.0 -P old"] {
        let set = after(&site(), &format!("set_up --intel-mpi {choice}"));
        assert_eq!(set["I_MPI_DAPL_PROVIDER"], "old");
        assert_eq!(set["I_MPI_DAT_LIBRARY"], built("registry/libdat.so.1"));
        assert!(!set.contains_key("LD_LIBRARY_PATH"));
    }
    assert_eq!(after(&site(), "set_up -P old")["LD_LIBRARY_PATH"], built("registry"));
}

#[test]
fn a_second_run_changes_nothing_and_one_for_another_entry_leaves_nothing_of_the_first() {
    let site = site();
    let once = after(&site, "set_up --intel-mpi -P new");
    assert_eq!(after(&site, "set_up --intel-mpi -P new; set_up --intel-mpi -P new"), once);
    assert_eq!(after(&site, "set_up --intel-mpi -P old; set_up --intel-mpi -P new"), once);
    assert_eq!(after(&site, "set_up -P old; set_up -P old"), after(&site, "set_up -P old"));
}

#[test]
fn settings_that_work_are_kept_and_those_in_the_way_are_not() {
    let site = site();
    let own = [
        ("I_MPI_FABRICS", "dapl"),
        ("I_MPI_FABRICS_LIST", "dapl,tcp"),
        ("I_MPI_DAPL_BUFFER_SIZE", "65536"),
        ("I_MPI_SPIN_COUNT", "250"),
        ("I_MPI_DAT_LIBRARY", &built("registry/libdat2.so.2")),
    ];
    let script: String = own.iter().map(|(name, value)| format!("{name}='{value}'\n")).collect();
    let set =
        after(&site, &format!("{script}LD_PRELOAD='libm.so.6 libc.so.6'; set_up --intel-mpi"));
    own.iter().for_each(|(name, value)| assert_eq!(set[*name], *value));
    assert_eq!(set["LD_PRELOAD"], format!("libm.so.6:libc.so.6:{}", built(PRELOAD)));

    let in_the_way = "I_MPI_FABRICS=shm:ofa I_MPI_FABRICS_LIST=ofa I_MPI_DAPL_UD=on I_MPI_FALLBACK=1 \
        I_MPI_DAPL_PROVIDER_LIST=other I_MPI_DAT_LIBRARY=/nowhere/libdat2.so.2; set_up --intel-mpi";
    assert_eq!(after(&site, in_the_way), after(&site, "set_up --intel-mpi"));
    shell(&site, in_the_way).expect(0, &["new has no UD, so I_MPI_DAPL_UD is turned off"]);
}

#[test]
fn values_reach_the_job_as_they_are() {
    for name in ["a b", "it's", "$(touch made)", "`touch made`;*", "Zürich!"] {
        let site = Site::with(tcp_line(&format!("\"{name}\""), "lo"));
        let odd = "mv dat.conf \"a '\\$x\nb\"; DAT_OVERRIDE=$(echo a*); set_up --intel-mpi";
        let set = after(&site, odd);
        assert_eq!(set["I_MPI_DAPL_PROVIDER"], name);
        assert_eq!(set["DAT_OVERRIDE"], format!("{}/a '$x\nb", site.folder.path().display()));
        assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 1);
    }
}

#[test]
fn a_failure_fails_the_eval_and_says_why() {
    let broken = tcp_line("safe", "lo").replace("nonthreadsafe", "threadsafe")
        + &tcp_line("absent", "absent0")
        + &tcp_line("old", "absent0").replace("u2.0", "u1.2")
        + &tcp_line("crlf", "lo").replace('\n', "\r\n");
    let site = Site::with(broken);
    for (arguments, words) in [
        ("--intel-mpi", "Intel MPI opens only a nonthreadsafe entry"),
        ("-P absent", "line 2: this host has no interface"),
        ("-P old", "line 3: this host has no interface"),
        ("-P crlf", "line 4: a CRLF"),
        ("-P sfae", "a slip for \"safe\""),
        ("--ud", "--ud needs a DAT 2.0 entry with cm=ucm"),
        ("--file absent.conf", "dtest-rs conf --add"),
    ] {
        assert_eq!(site.run(&format!("env {arguments}")).expect(1, &[words]).stdout, "false\n");
        shell(&site, &format!("set_up {arguments}; echo went on"))
            .expect(1, &[])
            .without(&["went"]);
    }
}

#[test]
fn a_job_is_not_given_a_hidden_entry_or_a_pipe() {
    let hidden = Site::with(tcp_line("it", "absent0") + &tcp_line("it", "lo"));
    hidden.run("env").expect(1, &["line 1: this host has no interface"]);
    shell(&site(), "cat dat.conf | \"$0\" env --file /dev/stdin").expect(1, &["no regular file"]);
}

#[test]
fn an_entry_that_reaches_other_nodes_comes_before_a_loopback_one() {
    let site = Site::with(tcp_line("local", "lo") + &tcp_line("lan", "192.0.2.0/24"));
    let up = site.run_after("net eth7 192.0.2.1/24", "env").expect(0, &["DAPLRS_ENTRY=lan;"]);
    assert_eq!(up.stderr, "");
    let down = "net eth7 192.0.2.1/24; ip link set eth7 down";
    site.run_after(down, "env").expect(0, &["DAPLRS_ENTRY=local;", "reaches no other node"]);
    site.run_after(down, "env -P lan").expect(1, &["eth7 is down"]);
}

#[test]
fn the_preload_leaves_other_programs_their_true_limit() {
    let script = "ulimit -l 64; set_up --intel-mpi; sh -c 'ulimit -l'; bash -c 'ulimit -l'";
    assert_eq!(shell(&site(), script).expect(0, &[]).stdout, "64\n64\n");
}

#[test]
fn a_program_that_was_installed_alone_says_that_it_has_no_preload() {
    let script = "mkdir bin; cp \"$0\" bin; bin/dtest-rs env --intel-mpi";
    shell(&site(), script).expect(1, &["libdaplrs-intel-mpi.so was not installed"]);
}
