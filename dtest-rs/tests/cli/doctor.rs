//! `doctor` and `list`.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{PROGRAM, Running, Site, entry, fabric, library};

/// Puts `line` on line 3, between two good entries. `doctor` has to name the mistake there, and its
/// correction has to be `fixed`.
#[track_caller]
fn names(line: &str, words: &str, fixed: &[String]) -> Value {
    let site =
        Site::with(format!("# A comment\n{}\n{line}\n{}\n", entry("before"), entry("after")));
    let diagnosis = site.run("doctor --json").json();
    let findings = diagnosis["findings"].as_array().unwrap();
    let found = findings.iter().find(|finding| finding["text"].as_str().unwrap().contains(words));
    let found = found.unwrap_or_else(|| panic!("no {words:?} in {diagnosis:#}"));
    assert_eq!([&found["lines"], &found["corrected"]], [&json!([3]), &json!(fixed)], "{found:#}");
    diagnosis
}

fn spoiled(from: &str, to: &str) -> String {
    let line = entry("x");
    assert!(line.contains(from));
    line.replace(from, to)
}

/// Lines that libdat2 drops or misreads, and the words for each.
fn broken_lines() -> Vec<(String, &'static str)> {
    let parameters = format!("\"{}\"", fabric().0);
    vec![
        (entry("x") + "\r", "CRLF"),
        (format!("\u{feff}{}", entry("x")), "byte-order mark"),
        (spoiled(" \"\"", ""), "7 fields"),
        (spoiled(" default", ""), "7 fields"),
        (spoiled(" daplrs.2.0", ""), "7 fields"),
        (spoiled(&parameters, fabric().0), "fields, not 8"),
        (spoiled("\"\"", "\" "), "quote is never closed"),
        (spoiled(" \"\"", "").trim_end_matches('"').into(), "quote is never closed"),
        (spoiled(&parameters, &format!("“{}”", fabric().0)), "typographic quotes"),
        (spoiled("\"", "'"), "single quotes"),
        (spoiled("x u2", "x\u{a0}u2"), "U+00A0"),
        (spoiled(" default", " \\\n  default"), "backslash"),
        (spoiled(" default", " nondefault"), "nondefault"),
        (spoiled(" default", " Default"), "\"Default\" stands where"),
        (spoiled("nonthreadsafe", "non-threadsafe"), "\"non-threadsafe\" stands where"),
        (spoiled("u2.0", "2.0"), "\"2.0\" stands where u2.0"),
        (spoiled("u2.0", "u2.1"), "u2.1 entry serves no DAT 2.0 program"),
        (spoiled(" daplrs.2.0", " daplrs.2"), "\"daplrs.2\" stands where"),
    ]
}

#[test]
fn each_broken_line_is_named_and_corrected_and_the_others_stay_usable() {
    for (line, words) in broken_lines() {
        let diagnosis = names(&line, words, &[entry("x")]);
        let usable = diagnosis["usable"].as_array().unwrap();
        assert!(usable.contains(&json!("before")) && usable.contains(&json!("after")), "{line}");
        assert!(!usable.contains(&json!("x")), "{line}");
    }
}

#[test]
fn list_agrees_with_the_real_libdat2_on_what_is_an_entry() {
    let tools = Site::new();
    let registry = tools.compile("registry", &["-ldat2"]);
    let odd_but_good = [
        entry("x") + "# comment",
        entry("x") + " # comment\r",
        entry("x#y").replace(' ', " \t "),
        entry("\"x y\""),
        entry("\"x\\\"y\""),
        spoiled("\" \"\"", "\"\"\""),
        spoiled("u2.0", "u2"),
        spoiled(" default", " defaults"),
    ];
    let broken = broken_lines().into_iter().map(|(line, _)| line);
    for line in broken.chain(odd_but_good).chain([entry(&"n".repeat(255)), entry(&"n".repeat(256))])
    {
        let site = Site::with(format!("{line}\n{}\n", entry("last")));
        let loaded =
            Running::start(Command::new(&registry).env("DAT_OVERRIDE", &site.conf)).finish();
        let rows = site.run("list --json").expect(0, &[]).json();
        let open = rows.as_array().unwrap().iter().filter(|row| row["opens"] == true);
        let open: Vec<_> = open.map(|row| row["name"].as_str().unwrap()).collect();
        assert_eq!(open, loaded.stderr.lines().collect::<Vec<_>>(), "{line}");
    }
}

