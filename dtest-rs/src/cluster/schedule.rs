//! Which pairs are tested in which round. No node is in two pairs of one round.

/// A client and a server.
pub type Pair = (usize, usize);

/// The rounds for `nodes`. They are made one at a time, since all pairs of a large site are many.
pub fn rounds(nodes: &[usize], ring: bool) -> impl ExactSizeIterator<Item = Vec<Pair>> {
    let n = nodes.len();
    let count = match n {
        0 | 1 => 0,
        2 => 1,
        _ if ring => 2 + n % 2,
        _ => n - 1 + n % 2,
    };
    (0..count).map(move |round| {
        let pairs = if ring && n > 2 { of_ring(n, round) } else { of_all_pairs(n, round) };
        pairs.into_iter().map(|(client, server)| (nodes[client], nodes[server])).collect()
    })
}

/// The number of pairs in all the rounds for `n` nodes.
pub fn pair_count(n: usize, ring: bool) -> usize {
    if ring && n > 2 { n } else { n * n.saturating_sub(1) / 2 }
}

/// Each node is the client of the next. An odd ring needs a third round for the link that closes it.
fn of_ring(n: usize, round: usize) -> Vec<Pair> {
    let round_of = |client| if n % 2 == 1 && client == n - 1 { 2 } else { client % 2 };
    (0..n).filter(|&client| round_of(client) == round).map(|it| (it, (it + 1) % n)).collect()
}

/// The circle method of a round-robin tournament. An odd number of nodes stand on a circle, and the
/// one that has no partner there meets the last node, if that is left over.
fn of_all_pairs(n: usize, round: usize) -> Vec<Pair> {
    let circle = n - 1 + n % 2;
    let on_circle = (1..=circle / 2).map(|k| ((round + k) % circle, (round + circle - k) % circle));
    let pairs = on_circle.chain((circle < n).then_some((round, circle)));
    // Choosing by parity makes each node the client of about half of its links.
    pairs.map(|(a, b)| if (a < b) == ((a + b) % 2 == 1) { (a, b) } else { (b, a) }).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// All the pairs, after checking that they are distinct and that no round has a node twice.
    fn pairs(n: usize, ring: bool) -> Vec<Pair> {
        let nodes: Vec<_> = (0..n).collect();
        let mut all = Vec::new();
        for round in rounds(&nodes, ring) {
            let ends: HashSet<_> = round.iter().flat_map(|&(a, b)| [a, b]).collect();
            assert_eq!(ends.len(), 2 * round.len());
            all.extend(round);
        }
        let distinct: HashSet<_> = all.iter().map(|&(a, b)| (a.min(b), a.max(b))).collect();
        assert_eq!([distinct.len(), all.len()], [pair_count(n, ring); 2], "{n} nodes");
        all
    }

    #[test]
    fn all_pairs_take_at_most_n_rounds_and_share_out_the_roles() {
        for n in 0..40 {
            assert!(rounds(&vec![0; n], false).len() <= n);
            let pairs = pairs(n, false);
            for node in 0..n {
                let as_client = pairs.iter().filter(|pair| pair.0 == node).count();
                assert!(as_client.abs_diff(n - 1 - as_client) <= 1, "{node} of {n}");
            }
        }
    }

    #[test]
    fn a_ring_joins_neighbours_in_at_most_three_rounds() {
        for n in 0..12 {
            assert!(rounds(&vec![0; n], true).len() <= 3);
            assert!(pairs(n, true).iter().all(|&(client, server)| server == (client + 1) % n));
        }
    }
}
