//! What `doctor` advises on shipped files, on a node that is not ready, and in a job's environment.

use std::process::Command;

use crate::{
    node::{line, tcp_line},
    support::{Finished, PROGRAM, Running, Site, library},
};

const ONE_PORT: &str = "port hca0 1 ACTIVE";

#[track_caller]
fn ends_with(finished: &Finished, words: &str) {
    let last = finished.stdout.lines().last().unwrap();
    assert!(last.contains(words), "no {words:?} in the last line of:\n{}", finished.stdout);
}

#[test]
fn an_mcm_line_is_never_sent_to_another_manager() {
    let mcm = |place| Site::with(line("proxy", "libdaplomcm.so.2", place));
    let present = mcm("hca0 1").run_after(ONE_PORT, "doctor");
    let finished = present.expect(1, &["does not have the mcm"]).without(&["write:", "scm.so"]);
    assert!(finished.stdout.lines().any(|it| it.starts_with("note") && it.contains("proxy")));
    mcm("hca1 1").run_after(ONE_PORT, "doctor").expect(1, &["\"hca1\""]).without(&["write:"]);
}

#[test]
fn an_absent_second_port_is_a_note_unless_the_user_wrote_it() {
    let level = |conf: String| {
        let finished = Site::with(conf).run_after(ONE_PORT, "doctor");
        let mut lines = finished.stdout.lines();
        let found = lines.find(|it| it.ends_with("hca0 has no port 2; it has 1 port"));
        found.unwrap_or_else(|| panic!("{}", finished.stdout)).split(' ').next().unwrap().to_owned()
    };
    for stock in ["libdaploscm.so.2", "libdaploucm.so.2", "libdaplomcm.so.2"] {
        assert_eq!(level(line("second", stock, "hca0 2")), "note");
    }
    let ours = |name, port| line(name, &library(), &format!("hca0 {port} cm=ucm"));
    assert_eq!(level(ours("ofa-v2-hca0-2u", 2)), "note");
    assert_eq!(level(ours("first", 1) + &ours("second", 2)), "note");
    assert_eq!(level(ours("mine", 2)), "error");
}

#[test]
fn a_shipped_line_for_a_port_or_an_interface_that_is_not_in_use_has_the_true_reason() {
    let conf = line("uncabled", "libdaploscm.so.2", "hca0 2")
        + &line("ethernet", "libdaplofa.so.2", "eth2 0")
        + &line("ofa-v2-iwarp", &library(), "eth2 0");
    let setup = "port hca0 1 ACTIVE; port hca0 2 DOWN; net eth2 192.0.2.1/24";
    let finished = Site::with(conf).run_after(setup, "doctor");
    for reason in [
        "uncabled does not open: hca0 port 2 is DOWN",
        "ethernet does not open: the interface eth2 has no RDMA port",
        "iwarp does not open: the interface eth2 has no RDMA port",
    ] {
        let is_note = |it: &str| it.starts_with("note") && it.ends_with(reason);
        assert!(finished.stdout.lines().any(is_note), "{reason}:\n{}", finished.stdout);
    }
}

#[test]
fn an_interface_that_is_down_or_has_no_carrier_is_noticed() {
    const NET: &str = "net eth7 192.0.2.1/24";
    let no_carrier = "ip link set eth7-peer down
        timeout 10 sh -c 'while ip link show eth7 | grep -q \"state UP\"; do sleep 0.05; done'";
    for place in ["eth7", "192.0.2.1", "192.0.2.0/24"] {
        let site = Site::with(tcp_line("lan", place));
        site.run_after(NET, "doctor").expect(0, &["lan opens: transport=tcp, 192.0.2.1"]);
        for fault in ["ip link set eth7 down", no_carrier] {
            let finished = site.run_after(&format!("{NET}; {fault}"), "doctor");
            ends_with(&finished.expect(1, &["eth7 is down"]), "ip link set eth7 up");
        }
    }
}