#[test]
fn a_file_that_crashes_libdat2_is_survived() {
    for line in [spoiled("\"\"", "\""), spoiled("\" \"\"", " \"\"")] {
        assert_eq!(names(&line, "crashes libdat2", &[entry("x")])["usable"], json!([]));
        let site = Site::with(format!("{}\n{line}\n", entry("good")));
        site.run("doctor").expect(1, &["dat.conf line 2: an unclosed quote", "good would open"]);
        site.run("list").expect(1, &["line 2 crashes libdat2"]);
        site.run("--help").expect(0, &["Usage"]);
    }
}

#[test]
fn a_line_appended_without_a_newline() {
    names(&(entry("x") + &entry("y")), "ran together", &[entry("x"), entry("y")]);
    names(
        &(entry("x") + " # " + &entry("y")),
        "lost in this line's comment",
        &[entry("x"), entry("y")],
    );
    Site::with(entry("x")).run("doctor").expect(0, &["line 1: no final newline"]);
}

#[test]
fn a_threadsafe_entry_needs_a_twin() {
    let safe = spoiled("nonthreadsafe", "threadsafe");
    names(&safe, "most ask for nonthreadsafe", &[entry("x"), safe.clone()]);
    let both = Site::with(format!("{safe}\n{}\n", entry("x")));
    both.run("doctor").expect(0, &["1 entry is usable"]).without(&["threadsafe"]);
}

