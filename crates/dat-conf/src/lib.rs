//! The grammar of dat.conf, and the keys and environment variables of daplrs.
//!
//! This crate only parses and prints text: its caller reads the file and the environment. It does
//! not link libdat2, which crashes on some files.
//!
//! ```
//! use dat_conf::{ConfFile, Parameters, TransportKind};
//!
//! let text = br#"net u2.0 nonthreadsafe default libdaplrs.so.2 daplrs.2.0 "eth0 transport=tcp" """#;
//! let file = ConfFile::parse("/etc/dat.conf".into(), text);
//! let (line, entry) = file.entries().next().unwrap();
//! assert_eq!((line, entry.name.as_str()), (1, "net"));
//! let parameters: Parameters = entry.parameters.parse().unwrap();
//! assert_eq!(parameters.transport, TransportKind::Tcp);
//! ```
#![forbid(unsafe_code)]

mod entry;
mod file;
mod parameters;
pub mod variables;

pub use entry::{
    Api, Entry, MAX_NAME, OUR_LIBRARY, OUR_VERSION, Provider, is_version, quote_if_needed,
};
pub use file::{ConfFile, Field, Line};
pub use parameters::{KEYS, Key, Parameters, TransportKind};
