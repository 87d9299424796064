//! The few calls into the C library that `std` lacks.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    fs::File,
    io,
    os::{
        fd::{AsRawFd, RawFd},
        unix::process::CommandExt,
    },
    process::{Child, Command},
    ptr::{self, NonNull},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::failure::{Context, Failure, Kind, Result};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes the first SIGINT, SIGTERM or SIGHUP end the current wait. A second one kills.
pub fn catch_interrupts() {
    extern "C" fn note(_: c_int) {
        INTERRUPTED.store(true, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler only stores to an atomic.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
                continue; // under nohup
            }
            action.sa_sigaction = note as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESETHAND;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.load(Relaxed) {
        return Err(Failure::of(Kind::Interrupted, "interrupted"));
    }
    Ok(())
}

/// Sleeps, unless interrupted.
pub fn pause(time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        check_interrupt()?;
        thread::sleep(left.min(Duration::from_millis(50)));
    }
    check_interrupt()
}

pub fn point_stdout_at_stderr() {
    // SAFETY: both descriptors belong to the process, and descriptor 1 stays open.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
}

/// Makes what C code prints appear at once, and survive a crash.
pub fn unbuffer_c_stdout() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is the C library's own stream, and an unbuffered one needs no buffer.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
}

/// Ends the process without running destructors, which could need a lock that is stuck.
pub fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(status) }
}

/// Sleeps until `fd` is readable, a signal comes or the time is up.
pub fn poll_readable(fd: RawFd, time: Duration) -> Result<()> {
    let mut watched = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let milliseconds = time.as_millis().try_into().unwrap_or(c_int::MAX);
    // SAFETY: one valid `pollfd` is passed.
    if unsafe { libc::poll(&mut watched, 1, milliseconds) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error).context("poll");
        }
    }
    if watched.revents & libc::POLLNVAL != 0 {
        return Err(Failure::new(format!("cannot poll: descriptor {fd} is not open")));
    }
    Ok(())
}

/// The processor time of all threads so far.
pub fn cpu_time() -> Duration {
    // SAFETY: all zeros is a valid `rusage`, and the call fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
    time(usage.ru_utime) + time(usage.ru_stime)
}

/// The limit on locked memory in bytes, if there is one.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the pointer is to a valid `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// Takes the advisory lock on `file`, if it is free, until the file is closed.
pub fn try_lock(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open for as long as `file` is borrowed.
    match unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A command that runs this program again, and that does not outlive this process.
pub fn this_program() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().context("find this program")?);
    // SAFETY: `prctl` is async-signal-safe, as code between fork and exec must be.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    Ok(command)
}

/// Whether `child` ended within the time.
pub fn ends_within(child: &mut Child, time: Duration) -> bool {
    let end = Instant::now() + time;
    while matches!(child.try_wait(), Ok(None)) {
        if Instant::now() >= end {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

/// Asks `child` to clean up and end.
pub fn terminate(child: &mut Child) {
    if matches!(child.try_wait(), Ok(None)) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    }
}

/// A shared library that stays loaded, with its symbols in the global scope.
pub struct SharedLibrary(NonNull<c_void>);

impl SharedLibrary {
    /// The error is the dynamic linker's own text.
    pub fn load(name: &str) -> std::result::Result<Self, String> {
        let name = CString::new(name).map_err(|_| "the name holds a zero byte")?;
        // SAFETY: the name is a C string. The library is libdat2 or one that dat.conf names, which
        // libdat2 would load and run as well. After a failure `dlerror` gives a C string.
        unsafe {
            NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL))
                .map(Self)
                .ok_or_else(|| CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned())
        }
    }

    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle came from `dlopen` and is never closed.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}
