//! Reads the peer's MPA request or reply.
#![forbid(unsafe_code)]

use iwarp::mpa::{MpaFrame, Parsed, Role};
use rustix::io::Errno;

use super::socket::Socket;

/// Collects an MPA frame as it arrives. It reads no byte beyond the frame's end.
#[derive(Default)]
pub struct MpaReader(Vec<u8>);

pub enum HandshakeError {
    /// The peer closed or reset the connection.
    PeerClosed,
    Failed(Errno),
    Malformed(&'static str),
}

impl MpaReader {
    /// `None` while there is more to come.
    pub fn read(
        &mut self,
        socket: &Socket,
        sender: Role,
    ) -> Result<Option<MpaFrame>, HandshakeError> {
        loop {
            let mut more =
                match MpaFrame::parse(&self.0, sender).map_err(HandshakeError::Malformed)? {
                    Parsed::Complete(mpa_frame) => return Ok(Some(mpa_frame)),
                    Parsed::Incomplete(count) => vec![0; count],
                };
            match socket.receive(&mut more) {
                Ok(0) | Err(Errno::CONNRESET) => return Err(HandshakeError::PeerClosed),
                Ok(count) => self.0.extend(&more[..count]),
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(HandshakeError::Failed(error)),
            }
        }
    }
}
