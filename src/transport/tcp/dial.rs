//! The initiator's side of the MPA exchange: it connects, sends the request and reads the reply.
#![forbid(unsafe_code)]

use std::{net::SocketAddr, time::Instant};

use iwarp::mpa::{MpaFrame, Role};
use rustix::{event::epoll::EventFlags, io::Errno};

use super::{
    limits::{HANDSHAKE_PRIORITY, LIMITS, REDIAL_EVERY, REDIAL_FOR},
    mpa_reader::{HandshakeError, MpaReader},
    socket::Socket,
};
use crate::transport::{CmEvent, reject_prefix};

pub struct Dial {
    pub peer: SocketAddr,
    request: MpaFrame,
    /// Until then, a refused TCP connection is tried again.
    redial_until: Instant,
    /// When the current attempt began.
    dialed: Instant,
    /// The MPA request was sent so late that a listener may have dropped the connection as silent.
    was_late: bool,
    stage: DialStage,
}

enum DialStage {
    Pausing(Instant),
    /// With what is not yet written of the request.
    Connecting(Vec<u8>),
    AwaitingReply(MpaReader),
}

pub enum Next {
    /// Call again when the socket is ready for this.
    Await(EventFlags),
    /// Call again at this time.
    Pause(Instant),
    Accepted(MpaFrame),
    Failed(CmEvent),
}

impl Dial {
    pub fn new(peer: SocketAddr, request: MpaFrame, now: Instant) -> Self {
        Self {
            peer,
            request,
            redial_until: now + REDIAL_FOR,
            dialed: now,
            was_late: false,
            stage: DialStage::Pausing(now),
        }
    }

    pub fn advance(&mut self, socket: &Socket, now: Instant) -> Next {
        self.try_advance(socket, now).unwrap_or_else(|error| {
            let peer = self.peer;
            match error {
                // This process may have been stopped since the refusal, so its age does not count.
                HandshakeError::Failed(Errno::CONNREFUSED) if self.dialed < self.redial_until => {
                    self.pause(socket, now)
                }
                HandshakeError::PeerClosed if self.was_late => self.pause(socket, now),
                // A responder that knows only revision 1 hangs up on revision 2.
                HandshakeError::PeerClosed if self.request.revision == 2 => {
                    (self.request.revision, self.request.enhanced) = (1, None);
                    self.pause(socket, now)
                }
                HandshakeError::Failed(Errno::CONNREFUSED) | HandshakeError::PeerClosed => {
                    Next::Failed(CmEvent::Refused)
                }
                HandshakeError::Failed(error) => {
                    let why = format!("cannot connect to {peer}: {error}");
                    Next::Failed(CmEvent::Unreachable(why))
                }
                HandshakeError::Malformed(why) => {
                    Next::Failed(CmEvent::Broken(format!("{peer} answered, but {why}")))
                }
            }
        })
    }

    fn pause(&mut self, socket: &Socket, now: Instant) -> Next {
        socket.reset();
        self.stage = DialStage::Pausing(now + REDIAL_EVERY);
        Next::Pause(now + REDIAL_EVERY)
    }

    fn try_advance(&mut self, socket: &Socket, now: Instant) -> Result<Next, HandshakeError> {
        loop {
            match &mut self.stage {
                DialStage::Pausing(until) if now < *until => return Ok(Next::Pause(*until)),
                DialStage::Pausing(_) => {
                    self.dialed = now;
                    socket.connect(self.peer).map_err(HandshakeError::Failed)?;
                    // A socket that is given the very port it dials would connect to itself.
                    if socket.local_address() == Ok(self.peer) {
                        return Ok(self.pause(socket, now));
                    }
                    self.stage = DialStage::Connecting(self.request.encode(Role::Initiator));
                }
                DialStage::Connecting(unsent) if unsent.is_empty() => {
                    self.stage = DialStage::AwaitingReply(MpaReader::default());
                }
                DialStage::Connecting(unsent) => {
                    let sent = socket.send(unsent);
                    self.was_late = self.dialed.elapsed() >= HANDSHAKE_PRIORITY / 2;
                    match sent {
                        Ok(count) => drop(unsent.drain(..count)),
                        Err(Errno::AGAIN) => return Ok(Next::Await(EventFlags::OUT)),
                        Err(Errno::CONNRESET | Errno::PIPE) => {
                            return Err(HandshakeError::PeerClosed);
                        }
                        Err(error) => return Err(HandshakeError::Failed(error)),
                    }
                }
                DialStage::AwaitingReply(reader) => {
                    return Ok(match reader.read(socket, Role::Responder)? {
                        None => Next::Await(EventFlags::IN),
                        Some(reply) if reply.private_data.len() > LIMITS.private_data.accept => {
                            return Err(HandshakeError::Malformed("its private data is too long"));
                        }
                        Some(reply) if reply.rejected => {
                            Next::Failed(reject_prefix::event(&reply.private_data))
                        }
                        Some(reply) => Next::Accepted(reply),
                    });
                }
            }
        }
    }
}
