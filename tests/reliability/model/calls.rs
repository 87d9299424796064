//! The calls that the model makes, each with the results that it allows.

use std::{collections::VecDeque, time::Duration};

use support::*;

use super::{
    note,
    world::{DEPTH, ENDS, End, LONGEST, Phase, RECEIVE, SOURCE, Work, World, slot},
};
use crate::outstanding::Outstanding;

/// What a connection may end with once it has been accepted.
const ENDINGS: [DAT_EVENT_NUMBER; 2] =
    [DAT_CONNECTION_EVENT_DISCONNECTED, DAT_CONNECTION_EVENT_BROKEN];

impl World {
    /// Makes one random call, or a few that belong together.
    pub fn act(&mut self) {
        let index = self.random.below(ENDS);
        let (host, evd) = (index % 2, self.random.below(2));
        let Some(End { phase, .. }) = self.ends[index] else { return self.create(index, evd) };
        let choice = self.random.below(200);
        note(format!("{index} is {phase:?}, choice {choice}"));
        match (choice, phase) {
            (..50, Phase::Unconnected) => self.ask(index),
            (..70, Phase::Asking(request)) => self.answer(index, request),
            (..50, Phase::Disconnected) => self.reset(index),
            (..85, _) => self.request(index),
            (..125, _) => self.receive(index),
            (..155, _) => _ = self.take(host, evd, None),
            (..163, _) => _ = self.take(host, evd, Some(Duration::from_micros(choice as u64))),
            (..169, _) => self.settle(),
            (..173, _) => self.disconnect(index),
            (..175, _) => self.free(index),
            (..177, _) => self.reset(index),
            (..178, _) => self.use_a_bad_key(index),
            (..179, _) if self.random.one_in(3) => self.reopen(host),
            (..187, _) => self.use_an_evd(host, evd),
            _ => self.misuse(index),
        }
    }

    fn create(&mut self, index: usize, evd: usize) {
        let host = &self.hosts[index % 2];
        let (depth, events) = (DEPTH as DAT_COUNT, *host.evds[evd]);
        let shape =
            DAT_EP_ATTR { max_recv_dtos: depth, max_request_dtos: depth, ..ep_attributes() };
        self.ends[index] = Some(End {
            ep: Ep(get!(dat_ep_create(*host.ia, *host.ia.pz, events, events, events, &shape))),
            evd,
            phase: Phase::Unconnected,
            peer: None,
            doomed: false,
            leaving: false,
            may_speak: false,
            endings: Vec::new(),
            requests: Outstanding::new(),
            receives: Outstanding::new(),
            incoming: VecDeque::new(),
            posts: [0; 2],
        });
        // Handles are reused, though late.
        self.freed = self.freed.filter(|_| self.random.one_in(2));
    }

    fn ask(&mut self, index: usize) {
        let listener = self.hosts[1 - index % 2].listener;
        let length = self.random.below(56);
        let words = self.random.bytes(length);
        let end = self.end(index);
        end.ep.connect(listener.address, listener.port, &words).ok();
        let request = listener.evd.request();
        assert!(request.private_data().starts_with(&words));
        (end.phase, end.may_speak, end.endings) = (Phase::Asking(request), true, Vec::new());
    }

    fn answer(&mut self, client: usize, request: Cr) {
        let server = 2 * self.random.below(ENDS / 2) + 1 - client % 2;
        let Some(End { ep, phase, .. }) = self.ends[server] else { return };
        note(format!("  the server is {server}, {phase:?}"));
        if phase == Phase::Unconnected {
            request.accept(ep, &[]).ok();
            for (end, peer) in [(client, server), (server, client)] {
                let end = self.end(end);
                (end.phase, end.peer, end.endings) =
                    (Phase::Connecting, Some(peer), ENDINGS.into());
            }
            self.end(server).may_speak = fabric() == Fabric::Roce;
            // The tests in races.rs have what can happen before both know.
            for index in [client, server] {
                while self.end(index).phase == Phase::Connecting {
                    let evd = self.end(index).evd;
                    assert!(self.take(index % 2, evd, Some(TIMEOUT)), "it is not established");
                }
            }
        } else if self.random.one_in(2) {
            request.accept(ep, &[]).is(DAT_INVALID_STATE);
        } else {
            request.reject(&[]).ok();
            request.reject(&[]).is(DAT_INVALID_HANDLE);
            let end = self.end(client);
            (end.phase, end.doomed) = (Phase::Connecting, true);
            end.endings = vec![DAT_CONNECTION_EVENT_PEER_REJECTED];
        }
    }

