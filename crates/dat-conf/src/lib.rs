//! The grammar of dat.conf, and the keys and environment variables of daplrs.
//!
//! The provider, the registry and dtest-rs share it. It reads a file as our libdat2 does or as the
//! stock one does: see [`Dialect`].
//!
//! ```
//! use dat_conf::{ConfFile, Dialect, Parameters, TransportKind};
//!
//! let text = br#"net u2.0 nonthreadsafe default libdaplrs.so.2 daplrs.2.0 "eth0 transport=tcp" """#;
//! let file = ConfFile::parse("/etc/dat.conf".into(), text, Dialect::Ours);
//! let (line, entry) = file.entries().next().unwrap();
//! assert_eq!((line, entry.name.as_str()), (1, "net"));
//! let parameters: Parameters = entry.parameters.parse().unwrap();
//! assert_eq!(parameters.transport, TransportKind::Tcp);
//! ```
#![forbid(unsafe_code)]

mod dialect;
mod entry;
mod file;
mod parameters;
mod places;
pub mod variables;

pub use dialect::{BYTE_ORDER_MARK, Dialect, TYPOGRAPHIC_QUOTES, is_invisible};
pub use entry::{
    Api, Entry, Fallback, MAX_NAME, OUR_LIBRARY, Provider, is_version, quote_if_needed,
};
pub use file::{ConfFile, Field, Line, MAX_FILE_SIZE};
pub use parameters::{KEYS, Key, Manager, Parameters, TransportKind};
pub use places::{PATHS, paths, provider_of_registry};
