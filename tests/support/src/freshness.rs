//! Keeps a suite from testing an old build of the provider. The suites load it at run time, so
//! `cargo test` does not build it for them.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process,
};

/// Ends the process with a message unless `library` is newer than all its sources. A library that
/// `DAPL_TEST_LIBRARY` names is not checked.
pub fn require_fresh_library(library: &Path) {
    if env::var_os("DAPL_TEST_LIBRARY").is_none()
        && let Err(reason) = check(library)
    {
        // libtest would capture `eprintln!`, and lose the text at the exit.
        let advice = "Run `make`, or name a library in DAPL_TEST_LIBRARY";
        writeln!(io::stderr(), "Refusing to test {}: {reason}. {advice}.", library.display()).ok();
        process::exit(1);
    }
}

/// The error says why `library` is not known to be built from today's sources.
fn check(library: &Path) -> Result<(), String> {
    let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
    let modified = |path: &Path| {
        fs::metadata(path).and_then(|it| it.modified()).map_err(|error| unreadable(path, error))
    };
    let built = modified(library)?;
    let dep_info = library.with_extension("d");
    let rule = fs::read_to_string(&dep_info).map_err(|error| unreadable(&dep_info, error))?;
    let sources = sources(&rule);
    if sources.is_empty() {
        return Err(format!("{} lists no sources", dep_info.display()));
    }
    // `cargo test` may run a build script again, which rewrites the files that it generates. The
    // script's own inputs are listed too, so those files need no check.
    let generated = library.with_file_name("build");
    for source in sources.iter().filter(|source| !source.starts_with(&generated)) {
        if modified(source)? > built {
            return Err(format!("it is older than {}", source.display()));
        }
    }
    Ok(())
}

/// The prerequisites in cargo's dep-info file, which is one Makefile rule. In a path, a backslash
/// stands before each space.
fn sources(rule: &str) -> Vec<PathBuf> {
    let rule = rule.trim_end().replace("\\ ", "\0");
    rule.split(' ').skip(1).map(|path| path.replace('\0', " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use std::{
        fs::File,
        time::{Duration, UNIX_EPOCH},
    };

    use super::*;

    #[test]
    fn a_library_must_be_newer_than_each_source() {
        let folder = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
        let [library, first, last] = ["libx.so", "a.rs", "b.rs"].map(|it| folder.path().join(it));
        let write_at = |path: &Path, second| {
            let time = UNIX_EPOCH + Duration::from_secs(second);
            File::create(path).unwrap().set_modified(time).unwrap();
        };
        let refusal = || check(&library).unwrap_err();
        assert!(refusal().contains("libx.so: No such file"));
        write_at(&library, 20);
        assert!(refusal().contains("libx.d: No such file"));
        write_at(&library.with_extension("d"), 20);
        assert!(refusal().ends_with("lists no sources"));

        let [x, a, b] =
            [&library, &first, &last].map(|it| it.to_str().unwrap().replace(' ', "\\ "));
        fs::write(library.with_extension("d"), format!("{x}: {a} {b}\n")).unwrap();
        write_at(&first, 10);
        assert!(refusal().contains("b.rs: No such file"));
        write_at(&last, 30);
        assert_eq!(refusal(), format!("it is older than {}", last.display()));
        write_at(&library, 40);
        assert_eq!(check(&library), Ok(()));

        fs::create_dir(folder.path().join("build")).unwrap();
        write_at(&folder.path().join("build/a.rs"), 50);
        let rule = format!("{x}: {a} {}\n", a.replace("a.rs", "build/a.rs"));
        fs::write(library.with_extension("d"), rule).unwrap();
        assert_eq!(check(&library), Ok(()));
    }
}
