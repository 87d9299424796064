//! Finds and reads dat.conf.

use std::{
    env,
    ffi::{CString, OsString},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use dat_conf::{ConfFile, Dialect, Fallback, OUR_LIBRARY};
use rdma_node::Node;

use crate::{
    API,
    key::Key,
    library,
    log::{self, ERROR, INFO},
};

/// dtest-rs recognises this registry, and the file that it reads, by the message that has this.
const IDENTITY: &str = concat!("daplrs ", env!("CARGO_PKG_VERSION"));

pub struct Config {
    /// Those that programs may list and open, in the file's order.
    pub entries: Vec<Entry>,
    /// The daplrs provider that was built or installed with this registry.
    pub our_provider: Option<CString>,
}

pub struct Entry {
    pub key: Key,
    pub library: CString,
    pub parameters: CString,
    pub fallback: Fallback,
    /// What daplrs is given if it stands in for `library`.
    pub fallback_parameters: CString,
}

/// The value of an environment variable. A set-uid or set-gid program has none, since its user must
/// not choose the libraries that it loads.
pub fn variable(name: &str) -> Option<OsString> {
    // SAFETY: it has no preconditions.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    env::var_os(name).filter(|_| !is_privileged)
}

impl Config {
    pub const EMPTY: Self = Self { entries: Vec::new(), our_provider: None };

    pub fn read() -> Self {
        let is_absent =
            |path: &Path| path.metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        let usual = || dat_conf::paths(API).map(PathBuf::from).find(|path| !is_absent(path));
        let entries = match variable("DAT_OVERRIDE").map(PathBuf::from).or_else(usual) {
            Some(path) => read_file(&path),
            None => {
                log::write(
                    INFO,
                    format_args!("{IDENTITY}, with no dat.conf: offering this node's ports"),
                );
                Node::discover()
                    .entries(OUR_LIBRARY)
                    .into_iter()
                    .map(|it| it.for_api(API))
                    .collect()
            }
        };
        let entries =
            entries.iter().filter(|entry| entry.is_listed()).filter_map(Entry::new).collect();
        Self { entries, our_provider: library::our_provider() }
    }
}

fn read_file(path: &Path) -> Vec<dat_conf::Entry> {
    let shown = path.display();
    log::write(INFO, format_args!("{IDENTITY}, using config file {shown}"));
    let file = match ConfFile::read(path, Dialect::Ours) {
        Ok(file) => file,
        Err(cause) => {
            log::write(ERROR, format_args!("cannot read \"{shown}\": {cause}"));
            return Vec::new();
        }
    };
    for line in &file.lines {
        if let Some(Err(cause)) = &line.entry {
            log::write(ERROR, format_args!("skipped line {} of {shown}: {cause}", line.number));
        }
    }
    file.entries().map(|(_, entry)| entry.clone()).collect()
}

impl Entry {
    /// The parser has refused a line with a NUL or with too long a name, so this does not fail.
    fn new(entry: &dat_conf::Entry) -> Option<Self> {
        let version = (entry.api.major, entry.api.minor);
        Some(Self {
            key: Key::new(entry.name.as_bytes(), version, entry.thread_safe)?,
            library: CString::new(&*entry.library).ok()?,
            parameters: CString::new(&*entry.parameters).ok()?,
            fallback: entry.fallback(),
            fallback_parameters: CString::new(entry.parameters_for_daplrs()).ok()?,
        })
    }
}