/// Our line as `doctor` writes it when it has to choose the library itself.
fn moved(name: &str, parameters: &str) -> String {
    let offered = Site::new().run("conf").stdout;
    let library = offered.lines().last().unwrap().split(' ').nth(4).unwrap();
    format!(r#"{name} u2.0 nonthreadsafe default {library} daplrs.2.0 "{parameters}" """#)
}

#[test]
fn a_dat_1_2_line_is_no_mistake_and_is_never_made_a_2_0_one() {
    for library in ["libdaplcma.so.1 dapl.1.2", "/opt/libvendor.so.1 vendor.1.2"] {
        let old = format!(r#"old u1.2 nonthreadsafe default {library} "ib0 0" """#);
        let diagnosis = names(&old, "doctor --dat 1.2", &[]);
        assert!(!diagnosis.to_string().contains("old u2.0"), "{diagnosis:#}");
    }
}

#[test]
fn a_stock_library_of_the_other_version_is_replaced_and_the_line_keeps_its_version() {
    let line = r#"x u1.2 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "ib0 0" """#;
    let fixed = moved("x", "ib0 0").replace("u2.0", "u1.2").replace("daplrs.2.0", "daplrs.1.2");
    names(line, "is a DAT 2.0 library, on a u1.2 line", &[fixed]);
}

#[test]
fn stock_parameters_that_the_stock_provider_cannot_take() {
    let stock = |p| format!(r#"x u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "{p}" """#);
    names(&stock("ib0"), "needs a port", &[stock("ib0 0")]);
    names(&stock("ib0 0 flow=credits"), "no KEY=VALUE", &[moved("x", "ib0 0 flow=credits")]);
}

#[test]
fn a_library_that_is_missing_or_does_not_load() {
    for (path, words) in [
        ("/nowhere/libdaplrs.so.2", "/nowhere/libdaplrs.so.2 is missing"),
        (concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"), "does not load"),
        ("libm.so.6", "is not a DAT provider"),
    ] {
        names(&spoiled(&library(), path), words, &[moved("x", fabric().0)]);
    }
}

#[test]
fn a_device_that_does_not_exist() {
    let on = |place| spoiled(fabric().0, &format!("{place} 0 transport=tcp"));
    names(&on("lo0"), "no interface, address or device \"lo0\"", &[on("lo")]);
    names(&on("203.0.113.9"), "\"203.0.113.9\"", &[on("127.0.0.1")]);
}

#[test]
fn a_misspelt_key_is_not_taken_for_a_missing_device() {
    names(&spoiled(fabric().0, "lo 0 transprot=tcp"), "`transprot` is not one of", &[]);
}

#[test]
fn a_line_that_is_moved_to_daplrs_keeps_its_manager() {
    let line = "it u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 \"none0 1 gid=2\" \"\"\n";
    Site::with(line)
        .run("doctor")
        .expect(1, &["no KEY=VALUE", "daplrs.2.0 \"none0 1 gid=2 cm=ucm\""]);
}

#[test]
fn a_name_used_twice() {
    names(&entry("before"), "line 2 has the same name", &[entry("before-2")]);
}

fn absent_stock_entries(count: usize) -> String {
    let line = |n| {
        format!("s{n} u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 \"none{n} 1\" \"\"\n")
    };
    (0..count).map(line).collect()
}

#[test]
fn sixty_entries_for_absent_hardware_take_one_line() {
    let site = Site::with(absent_stock_entries(60));
    let finished =
        site.run("doctor").expect(1, &["lines 1-60: 60 stock entries", "No entry is usable"]);
    assert_eq!(finished.stdout.matches("dat.conf line").count(), 1);
    assert_eq!(site.run("list --json").expect(1, &[]).json().as_array().unwrap().len(), 60);

    let site = Site::with(absent_stock_entries(60).replace('\n', "\r\n"));
    let finished = site.run("doctor").expect(1, &["lines 1-60: a CRLF", "line 1 should be: s0 "]);
    assert_eq!(finished.stdout.matches("CRLF").count(), 1);
}

#[test]
fn an_entry_past_the_64th() {
    let after =
        |count| Site::with(absent_stock_entries(count) + &entry("late") + "\n").run("doctor");
    after(63).expect(0, &[]).without(&["64th"]);
    after(64).expect(0, &["line 65: this is entry 65, past the 64th", "above line 64"]);
}

#[test]
fn a_file_in_the_rdma_folder_that_is_not_read() {
    let site = Site::with("# Nothing here\n");
    fs::create_dir(site.folder.path().join("rdma")).unwrap();
    fs::write(site.folder.path().join("rdma/dat.conf"), entry("x")).unwrap();
    site.run("doctor").expect(1, &["does not read", "/rdma/dat.conf", "has no entries"]);
}

#[test]
fn files_that_are_absent_or_in_another_encoding() {
    Site::new()
        .run("doctor --file /nowhere/dat.conf")
        .expect(1, &["cannot read /nowhere/dat.conf"]);
    let text = format!("\u{feff}# A comment\r\n{}\r\n", entry("x"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    Site::with(utf16).run("doctor").expect(1, &["UTF-16LE", &entry("x")]);
    Site::with(format!("# A comment\r{}\r", entry("x")))
        .run("doctor")
        .expect(1, &["bare CR", &entry("x")]);
    let latin1 = [b"# Z\xfcrich \"\n", entry("x").as_bytes(), b"\n"].concat();
    let zero = format!("# A stray \0\n{}\n", entry("x"));
    Site::with(zero).run("doctor").expect(0, &["x opens"]).without(&["error"]);
    Site::with(latin1).run("doctor").expect(0, &["x opens"]).without(&["error"]);
}

#[test]
fn variables_and_the_locked_memory_limit() {
    let site = Site::new();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "ulimit -l 64 && exec \"$0\" doctor", PROGRAM])
        .env("DAT_OVERRIDE", &site.conf);
    shell.envs([("DAPL_CM_TOS", "300"), ("DAPL_WR_MAX", "1k"), ("DAPL_IB_MTU", "0x400")]);
    shell.envs([("DAPL_MAX_INLNE", "64"), ("DAPL_ACK_RETRY", "7"), ("DAPL_UCM_TIMER", "100")]);
    shell.envs([("DAPL_IB_PKEY", "blue"), ("DAPL_SCM_NETDEV", "absent0")]);
    let texts = [
        "(ulimit -l) is 64 KiB",
        "warning DAPL_CM_TOS=300 is not a number from 0 to 255",
        "warning DAPL_WR_MAX=1k is not a number",
        "ok      DAPL_IB_MTU=0x400",
        "a slip for DAPL_MAX_INLINE",
        "ok      DAPL_ACK_RETRY=7",
        "note    DAPL_UCM_TIMER=100 has no effect on daplrs, only on the stock ucm",
        "error   DAPL_IB_PKEY=blue is not a number from 0 to 65535: daplrs opens no scm or ucm",
        "error   DAPL_SCM_NETDEV=absent0 names no interface",
    ];
    Running::start(&mut shell).finish().expect(0, &texts);
}

#[test]
fn every_variable_in_the_providers_manual_is_known() {
    let manual = include_str!("../../../docs/configuration.md");
    let row = |line: &'static str| {
        let (name, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        let default = rest.split_once(" |")?.0;
        (name.starts_with("DAPL_") && default.parse::<u32>().is_ok()).then_some((name, default))
    };
    let defaults: Vec<_> = manual.lines().filter_map(row).collect();
    assert!(defaults.len() > 10);
    let findings =
        Running::start(Site::new().command("doctor").envs(defaults.clone())).finish().stdout;
    for (name, default) in defaults {
        assert!(findings.contains(&format!("ok      {name}={default}\n")), "{name}:\n{findings}");
    }
}

#[test]
fn list_shows_the_address_the_transport_and_the_limits() {
    let site = Site::with(format!("{}\n{}\n", entry("good"), spoiled(" default", " nondefault")));
    let texts =
        ["1 good  opens", "transport=", fabric().1, "queue ", "2 x     no    libdat2 ignores"];
    site.run("list").expect(0, &texts);
}
