//! UD endpoints and their address handles.

use crate::*;

/// The bytes before the payload in a UD receive.
pub const GRH: usize = 40;

/// What an established event of the extension says.
#[derive(Clone)]
pub struct Resolved {
    pub handle: DAT_IB_ADDR_HANDLE,
    pub context: u64,
    pub private_data: Vec<u8>,
}

impl Ia {
    /// The largest datagram.
    pub fn mtu(&self) -> usize {
        self.named("DAT_IB_TRANSPORT_MTU").parse().unwrap()
    }

    pub fn ud_attributes(&self) -> DAT_EP_ATTR {
        let (service_type, max_message_size) = (DAT_IB_SERVICE_TYPE_UD, self.mtu() as u32);
        DAT_EP_ATTR { service_type, max_message_size, ..ep_attributes() }
    }

    #[track_caller]
    pub fn ud_side(&self) -> Side {
        self.side_with(|attributes| *attributes = self.ud_attributes())
    }
}

impl Ep {
    pub fn send_to(
        self,
        to: &DAT_IB_ADDR_HANDLE,
        local: impl Segments,
        id: u64,
        flags: u32,
    ) -> Status {
        let ((count, local), operation) = (list(local.as_ref()), DAT_IB_UD_SEND_OP as i32);
        dat!(dat_extension_op(*self, operation, count, local, to, id, flags))
    }
}

impl Evd {
    /// The next event is a UD endpoint's request.
    #[track_caller]
    pub fn ud_request(self) -> Cr {
        let event = self.expect(DAT_IB_UD_CONNECTION_REQUEST_EVENT);
        assert_eq!(event.extension().0, DAT_IB_UD_CONNECT_REQUEST);
        Cr(event.arrival().cr_handle)
    }

    /// The next event is the success of this UD send, or of this receive of `length` bytes in all.
    #[track_caller]
    pub fn completes_datagram(self, kind: DAT_IB_EXT_TYPE, id: u64, length: usize) -> Event {
        let event = self.expect(DAT_IB_DTO_EVENT);
        let (dto, extension) = (event.dto(), event.extension_data());
        let operation =
            if kind == DAT_IB_UD_SEND { DAT_IB_DTO_SEND_UD } else { DAT_IB_DTO_RECV_UD };
        assert_eq!(
            (event.cookie(), dto.status, dto.transfered_length as usize),
            (id, DAT_DTO_SUCCESS, length)
        );
        assert_eq!(
            (extension.r#type, extension.status, dto.operation),
            (kind, DAT_OP_SUCCESS, operation)
        );
        event
    }
}

impl Side {
    /// The next connection event is a resolution of this `kind`: active or passive.
    #[track_caller]
    pub fn resolves(&self, kind: DAT_IB_EXT_TYPE) -> Resolved {
        let event = self.sees(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
        let extension = event.extension_data();
        assert_eq!((extension.r#type, extension.status), (kind, DAT_OP_SUCCESS));
        Resolved {
            // SAFETY: both members are plain data.
            handle: unsafe { extension.anonymous.remote_ah },
            context: cookie_value(extension.context),
            private_data: event.private_data(),
        }
    }

    /// Moves one datagram to `peer`, and checks it.
    #[track_caller]
    pub fn tell_by(&self, handle: &DAT_IB_ADDR_HANDLE, peer: &Side, message: &[u8]) {
        peer.ep.recv(peer.buffer.at(0..GRH + 4096), 101).ok();
        self.ep.send_to(handle, self.buffer.put(4096, message), 102, 0).ok();
        peer.receives.completes_datagram(DAT_IB_UD_RECV, 101, GRH + message.len());
        self.requests.completes_datagram(DAT_IB_UD_SEND, 102, message.len());
        peer.buffer.holds(GRH, message);
    }
}

/// Returns what the client and the server learn of each other.
#[track_caller]
pub fn resolve(client: &Side, server: &Side) -> (Resolved, Resolved) {
    let listener = server.ia.listen();
    client.ep.connect(listener.address, listener.port, b"question").ok();
    listener.evd.ud_request().accept(server.ep, b"the answer").ok();
    ok!(dat_psp_free(*listener.psp));
    ok!(dat_evd_free(*listener.evd));
    (client.resolves(DAT_IB_UD_REMOTE_AH), server.resolves(DAT_IB_UD_PASSIVE_REMOTE_AH))
}
