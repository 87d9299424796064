//! Reads the peer's MPA request or reply.
#![forbid(unsafe_code)]

use rustix::io::Errno;

use super::{
    socket::Socket,
    wire::handshake::{Greeting, Parsed, Role},
};

/// A greeting as it arrives. It takes no byte beyond its end off the socket.
#[derive(Default)]
pub struct Inbox(Vec<u8>);

pub enum Mishap {
    /// The peer closed or reset the connection.
    Deserted,
    Failed(Errno),
    Malformed(&'static str),
}

impl Inbox {
    /// `None` while there is more to come.
    pub fn read(&mut self, socket: &Socket, sender: Role) -> Result<Option<Greeting>, Mishap> {
        loop {
            let mut more = match Greeting::parse(&self.0, sender).map_err(Mishap::Malformed)? {
                Parsed::Whole(greeting) => return Ok(Some(greeting)),
                Parsed::Lacks(count) => vec![0; count],
            };
            match socket.receive(&mut more) {
                Ok(0) | Err(Errno::CONNRESET) => return Err(Mishap::Deserted),
                Ok(count) => self.0.extend(&more[..count]),
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(Mishap::Failed(error)),
            }
        }
    }
}
