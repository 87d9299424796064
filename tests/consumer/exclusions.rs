//! Every test that does not run everywhere, and why.

use support::{Fabric::*, Manager::*, *};

const LAST_WORD: &str = "rxe can place a write's last word first, with plain verbs too";

/// A row names a test, or the start of several tests' names, and the first that fits decides.
const ON_FABRICS: &[(&str, &[Fabric], &str)] = &[
    ("adapter::limits_are_the_devices_own", &[Tcp], "there is no device"),
    ("agents::a_cno_sleeps_after_the_device_is_gone", &[Tcp], "there is no device"),
    ("places::a_verbs_device_and_its_port", &[Tcp], "there is no device"),
    (
        "faults::exceeding_the_locked_memory_limit_is_named_in_the_log",
        &[Tcp],
        "no memory is locked",
    ),
    (
        "variables::cm_tos_marks_outgoing_connections",
        &[Roce, Iwarp],
        "one guest has no RoCE packet to look at, and siw does not mark its socket",
    ),
    (
        "other_services::a_port_of_another_service_gives_a_non_peer_rejection",
        &[Iwarp],
        "a text greeting makes siw crash the kernel, with rping too",
    ),
    ("transfers::a_send_waits_for_a_late_receive", &[Iwarp], "iWARP ends the connection instead"),
    ("extensions::a_write_with_immediate_uses_up_a_receive", &[Iwarp], "it has no immediates"),
    ("extensions::atomics_return_the_old_value", &[Iwarp], "it has no atomics"),
    ("extensions::additions_from_several_connections_are_atomic", &[Iwarp], "it has no atomics"),
    ("windows::a_send_can_invalidate_the_peers_window", &[Iwarp], "it has no memory windows"),
    ("windows::an_invalidated_key_is_dead_at_once", &[Iwarp], "it has no memory windows"),
    (
        "windows::the_limit_on_rmrs_leaves_a_registration_for_their_lmr",
        &[Tcp],
        "there is no device",
    ),
    ("windows::an_atomic_stays_inside_its_window", &[Iwarp], "it has no atomics"),
    (
        "waiting::only_a_solicited_message_wakes_a_solicited_wait",
        &[Iwarp],
        "siw cannot tell them apart",
    ),
    (
        "faults::a_stale_key_breaks_the_connection_and_the_log_says_where",
        &[Iwarp],
        "siw only closes the connection",
    ),
    (
        "guest::an_abrupt_disconnect_does_not_wait_for_a_cut_link",
        &[Roce],
        "only two guests have a link to cut",
    ),
    ("windows::invalidation_is_refused_where_the_device_lacks_it", &[Tcp, Roce], "both have it"),
    ("placement::the_last_word_of_a_write_lands_last", &[Roce], LAST_WORD),
    ("placement::the_last_word_lands_last_with_credits", &[Tcp, Roce], "it has no credits"),
    ("credits::other_fabrics_are_unchanged", &[Iwarp], "it is about the others"),
    ("credits::", &[Tcp, Roce], "only iWARP devices have credits"),
    ("unreliable::other_fabrics_refuse_the_entry_with_a_reason", &[Roce], "it is about the others"),
    ("unreliable::", &[Tcp, Iwarp], "it has no unreliable connections"),
    ("long_lists::long_lists_wait_for_credit_with_the_rest", &[Roce], "it has no credits"),
];

const BY_IP: &str = "it is about choosing a device by its IP address";

/// As above, by connection manager. A test runs only if neither table excludes it.
const ON_MANAGERS: &[(&str, &[Manager], &str)] = &[
    ("datagrams::entries_without_the_extension_neither_advertise_nor_create_one", &[], ""),
    ("datagrams::", &[Cma], "only scm and ucm have UD"),
    ("managers::scm_", &[Cma, Ucm], "it is about scm"),
    ("managers::ucm_", &[Cma, Scm], "it is about ucm"),
    ("managers::", &[Cma], "it is about scm and ucm"),
    ("places::an_ipv4_address_with_or_without_a_port_or_its_interface", &[Scm, Ucm], BY_IP),
    ("places::an_ipv6_address", &[Scm, Ucm], BY_IP),
    ("guest::bonds_vlans_and_interfaces_named_like_devices_open", &[Scm, Ucm], BY_IP),
    ("guest::an_interface_opens_once_it_has_its_address", &[Scm, Ucm], BY_IP),
    ("guest::the_hosts_own_name_opens", &[Scm, Ucm], BY_IP),
    ("example::", &[Ucm], "the example finds its peer by IP address"),
    ("connections::a_killed_peer_ends_the_connection", &[Ucm], "ucm has no means to notice that"),
    ("other_services::", &[Ucm], "ucm's ports are private to one adapter"),
    ("demands::addresses_compare_bytewise_and_their_port_is_ignored", &[Ucm], "it is about IPv4"),
];

/// Tests that run only under tests/lab/imitate-infiniband.c, or only without it.
const ON_LINK_LAYERS: &[(&str, &[bool], &str)] = &[
    ("managers::on_roce_", &[true], "it is about RoCE"),
    ("managers::on_infiniband_", &[false], "it needs the imitation of InfiniBand"),
    ("managers::ucm_on_infiniband_", &[false], "it needs the imitation of InfiniBand"),
];

fn names(row: &str, test: &str) -> bool {
    row == test || row.ends_with([':', '_']) && test.starts_with(row)
}

pub fn changes_the_system(test: &str) -> bool {
    test.starts_with("guest::")
}

/// Why `test` cannot run here, if it cannot.
pub fn reason(test: &str) -> Option<&'static str> {
    if changes_the_system(test) && !in_guest() {
        return Some("it changes the system, so it runs only in the guest");
    }
    // For tests/lab/baselines, which shows an excluded test's failure beside that of plain verbs.
    if in_guest() && std::env::var_os("DAPL_TEST_EXCLUDED").is_some() {
        return None;
    }
    excluded_by(ON_FABRICS, fabric(), test)
        .or(excluded_by(ON_MANAGERS, manager(), test))
        .or(excluded_by(ON_LINK_LAYERS, imitates_infiniband(), test))
}

fn excluded_by<T: PartialEq>(
    table: &[(&str, &[T], &'static str)],
    here: T,
    test: &str,
) -> Option<&'static str> {
    let row = table.iter().find(|row| names(row.0, test))?;
    row.1.contains(&here).then_some(row.2)
}

/// Exclusions of tests that do not exist.
pub fn stale(tests: &[runner::Test]) -> impl Iterator<Item = String> {
    let rows = ON_FABRICS.iter().map(|row| row.0).chain(ON_MANAGERS.iter().map(|row| row.0));
    let rows = rows.chain(ON_LINK_LAYERS.iter().map(|row| row.0));
    let unknown = rows.filter(|row| tests.iter().all(|test| !names(row, test.name())));
    unknown.map(|row| format!("{row} is excluded, but there is no such test"))
}
