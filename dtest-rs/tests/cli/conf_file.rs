//! What `conf --add` keeps of a file besides its text, and where it cannot be renamed over.

use std::fs;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use crate::support::Site;

const OLD: &str = "# The site's own\n";
const ADD: &str = "conf --add --file etc/dat.conf";
const MOUNT: &str = "mkdir -p etc; : >etc/dat.conf; mount --bind dat.conf etc/dat.conf";

fn text(site: &Site, file: &str) -> String {
    fs::read_to_string(site.folder.path().join(file)).unwrap()
}

fn files_in(site: &Site, folder: &str) -> usize {
    site.folder.path().join(folder).read_dir().unwrap().count()
}

/// An ACL as the kernel stores it, which lets the owner write and user 12 and the group read.
fn acl() -> Vec<u8> {
    let rules = [(1u16, 6u16, !0u32), (2, 4, 12), (4, 4, !0), (0x10, 4, !0), (0x20, 0, !0)];
    let rule = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    [2u32.to_le_bytes().to_vec(), rules.map(rule).concat()].concat()
}

#[test]
fn extended_attributes_an_acl_and_inode_flags_are_kept() {
    let site = Site::with(OLD);
    let attributes = [("user.origin", b"image".to_vec()), ("system.posix_acl_access", acl())];
    attributes.iter().for_each(|(name, value)| xattr::set(&site.conf, name, value).unwrap());
    let file = || fs::File::open(&site.conf).unwrap();
    ioctl_setflags(file(), ioctl_getflags(file()).unwrap() | IFlags::NODUMP).unwrap();

    site.run("conf --add").expect(0, &["Added to"]);
    for (name, value) in attributes {
        assert_eq!(xattr::get(&site.conf, name).unwrap(), Some(value));
    }
    assert!(ioctl_getflags(file()).unwrap().contains(IFlags::NODUMP));
}

#[test]
fn the_file_does_not_gain_the_default_acl_of_its_folder() {
    let site = Site::with(OLD);
    xattr::set(site.folder.path(), "system.posix_acl_default", &acl()).unwrap();
    site.run("conf --add").expect(0, &["Added to"]);
    assert_eq!(xattr::get(&site.conf, "system.posix_acl_access").unwrap(), None);
}

#[test]
fn a_hard_link_stays_one() {
    let site = Site::with(OLD);
    fs::hard_link(&site.conf, site.folder.path().join("other")).unwrap();
    site.run("conf --add").expect(0, &[]);
    assert!(text(&site, "other").contains("daplrs-tcp"));
    site.run("conf --remove").expect(0, &[]);
    assert_eq!([text(&site, "other"), text(&site, "dat.conf")], [OLD; 2]);
}

#[test]
fn a_bind_mounted_file_is_edited_in_place() {
    let site = Site::with(OLD);
    site.run_after(MOUNT, ADD).expect(0, &["Added to"]);
    assert!(text(&site, "dat.conf").starts_with("daplrs-tcp"));
    assert_eq!(text(&site, "etc/dat.conf.dtest-rs.bak"), OLD);
    site.run_after(MOUNT, "conf --remove --file etc/dat.conf").expect(0, &["Removed"]);
    assert_eq!((text(&site, "dat.conf").as_str(), files_in(&site, "etc")), (OLD, 2));
}

#[test]
fn in_a_read_only_folder_the_backup_goes_among_the_temporary_files() {
    let site = Site::with(OLD);
    let setup = "mkdir etc tmp; : >etc/dat.conf; mount --bind -r etc etc
        mount --bind dat.conf etc/dat.conf; export TMPDIR=$PWD/tmp";
    let said = site.run_after(setup, ADD).expect(0, &["Added to"]).stdout;
    let backup = said.lines().find_map(|line| line.strip_prefix("Saved the old file as "));
    assert_eq!(text(&site, backup.unwrap()), OLD);
    assert!(text(&site, "dat.conf").starts_with("daplrs-tcp"));
}

#[test]
fn a_read_only_mount_is_named_and_leaves_no_backup() {
    let site = Site::with(OLD);
    let finished = site.run_after(&MOUNT.replace("--bind", "--bind -r"), ADD);
    finished.expect(1, &["mounted read-only", "DAT_OVERRIDE"]).without(&["Saved"]);
    assert_eq!((text(&site, "dat.conf").as_str(), files_in(&site, "etc")), (OLD, 1));
}

#[test]
fn a_write_in_place_that_runs_out_of_space_is_undone() {
    let old = format!("#{}\n", "x".repeat(4090));
    let site = Site::with(&old);
    let script = "mkdir etc full; : >etc/dat.conf; mount -t tmpfs -o size=4k none full
        cp dat.conf full; mount --bind full/dat.conf etc/dat.conf
        \"$0\" conf --add --file etc/dat.conf || cp etc/dat.conf afterwards";
    site.run_after(script, "--version").expect(0, &["cannot write"]);
    assert_eq!((text(&site, "afterwards"), files_in(&site, "etc")), (old, 1));
}