    fn disconnect(&mut self, index: usize) {
        let how = self.random.pick(&[DAT_CLOSE_ABRUPT_FLAG, DAT_CLOSE_GRACEFUL_FLAG]);
        let End { ep, phase, evd, .. } = *self.end(index);
        if phase == Phase::Unconnected {
            return ep.disconnect(how).is(DAT_INVALID_STATE);
        }
        ep.disconnect(how).ok();
        self.end(index).leaving = true;
        self.doom(index);
        self.abandon_request(index);
        if how == DAT_CLOSE_ABRUPT_FLAG {
            self.drain(index % 2, evd);
            assert_eq!(self.end(index).phase, Phase::Disconnected);
        }
    }

    fn reset(&mut self, index: usize) {
        let End { ep, phase, evd, doomed, .. } = *self.end(index);
        match phase {
            Phase::Unconnected => ok!(dat_ep_reset(*ep)),
            Phase::Disconnected => {
                self.drain(index % 2, evd);
                self.close_the_books(index);
                ok!(dat_ep_reset(*ep));
                let end = self.end(index);
                (end.phase, end.doomed, end.leaving) = (Phase::Unconnected, false, false);
            }
            _ if !doomed => fails!(DAT_INVALID_STATE, dat_ep_reset(*ep)),
            _ => {}
        }
    }

    fn receive(&mut self, index: usize) {
        let memory = self.hosts[index % 2].memory;
        let end = self.end(index);
        let (held, slot) = (end.receives.len(), slot(index, 0, end.posts[0]));
        if held > DEPTH {
            return;
        }
        let cookie = RECEIVE | end.posts[0];
        let status = end.ep.recv(memory.at(slot..slot + LONGEST), cookie);
        if status.is_ok() {
            assert!(held < DEPTH || end.doomed || !end.incoming.is_empty(), "the queue was full");
            end.receives.post(cookie, 0, slot);
            end.posts[0] += 1;
        } else {
            status.is(DAT_INSUFFICIENT_RESOURCES);
            assert!(held >= DEPTH, "the queue had room");
        }
    }

    fn request(&mut self, index: usize) {
        let longest = self.random.pick(&[1, 100, LONGEST]);
        let (start, length) = (self.random.below(SOURCE - LONGEST), self.random.below(longest));
        let content = start..start + length;
        let [ours, theirs] = [index, index + 1].map(|host| self.hosts[host % 2].memory);
        let End { peer, posts, .. } = *self.end(index);
        // iWARP ends a connection if a message finds no receive.
        let has_room = |peer: &End| peer.receives.len() > peer.incoming.len();
        let may_send = peer.is_some_and(|peer| has_room(self.end(peer)));
        let (dto, local, work) = match self.random.below(4) {
            // Soft-iWARP's kernel may answer an empty read with the bytes of an earlier request.
            0 if length > 0 || fabric() != Fabric::Iwarp => {
                let sink = slot(index, 1, posts[1]);
                let work = Work::Read(sink, content.clone());
                (Dto::Read(theirs.remote(content.clone())), sink..sink + length, work)
            }
            _ if may_send && !self.random.one_in(4) => {
                (Dto::Send, content.clone(), Work::Plain(length))
            }
            _ => {
                let sink = slot(peer.unwrap_or(0), 2, 0);
                let to = theirs.remote(sink..sink + length);
                (Dto::Write(to), content.clone(), Work::Plain(length))
            }
        };
        // A list of three segments, of which any may be empty. A read has only one on iWARP.
        let mut cuts = [0, self.random.below(length + 1), self.random.below(length + 1), length];
        cuts.sort();
        let piece = |cut: &[usize]| ours.at(local.start + cut[0]..local.start + cut[1])[0];
        let segments = match dto {
            Dto::Read(_) => ours.at(local.clone()).into(),
            _ => cuts.windows(2).map(piece).collect::<Vec<_>>(),
        };
        if self.post(index, dto, &segments, work)
            && let (Dto::Send, Some(peer)) = (dto, peer)
        {
            self.end(peer).incoming.push_back(content);
        }
    }

