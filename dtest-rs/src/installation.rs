//! The libraries that were built or installed with this program.

use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
};

use dat_conf::OUR_LIBRARY;

use crate::sys;

/// The provider, as dat.conf should name it. In a build tree or under a private prefix, where the
/// dynamic linker would not find it, that is a full path.
pub fn provider() -> String {
    let is_private = !matches!(prefix().to_str(), Some("/" | "/usr"));
    let installed = library_folders().filter(|_| is_private).map(|it| it.join(OUR_LIBRARY));
    let mut places = [folder().join("libdaplrs.so")].into_iter().chain(installed);
    places.find(|path| path.is_file()).map_or(OUR_LIBRARY.into(), |path| path.display().to_string())
}

/// Our registry of this name.
pub fn registry(soname: &str) -> Option<PathBuf> {
    let installed = library_folders().map(|folder| folder.join("daplrs"));
    let folders = [folder().join("registry")].into_iter().chain(installed);
    folders.map(|folder| folder.join(soname)).find(|path| path.is_file())
}

fn folder() -> PathBuf {
    sys::program_path().unwrap_or_default().parent().unwrap_or(Path::new("/")).into()
}

fn prefix() -> PathBuf {
    folder().parent().unwrap_or(Path::new("/")).into()
}

fn library_folders() -> impl Iterator<Item = PathBuf> {
    let names = ["lib".into(), "lib64".into(), format!("lib/{ARCH}-linux-gnu")];
    names.into_iter().map(|name: String| prefix().join(name))
}
