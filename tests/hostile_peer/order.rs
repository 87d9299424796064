//! The connection events that an accept gives, and their order.

use std::{
    os::fd::AsRawFd,
    sync::atomic::{AtomicI32, Ordering::SeqCst},
    thread,
};

use support::*;

use crate::peer::*;

tests![
    an_accept_is_reported_before_the_peers_reaction_to_it,
    an_accept_after_the_peer_has_left_is_never_established,
];

/// From `<fcntl.h>`.
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

static EARLIER_SOCKET: AtomicI32 = AtomicI32::new(-1);

extern "C" fn end_earlier_connection(_: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::shutdown(EARLIER_SOCKET.load(SeqCst), libc::SHUT_WR) };
    thread::sleep(A_WHILE);
}

/// On loopback, input arrives during the sender's system call. So if this thread is the sender, the
/// handler runs as that call returns.
fn signal_this_thread_on_input(peer: &Peer, handler: extern "C" fn(i32)) {
    let socket = peer.socket.as_raw_fd();
    // SAFETY: the handler is safe in any context, and the array has the layout of `f_owner_ex`.
    unsafe {
        libc::signal(libc::SIGIO, handler as usize);
        assert_eq!(libc::fcntl(socket, F_SETOWN_EX, &[F_OWNER_TID, libc::gettid()]), 0);
        assert_eq!(libc::fcntl(socket, libc::F_SETFL, libc::O_ASYNC), 0);
    }
}

/// dtestcm's client disconnects once it has the last reply, and its server takes the first events for
/// the established ones. Here the accepting thread stalls just after it has written that reply.
fn an_accept_is_reported_before_the_peers_reaction_to_it() {
    let ia = Ia::open();
    let (listener, first) = (ia.listen(), ia.side());
    let mut second = ia.side();
    second.connection = first.connection;
    let share = |it: &mut DAT_EP_PARAM| it.connect_evd_handle = *first.connection;
    second.ep.modify(DAT_EP_FIELD_CONNECT_EVD_HANDLE, share).ok();
    let [earlier, later] = [(); 2].map(|()| Peer::dial(&listener));
    let request = mpa_frame(REQUEST, 0, 1, &[]);
    earlier.raw(&request);
    listener.evd.request().accept(first.ep, &[]).ok();
    first.sees(DAT_CONNECTION_EVENT_ESTABLISHED);

    EARLIER_SOCKET.store(earlier.socket.as_raw_fd(), SeqCst);
    signal_this_thread_on_input(&later, end_earlier_connection);
    later.raw(&request);
    listener.evd.request().accept(second.ep, &[]).ok();
    second.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    first.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
}

fn an_accept_after_the_peer_has_left_is_never_established() {
    let ia = Ia::open();
    let (listener, side) = (ia.listen(), ia.side());
    let peer = Peer::dial(&listener);
    peer.raw(&mpa_frame(REQUEST, 0, 1, &[]));
    let request = listener.evd.request();
    drop(peer);
    thread::sleep(A_WHILE);
    request.accept(side.ep, &[]).ok();
    side.sees(DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
    thread::sleep(A_WHILE);
    side.connection.is_drained();
}
