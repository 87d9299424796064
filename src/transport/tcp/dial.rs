//! The initiator's way from an idle socket to an MPA reply.
#![forbid(unsafe_code)]

use std::{net::SocketAddr, time::Instant};

use rustix::{event::epoll::EventFlags, io::Errno};

use super::{
    inbox::{Inbox, Mishap},
    limits::{HANDSHAKE_PRIORITY, LIMITS, REDIAL_EVERY, REDIAL_FOR},
    socket::Socket,
    wire::handshake::{Greeting, Role},
};
use crate::transport::ChannelEvent;

pub struct Dial {
    pub peer: SocketAddr,
    request: Greeting,
    /// The end of the time in which a refusal is not final.
    patience: Instant,
    /// When the current attempt began.
    dialed: Instant,
    /// Its request followed so late that a listener may have dropped the connection as silent.
    was_late: bool,
    stage: Stage,
}

enum Stage {
    Resting(Instant),
    /// With what is not yet written of the request.
    Connecting(Vec<u8>),
    Asked(Inbox),
}

pub enum Next {
    /// Call again when the socket is ready for this.
    Await(EventFlags),
    /// Call again at this time.
    Rest(Instant),
    Accepted(Greeting),
    Failed(ChannelEvent),
}

impl Dial {
    pub fn new(peer: SocketAddr, request: Greeting, now: Instant) -> Self {
        Self {
            peer,
            request,
            patience: now + REDIAL_FOR,
            dialed: now,
            was_late: false,
            stage: Stage::Resting(now),
        }
    }

    pub fn advance(&mut self, socket: &Socket, now: Instant) -> Next {
        self.try_advance(socket, now).unwrap_or_else(|mishap| {
            let peer = self.peer;
            match mishap {
                // This process may have been stopped since the refusal, so its age does not count.
                Mishap::Failed(Errno::CONNREFUSED) if self.dialed < self.patience => {
                    self.rest(socket, now)
                }
                Mishap::Deserted if self.was_late => self.rest(socket, now),
                // A responder that knows only revision 1 hangs up on revision 2.
                Mishap::Deserted if self.request.revision == 2 => {
                    (self.request.revision, self.request.enhanced) = (1, None);
                    self.rest(socket, now)
                }
                Mishap::Failed(Errno::CONNREFUSED) | Mishap::Deserted => {
                    Next::Failed(ChannelEvent::Rejected(Vec::new()))
                }
                Mishap::Failed(error) => {
                    let why = format!("cannot connect to {peer}: {error}");
                    Next::Failed(ChannelEvent::Unreachable(why))
                }
                Mishap::Malformed(why) => {
                    Next::Failed(ChannelEvent::Broken(format!("{peer} answered, but {why}")))
                }
            }
        })
    }

    fn rest(&mut self, socket: &Socket, now: Instant) -> Next {
        socket.reset();
        self.stage = Stage::Resting(now + REDIAL_EVERY);
        Next::Rest(now + REDIAL_EVERY)
    }

    fn try_advance(&mut self, socket: &Socket, now: Instant) -> Result<Next, Mishap> {
        loop {
            match &mut self.stage {
                Stage::Resting(until) if now < *until => return Ok(Next::Rest(*until)),
                Stage::Resting(_) => {
                    self.dialed = now;
                    socket.connect(self.peer).map_err(Mishap::Failed)?;
                    // A socket that is given the very port it dials would connect to itself.
                    if socket.local_address() == Ok(self.peer) {
                        return Ok(self.rest(socket, now));
                    }
                    self.stage = Stage::Connecting(self.request.encode(Role::Initiator));
                }
                Stage::Connecting(unsent) if unsent.is_empty() => {
                    self.stage = Stage::Asked(Inbox::default());
                }
                Stage::Connecting(unsent) => {
                    let sent = socket.send(unsent);
                    self.was_late = self.dialed.elapsed() >= HANDSHAKE_PRIORITY / 2;
                    match sent {
                        Ok(count) => drop(unsent.drain(..count)),
                        Err(Errno::AGAIN) => return Ok(Next::Await(EventFlags::OUT)),
                        Err(Errno::CONNRESET | Errno::PIPE) => return Err(Mishap::Deserted),
                        Err(error) => return Err(Mishap::Failed(error)),
                    }
                }
                Stage::Asked(inbox) => {
                    return Ok(match inbox.read(socket, Role::Responder)? {
                        None => Next::Await(EventFlags::IN),
                        Some(reply) if reply.private_data.len() > LIMITS.private_data.accept => {
                            return Err(Mishap::Malformed("its private data is too long"));
                        }
                        Some(reply) if reply.rejected => {
                            Next::Failed(ChannelEvent::Rejected(reply.private_data))
                        }
                        Some(reply) => Next::Accepted(reply),
                    });
                }
            }
        }
    }
}
