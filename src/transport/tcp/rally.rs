//! Which posts are worth staying in until their answer has come.
//!
//! MPI libraries post, spin on memory for the answer, and post again. They make no call meanwhile, so
//! the provider thread places each answer, and waking it costs several round trips. A post that
//! [stays](super::stay) spares that, in time that the consumer would have spent spinning.
//!
//! A post makes a *stroke* if a message follows it with no long silence, and the next post follows
//! that message at once. A program gives each step of its protocol a length of its own, so strokes are
//! scored by length, and a post stays while its length's score is positive.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

/// The longest silence within a stroke.
pub const IDLE_TIMEOUT: Duration = Duration::from_micros(100);
/// A consumer that posts this soon after a message was waiting for it.
const PROMPT: Duration = Duration::from_micros(40);
/// A stroke scores 1. A post that makes none costs this: one in five is too many to begin staying.
const MISS: i8 = 4;
/// What it costs if it stayed. Where the stay is the cause, as when the peer needs our processor to
/// answer, only one post in so many is held up.
const VAIN_STAY: i8 = 32;
const BEST_SCORE: i8 = 2 * VAIN_STAY;
/// Lengths share a score if they are equal modulo this prime.
const SCORES: usize = 31;
/// After this many posts with no input that nobody polled or waited for, we stop looking.
const CURIOSITY: u32 = 4;

pub struct Rally {
    scores: [i8; SCORES],
    latest: Option<Post>,
    curiosity: u32,
}

struct Post {
    kind: usize,
    /// The adapter's count of messages at the time.
    messages: u32,
    /// When it was made, or the sockets were last served since.
    active: Instant,
    was_served: bool,
    was_late: bool,
}

impl Default for Rally {
    fn default() -> Self {
        Self { scores: [-MISS; SCORES], latest: None, curiosity: 0 }
    }
}

impl Rally {
    /// Whether posts are to be reported.
    pub fn is_on(&self) -> bool {
        self.curiosity > 0
    }

    /// The sockets are about to be served, with no consumer polling or waiting.
    pub fn begin_service(&mut self, now: Instant) {
        self.latest.iter_mut().for_each(|post| post.was_late |= now - post.active > IDLE_TIMEOUT);
        self.end_service(now);
    }

    pub fn end_service(&mut self, now: Instant) {
        self.curiosity = CURIOSITY;
        self.latest.iter_mut().for_each(|post| (post.active, post.was_served) = (now, true));
    }

    /// Says whether this post is to stay. `messages` counts all that have arrived.
    pub fn post(&mut self, length: u32, messages: u32, now: Instant) -> bool {
        if let Some(last) = self.latest.take() {
            let was_answered = last.was_served && !last.was_late && messages != last.messages;
            let score = &mut self.scores[last.kind];
            *score = match was_answered && now - last.active < PROMPT {
                true => BEST_SCORE.min(*score + 1),
                false => (*score - if *score > 0 { VAIN_STAY } else { MISS }).max(-VAIN_STAY),
            };
        }
        self.curiosity = self.curiosity.saturating_sub(1);
        let kind = length as usize % SCORES;
        let post = Post { kind, messages, active: now, was_served: false, was_late: false };
        self.latest = self.is_on().then_some(post);
        self.is_on() && self.scores[kind] > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOON: Duration = Duration::from_micros(5);

    struct Consumer {
        rally: Rally,
        messages: u32,
        now: Instant,
    }

    impl Consumer {
        fn new() -> Self {
            let mut this = Self { rally: Rally::default(), messages: 0, now: Instant::now() };
            this.answer(SOON, SOON);
            this
        }

        fn post(&mut self, length: u32) -> bool {
            self.rally.is_on() && self.rally.post(length, self.messages, self.now)
        }

        fn answer(&mut self, silence: Duration, thought: Duration) {
            self.rally.begin_service(self.now + silence);
            self.messages += 1;
            self.now += silence + thought;
        }

        /// How many of `rounds` posts stay.
        fn play(&mut self, rounds: u32, silence: Duration, thought: Duration) -> u32 {
            let round = |_| (u32::from(self.post(8)), self.answer(silence, thought)).0;
            (0..rounds).map(round).sum()
        }
    }

    #[test]
    fn posts_stay_only_for_a_consumer_that_waits_for_quick_answers() {
        assert_eq!(Consumer::new().play(100, SOON, SOON), 95);
        assert_eq!(Consumer::new().play(100, IDLE_TIMEOUT + SOON, SOON), 0);
        assert_eq!(Consumer::new().play(100, SOON, PROMPT), 0);
    }

    #[test]
    fn a_post_that_another_follows_never_stays() {
        let mut consumer = Consumer::new();
        let round = |_| ([consumer.post(4096), consumer.post(8)], consumer.answer(SOON, SOON)).0;
        let stays: Vec<_> = (0..100).map(round).collect();
        assert_eq!(stays[5..], [[false, true]; 95]);
    }

    #[test]
    fn a_rare_delay_does_not_end_the_stays() {
        let mut consumer = Consumer::new();
        consumer.play(100, SOON, SOON);
        let spell = |_| consumer.play(1, IDLE_TIMEOUT * 2, SOON) + consumer.play(39, SOON, SOON);
        assert_eq!((0..10).map(spell).sum::<u32>(), 400);
    }

    #[test]
    fn a_peer_that_cannot_answer_during_a_stay_is_seldom_waited_for() {
        let mut consumer = Consumer::new();
        let round = |_: &u32| {
            let stays = consumer.post(8);
            consumer.answer(if stays { IDLE_TIMEOUT + SOON } else { SOON }, SOON);
            stays
        };
        assert_eq!((0..330).filter(round).count(), 10);
    }

    #[test]
    fn a_stream_of_posts_is_soon_left_alone() {
        let mut consumer = Consumer::new();
        assert!((0..CURIOSITY).all(|_| !consumer.post(8)));
        assert!(!consumer.rally.is_on());
    }
}
