//! `conf`, and its edits of dat.conf.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
};

use crate::support::{Running, Site, entry, library};

const STOCK: &str = include_str!("../samples/stock.conf");
const MIGRATED: &str = include_str!("../samples/migrated.conf");
const ADD: &str = "conf --add --tcp 127.0.0.1";

fn text(site: &Site) -> String {
    fs::read_to_string(&site.conf).unwrap()
}

#[test]
fn the_printed_lines_work() {
    let lines = Site::with("").run(&format!("conf --library {}", library())).expect(0, &[]).stdout;
    assert!(lines.contains("\"127.0.0.1 0 transport=tcp\""), "{lines}");
    Site::with(lines).run("--loopback -B 1").expect(0, &["Using daplrs-"]);
}

#[test]
fn add_is_repeatable_and_remove_restores_every_byte() {
    let latin1 = [b"# Z\xfcrich\r\n", STOCK.as_bytes()].concat();
    for original in [STOCK.as_bytes(), STOCK.trim_end().as_bytes(), &latin1, b""] {
        let site = Site::with(original);
        site.run(ADD).expect(0, &["Added to", "daplrs-tcp u2.0"]);
        let added = fs::read(&site.conf).unwrap();
        assert!(added.starts_with(b"daplrs-") && added.ends_with(original));

        site.run(ADD).expect(0, &["needs no change"]);
        assert_eq!(fs::read(&site.conf).unwrap(), added);
        assert_eq!(fs::read(site.folder.path().join("dat.conf.dtest-rs.bak")).unwrap(), original);

        site.run("conf --remove").expect(0, &["Removed"]);
        assert_eq!(fs::read(&site.conf).unwrap(), original);
        site.run("conf --remove").expect(0, &["needs no change"]);
        assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 2, "no temporary file is left");
    }
}

#[test]
fn a_second_add_replaces_the_first() {
    let site = Site::with(STOCK);
    site.run(ADD).expect(0, &[]);
    site.run("conf --add --tcp lo").expect(0, &[]);
    assert_eq!(text(&site).matches("transport=tcp").count(), 1);
    assert!(text(&site).contains("\"lo 0 transport=tcp\""));
}

#[test]
fn lines_written_by_hand_are_not_ours_to_change() {
    let own = entry("daplrs-tcp") + "\n";
    let site = Site::with(&own);
    site.run(ADD).expect(0, &["Kept your own entry daplrs-tcp"]);
    assert_eq!(text(&site).matches("daplrs-tcp ").count(), 1);
    site.run("conf --remove").expect(0, &["still use daplrs: line 1"]);
    assert_eq!(text(&site), own);
}

#[test]
fn the_file_is_replaced_whole_and_keeps_its_mode_owner_and_link() {
    let site = Site::with(STOCK);
    let real = site.folder.path().join("real.conf");
    fs::rename(&site.conf, &real).unwrap();
    symlink("real.conf", &site.conf).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    if fs::metadata(&real).unwrap().uid() == 0 {
        chown(&real, Some(12), Some(34)).unwrap();
    }
    let (before, reader) = (fs::metadata(&real).unwrap(), fs::File::open(&real).unwrap());

    site.run(ADD).expect(0, &[]);
    assert!(site.conf.is_symlink() && text(&site).contains("daplrs-tcp"));
    assert_eq!(
        std::io::read_to_string(reader).unwrap(),
        STOCK,
        "a reader sees the old file, whole"
    );
    for path in [real, site.folder.path().join("real.conf.dtest-rs.bak")] {
        let after = fs::metadata(path).unwrap();
        assert_eq!(
            [after.mode(), after.uid(), after.gid()],
            [before.mode(), before.uid(), before.gid()]
        );
    }
}

#[test]
fn add_makes_a_file_that_is_absent() {
    let site = Site::with("");
    fs::remove_file(&site.conf).unwrap();
    site.run("conf --remove").expect(0, &["needs no change"]);
    assert!(!site.conf.exists());
    site.run(ADD).expect(0, &[]);
    assert_eq!(fs::metadata(&site.conf).unwrap().mode() & 0o777, 0o644);
    site.run("conf --add --file /nowhere/dat.conf").expect(1, &["/nowhere"]);
}

#[test]
fn what_is_not_a_text_file_is_left_alone() {
    let utf16: Vec<_> = STOCK.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let site = Site::with(&utf16);
    for action in [ADD, "conf --remove", "conf --migrate"] {
        assert_eq!(site.run(action).expect(1, &["not plain text"]).stdout, "");
    }
    assert_eq!(fs::read(&site.conf).unwrap(), utf16);
    let folder = format!("conf --add --file {}", site.folder.path().display());
    site.run(&folder).expect(1, &["not a regular file"]);
}

#[test]
fn adds_at_the_same_time_leave_one_set_of_lines() {
    let site = Site::with(STOCK);
    let all: Vec<_> = (0..6).map(|_| Running::start(&mut site.command(ADD))).collect();
    let outputs = all.into_iter().map(|add| add.finish().expect(0, &[]).stdout);
    assert_eq!(outputs.filter(|output| output.contains("Added to")).count(), 1);
    assert_eq!(
        fs::read_to_string(site.folder.path().join("dat.conf.dtest-rs.bak")).unwrap(),
        STOCK
    );
}

#[test]
fn migrate_keeps_each_manager_and_says_what_cannot_move() {
    let site = Site::with(STOCK);
    let notes = [
        "moved 4 entries",
        "line 10: cannot move, and left alone: of the stock DAT 1.2 providers",
        "line 9: cannot move, and left alone: daplrs does not have the mcm",
    ];
    assert_eq!(
        site.run("conf --migrate --library libdaplrs.so.2").expect(0, &notes).stdout,
        MIGRATED
    );
    assert_eq!(text(&site), STOCK);
    assert_eq!(Site::with(MIGRATED).run("conf --migrate").expect(0, &["moved 0"]).stdout, MIGRATED);
}

#[test]
fn migrate_refuses_a_file_whose_stock_entries_libdat2_cannot_read() {
    let finished = Site::with(STOCK.replace('\n', "\r\n")).run("conf --migrate");
    assert_eq!(finished.expect(1, &["line 4", "CRLF", "dtest-rs doctor"]).stdout, "");
}