#[test]
fn the_last_line_fits_the_fault() {
    let good = tcp_line("it", "127.0.0.1");
    let stock = line("it", "libdaploscm.so.2", "hca0 1");
    for (conf, setup, words) in [
        (good.replace('\n', "\r\n"), "", "Correct line 1 of"),
        (good.replace(&library(), "/nowhere/libdaplrs.so.2"), "", "Correct line 1 of"),
        (good.replace("transport=tcp", "transport=tcp crc=maybe"), "", "Correct line 1 of"),
        (tcp_line("it", "lo0"), "", "Correct line 1 of"),
        (good.replace("u2.0", "u1.2"), "", "doctor --dat 1.2"),
        (tcp_line("it", "192.0.2.0/24"), "", "Give this node an address in 192.0.2.0/24"),
        (good.clone(), "DAT_OVERRIDE=absent.conf", "Correct DAT_OVERRIDE"),
        (good, "DAT_OVERRIDE=.", "a text file that every user can read"),
        (stock.clone(), "", "An entry with transport=tcp needs no device"),
        (stock.replace("u2.0", "u1.2").replace("oscm.so.2", "scm.so.1"), "", "needs no device"),
        (stock, "port hca0 1 ACTIVE; mount -t tmpfs none /dev", "Make /dev/infiniband/uverbs0"),
    ] {
        let finished = Site::with(conf).run_after(setup, "doctor");
        ends_with(&finished.expect(1, &["No entry is usable"]), words);
    }
}

#[test]
fn a_subnet_is_corrected_only_where_the_line_is_wrong() {
    let doctor = |conf: String| Site::with(conf).run_after("", "doctor");
    doctor(tcp_line("it", "192.0.2.0/24"))
        .expect(1, &["no address in the subnet \"192.0.2.0/24\""])
        .without(&["write:"]);
    doctor(tcp_line("it", "192.0.2.0/33")).expect(1, &["`192.0.2.0/33` is not a subnet"]);
    doctor(line("it", "libdaplofa.so.2", "192.0.2.0/24 0"))
        .expect(1, &["the stock provider takes no subnet", "daplrs.2.0 \"192.0.2.0/24 0\""]);
}

/// `doctor` after the shell commands `settings`, with the entries "tcp", "safe" and "old".
fn in_job(settings: &str) -> Finished {
    let conf = tcp_line("tcp", "127.0.0.1")
        + &tcp_line("safe", "127.0.0.1").replace("nonthreadsafe", "threadsafe")
        + &tcp_line("old", "127.0.0.1").replace("u2.0", "u1.2")
        + &tcp_line("absent", "absent0");
    let site = Site::with(conf);
    let mut shell = Command::new("sh");
    shell.args(["-aec", &format!("ulimit -l 64; {settings}\nexec \"$0\" doctor"), PROGRAM]);
    Running::start(shell.env("DAT_OVERRIDE", &site.conf).current_dir(&site.folder)).finish()
}

const ENV: &str = "eval \"$(\"$0\" env --intel-mpi)\"";

#[test]
fn a_setting_under_which_intel_mpi_cannot_start_is_an_error_and_is_in_the_last_line() {
    for (setting, words) in [
        ("I_MPI_DAPL_UD=on", "needs a DAT 2.0 entry with cm=ucm or cm=scm"),
        ("I_MPI_DAPL_PROVIDER=tpc", "names \"tpc\", which"),
        ("I_MPI_DAPL_PROVIDER=safe", "names a threadsafe entry"),
        ("I_MPI_DAPL_PROVIDER=absent", "names the entry on line 4, which is not usable"),
        ("I_MPI_DAPL_PROVIDER_LIST=tcp,other", "names \"other\""),
        ("I_MPI_DAT_LIBRARY=/nowhere/libdat2.so.2", "is not a libdat2"),
        ("I_MPI_DAT_LIBRARY=libm.so.6", "is not a libdat2"),
        ("I_MPI_FABRICS=shm:dalp", "names no fabric"),
        ("I_MPI_FABRICS_LIST=ofa,tcp", "leaves out dapl"),
    ] {
        let finished = in_job(&format!("{ENV}; {setting}"));
        let (name, _) = setting.split_once('=').unwrap();
        let finished = finished.expect(0, &[&format!("error   {setting} {words}")]);
        ends_with(&finished, &format!("Intel MPI will not start on DAPL. Correct {name}."));
    }
}

