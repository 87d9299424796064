//! The `DAPL_*` variables, and the log.

use std::{
    fs,
    process::{self, Command},
    time::SystemTime,
};

use support::*;

tests![
    short_messages_are_taken_at_post_time_by_default,
    max_inline_is_honoured,
    max_inline_above_the_devices_limit_is_lowered_with_one_warning,
    junk_in_any_variable_gives_one_warning_and_the_default,
    wr_max_lowers_the_depth_that_is_reported_and_enforced,
    default_attributes_fit_a_low_wr_max,
    ib_mtu_lowers_the_reported_mtu,
    cm_tos_marks_outgoing_connections,
    each_bit_of_the_mask_logs_its_topic_to_standard_error,
    the_log_can_go_to_a_file_of_each_process,
    a_run_without_faults_logs_nothing,
];

/// Opens with `DAPL_MAX_INLINE` as it is, and shows that exactly `limit` bytes go inline. Inline data
/// is copied by the processor, so it alone needs no key; and its buffer is free when the post returns.
#[track_caller]
pub fn assert_inline_limit(limit: usize) {
    let (client, server) = pair();
    assert_eq!(client.ia.named("DAPLRS_MAX_INLINE"), limit.to_string());
    let unregistered = client.ia.buffer(8192);
    ok!(dat_lmr_free(*unregistered.lmr));
    if limit > 0 {
        let (near, far, bytes) = (client.ia.buffer(MIB), server.ia.buffer(MIB), pattern(1, limit));
        server.ep.recv(server.buffer.at(0..limit), 1).ok();
        // Both posts queue behind a long write while their source is overwritten.
        client.ep.write(near.at(0..MIB), far.remote(0..MIB), 2).ok();
        for dto in [Dto::Write(server.buffer.remote(4096..4096 + limit)), Dto::Send] {
            client.ep.post(dto, unregistered.put(0, &bytes), 3, 0).ok();
            unregistered.put(0, &vec![0; limit]);
        }
        for (id, length) in [(2, MIB), (3, limit), (3, limit)] {
            client.requests.completes(id, length);
        }
        server.receives.completes(1, limit);
        server.buffer.holds(0, &bytes);
        server.buffer.holds(4096, &bytes);
    }
    server.ep.recv(server.buffer.at(0..8192), 4).ok();
    client.ep.send(unregistered.at(0..limit + 1), 5).ok();
    client.requests.ends(5, crate::transfers::bad_local_key());
}

fn default_inline() -> usize {
    manager().pick(64, 200, 64)
}

fn warnings() -> usize {
    times_logged(&["warning"])
}

fn short_messages_are_taken_at_post_time_by_default() {
    assert_inline_limit(default_inline());
    assert_eq!(warnings(), 0);
}

fn max_inline_is_honoured() {
    for (value, limit) in [("0", 0), ("64", 64), ("0x11", 17)] {
        set_variable("DAPL_MAX_INLINE", value);
        assert_inline_limit(limit);
    }
    assert_eq!(warnings(), 0);
}

fn max_inline_above_the_devices_limit_is_lowered_with_one_warning() {
    set_variable("DAPL_MAX_INLINE", "4096");
    let limit: usize = Ia::open().named("DAPLRS_MAX_INLINE").parse().unwrap();
    assert_eq!(limit, fabric().pick(1024, 512, 80));
    assert_inline_limit(limit);
    logged_once(&["warning", "DAPL_MAX_INLINE=4096", &format!("using {limit}")]);
    assert_eq!(warnings(), 1);
}

fn junk_in_any_variable_gives_one_warning_and_the_default() {
    let manual = include_str!("../../docs/configuration.md");
    let is_read = |row: &&str| match row.split(" | ").nth(2).and_then(|it| it.split_once(": ")) {
        // Junk in this one fails the open.
        _ if row.contains("`DAPL_IB_PKEY`") => false,
        Some(("scm and ucm", _)) => manager() != Manager::Cma,
        Some(("ucm", _)) => manager() == Manager::Ucm,
        _ => true,
    };
    let rows = manual.lines().filter(is_read);
    let names: Vec<_> =
        rows.filter_map(|row| row.strip_prefix("| `DAPL_")?.split('`').next()).collect();
    assert!(names.contains(&"MAX_INLINE"));
    names.iter().for_each(|name| set_variable(&format!("DAPL_{name}"), "lots"));
    assert_inline_limit(default_inline());
    names.iter().for_each(|name| logged_once(&["warning", &format!("DAPL_{name}="), "lots"]));
    assert_eq!(warnings(), names.len());
}

fn wr_max_lowers_the_depth_that_is_reported_and_enforced() {
    set_variable("DAPL_WR_MAX", "64");
    let (client, server) = pair();
    assert_eq!(client.ia.attributes().max_dto_per_ep, 64);
    client.tell(&server, b"at the limit");
    let (ia, dto) = (&client.ia, *client.receives);
    let deeper = DAT_EP_ATTR { max_recv_dtos: 65, ..ep_attributes() };
    let made = try_get!(dat_ep_create(**ia, *ia.pz, dto, dto, *client.connection, &deeper));
    made.unwrap_err().is(DAT_INVALID_PARAMETER);
}

