//! A scratch folder with a dat.conf, and processes that cannot hang a test.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_dtest-rs");
const LIMIT: Duration = Duration::from_secs(90);

/// The entry's parameters and its address.
pub fn fabric() -> (&'static str, &'static str) {
    match env::var("DAPL_TEST_FABRIC").as_deref() {
        Err(_) | Ok("tcp") => ("127.0.0.1 0 transport=tcp", "127.0.0.1"),
        Ok("roce") => ("roce0 0", "192.0.2.1"),
        Ok("iwarp") => ("iwarp0 0 flow=credits", "198.51.100.1"),
        Ok(other) => panic!("DAPL_TEST_FABRIC is tcp, roce or iwarp, not {other}"),
    }
}

pub fn library() -> String {
    env::var("DAPL_TEST_LIBRARY").unwrap_or_else(|_| {
        let built = Path::new(PROGRAM).with_file_name("libdaplrs.so");
        ::support::require_fresh_library(&built);
        built.display().to_string()
    })
}

/// A line that opens, without its newline.
pub fn entry(name: &str) -> String {
    format!(r#"{name} u2.0 nonthreadsafe default {} daplrs.2.0 "{}" """#, library(), fabric().0)
}

pub struct Site {
    pub folder: TempDir,
    pub conf: PathBuf,
}

impl Site {
    /// With one entry, "good".
    pub fn new() -> Self {
        Self::with(entry("good") + "\n")
    }

    pub fn with(conf: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("dat.conf");
        fs::write(&path, conf).unwrap();
        Self { folder, conf: path }
    }

    /// The arguments are split at blanks.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(arguments.split_whitespace()).env("DAT_OVERRIDE", &self.conf);
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Running::start(&mut self.command(arguments)).finish()
    }

    /// Compiles one of the C files beside the tests.
    pub fn compile(&self, name: &str, flags: &[&str]) -> PathBuf {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cli/{name}.c"));
        let built = self.folder.path().join(name);
        let mut cc = Command::new("cc");
        cc.args(["-Wall", "-Werror", "-o"]).arg(&built).arg(source).args(flags);
        Running::start(&mut cc).finish().expect(0, &[]);
        built
    }
}

/// A process whose output goes to files. It is killed if the test ends first.
pub struct Running {
    child: Child,
    start: Instant,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let into = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        command.stdin(Stdio::null()).stdout(into(&stdout)).stderr(into(&stderr));
        Self { child: command.spawn().unwrap(), start: Instant::now(), stdout, stderr }
    }

    /// Waits for a whole line that holds `text`, and gives the rest of it.
    pub fn await_line(&mut self, text: &str) -> String {
        loop {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let output = read(&self.stdout) + &read(&self.stderr);
            if let Some((rest, _)) = output.split_once(text).and_then(|(_, r)| r.split_once('\n')) {
                return rest.to_owned();
            }
            assert!(!has_ended && self.start.elapsed() < LIMIT, "no {text:?} in:\n{output}");
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// The arguments that lead a client to this server, which was given `--port 0`.
    pub fn target(&mut self) -> String {
        let address = fabric().1;
        let port = self.await_line(&format!("Listening on {address} port "));
        format!("-h {address} --port {port}")
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    pub fn finish(mut self) -> Finished {
        let waiting = Instant::now();
        loop {
            let status = self.child.try_wait().unwrap();
            if status.is_some() || waiting.elapsed() > LIMIT {
                let (stdout, stderr) = (read(&self.stdout), read(&self.stderr));
                let status = status.unwrap_or_else(|| panic!("it hangs:\n{stdout}{stderr}")).code();
                return Finished { status, stdout, stderr, time: waiting.elapsed() };
            }
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

pub struct Finished {
    /// Nothing if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// How long it was waited for.
    pub time: Duration,
}

impl Finished {
    /// Asserts the exit status, and that each text is somewhere in the output.
    #[track_caller]
    pub fn expect(self, status: i32, texts: &[&str]) -> Self {
        let output = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, Some(status), "{output}");
        for text in texts {
            assert!(output.contains(text), "no {text:?} in:\n{output}");
        }
        self
    }

    #[track_caller]
    pub fn without(self, texts: &[&str]) -> Self {
        for text in texts {
            assert!(!self.stdout.contains(text), "{text:?} in:\n{}", self.stdout);
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|e| panic!("{e}:\n{}", self.stdout))
    }
}