#[test]
fn a_setting_that_intel_mpi_starts_under_is_at_most_a_warning() {
    for (setting, words) in [
        ("I_MPI_FABRICS=shm:tcp", "does not use DAPL between nodes"),
        ("I_MPI_FALLBACK=enable", "lets a job go on silently"),
        ("I_MPI_WAIT_MODE=1", "breaks large MPI_Accumulate"),
        ("I_MPI_DAPL_UD=true", "does not turn UD on"),
        ("I_MPI_FABRIC=dapl", "may be a slip for I_MPI_FABRICS"),
    ] {
        let finished = in_job(&format!("{ENV}; {setting}"));
        ends_with(&finished.expect(0, &[&format!("warning {setting} {words}")]), "Next:");
    }
    in_job("I_MPI_DAPL_PROVIDER=old").expect(0, &["=old names a u1.2 entry", "-P old` sets it"]);
    in_job("I_MPI_ROOT=/opt/intel; I_MPI_PIN=0").expect(0, &["Next:"]).without(&["I_MPI_"]);
}

#[test]
fn what_env_sets_passes_and_without_it_the_locked_memory_limit_stops_intel_mpi_on_tcp() {
    for entry in ["tcp", "old"] {
        let finished = in_job(&ENV.replace("--intel-mpi", &format!("--intel-mpi -P {entry}")));
        let texts = ["(ulimit -l) is 64 KiB", "Next:"];
        finished.expect(0, &texts).without(&[
            "warning I_",
            "error   I_",
            "warning DAPLRS",
            "lacks",
        ]);
    }
    let texts =
        ["below 32 MiB, and it is 64 KiB; it does so even on transport=tcp", "LD_PRELOAD lacks"];
    ends_with(&in_job("I_MPI_FABRICS=shm:dapl").expect(0, &texts), "dtest-rs env --intel-mpi");
}

#[test]
fn our_own_variables_are_known() {
    for (setting, finding) in [
        ("DAPLRS_STAT=on", "ok      DAPLRS_STAT=on"),
        ("DAPLRS_STAT=OFF", "note    DAPLRS_STAT=OFF: `dtest-rs stat` cannot see"),
        ("DAPLRS_STAT=no", "warning DAPLRS_STAT=no is neither on nor off"),
        ("DAPLRS_STATS=off", "a slip for DAPLRS_STAT?"),
        ("DAPLRS_LOGFILE=x", "a slip for DAPLRS_LOG_FILE?"),
        ("DAPLRS_COLOUR=1", "warning DAPLRS_COLOUR=1 is not a variable of daplrs"),
        ("DAPLRS_LOG_FILE=job", "/job.HOST.PID"),
        ("DAPLRS_LOG_FILE=./", "/daplrs.HOST.PID"),
        ("DAPLRS_LOG_FILE=absent/job", "warning DAPLRS_LOG_FILE=absent/job: cannot write in"),
        ("DAPLRS_LOG_FILE=dat.conf/", "warning DAPLRS_LOG_FILE=dat.conf/: cannot write in"),
    ] {
        in_job(setting).expect(0, &[finding]);
    }
}

#[test]
fn a_log_file_does_not_take_the_providers_reason_away() {
    let site = Site::with(tcp_line("it", "127.0.0.1").replace("tcp", "tcp crc=maybe"));
    site.run_after("export DAPLRS_LOG_FILE=job", "doctor")
        .expect(1, &["crc is off or on"])
        .without(&["Z]"]);
    assert_eq!(site.folder.path().read_dir().unwrap().count(), 1);
}
