//! Splits the list of an RDMA write or read into pieces that the device takes.
#![forbid(unsafe_code)]

use crate::transport::Sge;

/// A list that may go to the device in several requests.
pub struct SplitList {
    list: Vec<Sge>,
    /// How many segments have been posted.
    posted: usize,
    /// The index of the segment that starts the tail. No piece spans this index.
    tail: usize,
}

impl SplitList {
    /// The last `tail` bytes start a new piece, for which a segment is cut in two if need be.
    pub fn new(mut list: Vec<Sge>, mut tail: u32) -> Self {
        let mut index = list.len();
        while tail > 0 {
            let last = &mut list[index - 1];
            if last.length > tail {
                last.length -= tail;
                let addr = last.addr.wrapping_add(last.length.into());
                let end = Sge { addr, length: tail, ..*last };
                list.insert(index, end);
                break;
            }
            (tail, index) = (tail - last.length, index - 1);
        }
        Self { list, posted: 0, tail: index }
    }

    pub fn all(&self) -> &[Sge] {
        &self.list
    }

    pub fn posted(&self) -> &[Sge] {
        &self.list[..self.posted]
    }

    pub fn mark_posted(&mut self, segments: usize) {
        self.posted += segments;
    }

    /// The segments of the next request: at most `limit`.
    pub fn next_piece(&self, limit: usize) -> &[Sge] {
        let end = if self.posted < self.tail { self.tail } else { self.list.len() };
        &self.list[self.posted..end.min(self.posted + limit)]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::transport::verbs::ordering::WRITE_TAIL;

    fn addresses(list: &[Sge]) -> Vec<u64> {
        let bytes = |it: &Sge| it.addr..it.addr + u64::from(it.length);
        list.iter().flat_map(bytes).collect()
    }

    proptest! {
        #[test]
        fn pieces_hold_every_byte_in_order_and_one_begins_with_the_tail(
            lengths in prop::collection::vec(1..40u32, 1..17),
            limit in 1..7usize,
        ) {
            let segment = |(index, &length): (u64, _)| {
                Sge { addr: 100 * index, length, lkey: 0 }
            };
            let list: Vec<_> = (0u64..).zip(&lengths).map(segment).collect();
            let wanted = addresses(&list);
            let tail = if wanted.len() > WRITE_TAIL as usize { WRITE_TAIL } else { 0 };
            let (mut pieces, mut sent, mut cuts) = (SplitList::new(list, tail), vec![], vec![]);
            while pieces.posted < pieces.list.len() {
                let piece = pieces.next_piece(limit);
                prop_assert!((1..=limit).contains(&piece.len()));
                prop_assert!(piece.iter().all(|it| it.length > 0));
                sent.extend(addresses(piece));
                cuts.push(sent.len());
                pieces.mark_posted(piece.len());
            }
            prop_assert!(cuts.contains(&(wanted.len() - tail as usize)));
            prop_assert_eq!(sent, wanted);
        }
    }
}
