//! A server of flows in another process, which a test may stop or kill.

use std::{
    fs,
    io::{self, PipeReader, PipeWriter, Read, Write},
    net::SocketAddr,
    os::unix::process::ExitStatusExt,
    process,
};

use support::*;

use crate::flow::Flow;

/// Makes one server after another. A process that has an IA open cannot, so this comes first.
pub struct Nursery(PipeReader);

pub struct Peer {
    pid: i32,
    pub place: SocketAddr,
}

impl Nursery {
    pub fn new() -> Self {
        let (births, mut announce) = io::pipe().unwrap();
        runner::fork(move || {
            loop {
                let (_, status) = runner::wait_for(runner::fork(|| serve(&mut announce)));
                assert_eq!(status.signal(), Some(libc::SIGKILL), "the server failed");
            }
        });
        Self(births)
    }

    /// The first server, or the one that follows a killed one.
    #[track_caller]
    pub fn peer(&mut self) -> Peer {
        let mut pid = [0; 4];
        self.0.read_exact(&mut pid).expect("the server's checks pass");
        Peer { pid: i32::from_le_bytes(pid), place: read_place(&mut self.0) }
    }

    /// Asserts that none of this server's checks has failed.
    #[track_caller]
    pub fn dismiss(mut self, peer: Peer) {
        peer.kill();
        self.peer();
    }
}

/// ucm gives up on a silent peer after half a minute, and on a connect after seven. This makes both
/// a matter of seconds.
pub fn shorten_retries() {
    if manager() == Manager::Ucm {
        set_variable("DAPL_ACK_TIMER", "15");
        // Soft-RoCE takes the default, 7, to mean for ever.
        set_variable("DAPL_ACK_RETRY", "6");
        set_variable("DAPL_UCM_RETRY", "3");
    }
}

fn serve(announce: &mut PipeWriter) {
    let ia = Ia::open();
    let listener = ia.listen();
    announce.write_all(&process::id().to_le_bytes()).unwrap();
    write_place(announce, listener.place());
    loop {
        let (Ok(event), _) = listener.evd.wait(TIMEOUT, 1) else { continue };
        let mut flow = Flow::answer(&ia, Cr(event.arrival().cr_handle));
        while flow.end.is_none() {
            flow.step(TIMEOUT);
        }
        flow.free();
    }
}

impl Peer {
    pub fn kill(self) {
        self.signal(libc::SIGKILL);
    }

    /// Returns when all its threads have stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        eventually(|| {
            fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap().all(|task| {
                let stat = fs::read_to_string(task.unwrap().path().join("stat"));
                stat.is_ok_and(|stat| stat.contains(") T "))
            })
        });
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the process is our nursery's child.
        assert_eq!(unsafe { libc::kill(self.pid, signal) }, 0);
    }
}
