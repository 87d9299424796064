//! Commands for a POSIX shell. Running them twice has the effect of running them once.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use crate::failure::{Failure, Result};

#[derive(Default)]
pub struct Script(Vec<u8>);

impl Script {
    /// Each command ends in a semicolon, so that the text survives an `eval` without quotes.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let value = shlex::bytes::try_quote(value.as_ref().as_bytes())
            .expect("no path, variable or name of an entry that opens has a zero byte");
        self.0.extend([b"export ", name.as_bytes(), b"=", &value, b";\n"].concat());
    }

    /// Prints nothing for a variable that is not set.
    pub fn unset(&mut self, name: &str) {
        if env::var_os(name).is_some() {
            self.0.extend(format!("unset {name};\n").bytes());
        }
    }

    /// Puts `folder` first in `LD_LIBRARY_PATH`.
    pub fn add_library_folder(&mut self, folder: &Path) -> Result<()> {
        const NAME: &str = "LD_LIBRARY_PATH";
        if has_any(folder, b":;") {
            return Err(Failure::new(format!(
                "the dynamic linker cannot use {}",
                folder.display()
            ))
            .because("it splits a path at each colon and semicolon; move the installation"));
        }
        let mut folders = items(NAME, b":");
        folders.retain(|other| other != folder);
        folders.insert(0, folder.into());
        self.set(NAME, folders.join(":".as_ref()));
        Ok(())
    }

    /// Puts `library` last in `LD_PRELOAD`, in place of any other of its name. A sanitizer's
    /// library must stay first.
    pub fn add_preload(&mut self, library: &Path) -> Result<()> {
        const NAME: &str = "LD_PRELOAD";
        let mut libraries = items(NAME, b": ");
        libraries.retain(|it| !it.is_empty() && Path::new(it).file_name() != library.file_name());
        // LD_PRELOAD is split at blanks too, and has no quoting. LD_LIBRARY_PATH is not.
        match library.parent().zip(library.file_name()).filter(|_| has_any(library, b": ")) {
            Some((folder, file)) => {
                self.add_library_folder(folder)?;
                libraries.push(file.into());
            }
            None => libraries.push(library.into()),
        }
        self.set(NAME, libraries.join(":".as_ref()));
        Ok(())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

fn has_any(path: &Path, bytes: &[u8]) -> bool {
    path.as_os_str().as_bytes().iter().any(|byte| bytes.contains(byte))
}

/// The items of a variable that holds a list.
fn items(name: &str, separators: &[u8]) -> Vec<OsString> {
    let Some(list) = env::var_os(name).filter(|list| !list.is_empty()) else { return Vec::new() };
    let items = list.as_bytes().split(|byte| separators.contains(byte));
    items.map(|item| OsStr::from_bytes(item).into()).collect()
}