fn default_attributes_fit_a_low_wr_max() {
    set_variable("DAPL_WR_MAX", "4");
    let ia = Ia::open();
    let evd = *ia.evd(4, DAT_EVD_DEFAULT_FLAG);
    let attributes = Ep(get!(dat_ep_create(*ia, *ia.pz, evd, evd, evd, null()))).query().ep_attr;
    assert_eq!((attributes.max_recv_dtos, attributes.max_request_dtos), (4, 4));
}

fn ib_mtu_lowers_the_reported_mtu() {
    assert_ne!(Ia::open().named("DAT_IB_TRANSPORT_MTU"), "512");
    set_variable("DAPL_IB_MTU", "512");
    assert_eq!(Ia::open().named("DAT_IB_TRANSPORT_MTU"), "512");
}

fn cm_tos_marks_outgoing_connections() {
    set_variable("DAPL_CM_TOS", "0x48");
    let (client, server) = pair();
    client.tell(&server, b"marked");
    let ports = client.ep.query();
    let filter =
        format!("sport = :{} and dport = :{}", ports.local_port_qual, ports.remote_port_qual);
    let socket = output_of(Command::new("ss").args(["--tcp", "--numeric", "--tos", &filter]));
    assert!(socket.contains("tos:0x48"), "{socket}");
}

/// The runner fails any test that writes to standard output.
fn each_bit_of_the_mask_logs_its_topic_to_standard_error() {
    let start = SystemTime::now();
    let lines_with = |variable, mask| {
        set_variable("DAPL_DBG_TYPE", "0");
        set_variable(variable, mask);
        let before = log().len();
        let ia = Ia::open();
        let (client, server) = (ia.side(), ia.side());
        connect(&client, &server);
        server.ep.recv(server.buffer.at(0..1), 1).ok();
        client.ep.send(client.buffer.at(0..2), 2).ok();
        assert_ne!(server.receives.next().dto().status, DAT_DTO_SUCCESS);
        server.sees(DAT_CONNECTION_EVENT_BROKEN);
        drop((ia, client, server));
        log().split_off(before)
    };
    assert_eq!(lines_with("DAPL_DBG_TYPE", "0"), "");
    let (host, pid) = (fs::read_to_string("/proc/sys/kernel/hostname").unwrap(), process::id());
    let ending = format!(" [{}:{pid}]", host.trim());
    for mask in ["0x1", "0x4", "0x8", "0x10", "0x20", "0x100"] {
        let lines = lines_with("DAPL_DBG_TYPE", mask);
        assert_ne!(lines, "", "mask {mask}");
        for line in lines.lines() {
            assert!(line.starts_with("daplrs: ") && line.ends_with(&ending), "{line}");
            let time = line.rsplit(['[', ']']).nth(3).map(humantime::parse_rfc3339);
            assert!((start..SystemTime::now()).contains(&time.unwrap().unwrap()), "{line}");
            assert_eq!(line.starts_with("daplrs: error: "), mask == "0x1", "{line}");
        }
    }
    assert!(lines_with("DAPL_DBG_TYPE", "0x4").contains("streams DTO"));
    let events = lines_with("DAPL_DBG_TYPE", "0x8");
    assert!(events.lines().any(|line| line.contains(" with ") && line.contains("EVENT_BROKEN")));
    assert!(lines_with("DAPL_DBG_LEVEL", "0x100").contains("dat_pz_create: DAT_SUCCESS"));
    assert_eq!(lines_with("DAPL_DBG_DEST", "0"), "");
}

fn the_log_can_go_to_a_file_of_each_process() {
    let folder = runner::scratch("logs");
    fs::create_dir(&folder).unwrap();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let file = |start: &str| folder.join(format!("{start}.{}.{}", host.trim(), process::id()));
    let open_with = |prefix: &str| {
        set_variable("DAPLRS_LOG_FILE", folder.join(prefix).to_str().unwrap());
        drop(Ia::open());
    };
    open_with("quiet");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    set_variable("DAPL_DBG_TYPE", "0x20");
    ["job", "job", ""].into_iter().for_each(open_with);
    let opens = |start| fs::read_to_string(file(start)).unwrap().matches(ENTRY).count();
    assert_eq!((opens("job"), opens("daplrs"), log()), (2, 1, String::new()));

    // Where the file cannot be written, standard error gets the lines and one warning.
    std::os::unix::fs::symlink(file("job"), file("link")).unwrap();
    ["missing/job", "link"].into_iter().for_each(open_with);
    logged_once(&["warning: cannot log to ", "missing/job.", "No such file"]);
    assert_eq!((times_logged(&[ENTRY, " is "]), opens("job")), (2, 2));
}

fn a_run_without_faults_logs_nothing() {
    let (client, server) = pair();
    client.tell(&server, b"quiet");
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    drop((client, server));
    assert_eq!(log(), "");
}