    /// Says whether the request was taken.
    fn post(&mut self, index: usize, dto: Dto, local: &[DAT_LMR_TRIPLET], work: Work) -> bool {
        let flags = self.random.pick(&[0, 0, 0, DAT_COMPLETION_SUPPRESS_FLAG]);
        let end = self.end(index);
        let held = end.requests.len();
        if held > DEPTH || end.phase == Phase::Connected && !end.may_speak {
            return false;
        }
        let status = end.ep.post(dto, local, end.posts[1], flags);
        note(format!("  {work:?} with cookie {}, flags {flags}: {status:?}", end.posts[1]));
        let is_early = matches!(end.phase, Phase::Unconnected | Phase::Asking(_));
        match status.kind() {
            DAT_SUCCESS => {
                assert!(!is_early, "a request was taken with no connection");
                end.requests.post(end.posts[1], flags, work);
                end.posts[1] += 1;
            }
            DAT_INSUFFICIENT_RESOURCES => assert!(held >= DEPTH, "the queue had room"),
            _ => {
                status.is(DAT_INVALID_STATE);
                let is_draining = end.leaving && end.phase == Phase::Connected;
                assert!(is_early || is_draining || end.phase == Phase::Connecting);
            }
        }
        status.is_ok()
    }

    /// Reads with the key of an LMR that has been freed, which breaks the connection.
    fn use_a_bad_key(&mut self, index: usize) {
        let (ours, far) = (self.hosts[index % 2].memory, &self.hosts[1 - index % 2]);
        let gone = far.ia.register(far.memory.address, 8, DAT_MEM_PRIV_ALL_FLAG).unwrap();
        ok!(dat_lmr_free(*gone.lmr));
        fails!(DAT_INVALID_HANDLE, dat_lmr_free(*gone.lmr));
        let sink = slot(index, 1, self.end(index).posts[1]);
        // No read of eight bytes passes for this.
        let never = Work::Plain(usize::MAX);
        if self.post(index, Dto::Read(gone.remote(0..8)), &ours.at(sink..sink + 8), never) {
            self.doom(index);
            // Soft-RoCE tells only the reader, in its completion. The peer hears once that is taken.
            self.await_dues(index);
            self.settle();
        }
    }

    fn use_an_evd(&mut self, host: usize, index: usize) {
        let (evd, value) = (self.hosts[host].evds[index], self.random.next() as usize);
        if self.random.one_in(3) {
            ok!(dat_evd_resize(*evd, 256 + self.random.below(256) as DAT_COUNT));
        } else {
            evd.post(value).ok();
            self.hosts[host].software[index].push_back(value);
        }
    }

    /// A call that must be refused, and must change nothing.
    fn misuse(&mut self, index: usize) {
        let End { ep, evd, phase, doomed, .. } = *self.end(index);
        let (host, far) = (&self.hosts[index % 2], &self.hosts[1 - index % 2]);
        let (evd, segment, listener) = (host.evds[evd], host.memory.at(0..8), far.listener);
        match (self.random.below(11), self.freed) {
            (0, Some(freed)) => freed.recv(segment, 0).is(DAT_INVALID_HANDLE),
            (1, Some(freed)) => fails!(DAT_INVALID_HANDLE, dat_ep_free(*freed)),
            (2, _) => fails!(DAT_INVALID_STATE, dat_evd_free(*evd)),
            (3, _) => fails!(DAT_INVALID_STATE, dat_pz_free(*host.ia.pz)),
            (4, _) => host.ia.close(DAT_CLOSE_GRACEFUL_FLAG).is(DAT_INVALID_STATE),
            (5, _) => ep.recv([segment[0]; 40], 0).is(DAT_INVALID_PARAMETER),
            (6, _) => ep.post(Dto::Send, segment, 0, 1 << 30).is(DAT_INVALID_PARAMETER),
            (7, _) => Ep(*evd).send(segment, 0).is(DAT_INVALID_HANDLE),
            (8, _) => fails!(DAT_INVALID_PARAMETER, dat_evd_resize(*evd, -1)),
            (9, _) if phase != Phase::Unconnected => {
                ep.connect(listener.address, listener.port, &[]).is(DAT_INVALID_STATE);
            }
            _ if !doomed => {
                let state = match phase {
                    Phase::Unconnected => DAT_EP_STATE_UNCONNECTED,
                    Phase::Connected => DAT_EP_STATE_CONNECTED,
                    _ => DAT_EP_STATE_ACTIVE_CONNECTION_PENDING,
                };
                assert_eq!(ep.state(), state);
            }
            _ => {}
        }
    }
}
