//! Clocks, and the figures that come from them.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{failure::Result, sys};

/// Sums the wall time, and this process's processor time, of the timed parts of a step.
#[derive(Default)]
pub struct Meter {
    wall: Duration,
    cpu: Duration,
}

impl Meter {
    pub fn time<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let cpu = sys::cpu_time();
        let start = Instant::now();
        let result = work();
        self.wall += start.elapsed();
        self.cpu += sys::cpu_time().saturating_sub(cpu);
        result
    }

    /// Of one processor.
    fn cpu_percent(&self) -> f64 {
        100.0 * self.cpu.div_duration_f64(self.wall)
    }
}

/// Round-trip times in nanoseconds, kept to three significant figures.
pub struct Samples(Histogram<u64>);

impl Samples {
    pub fn new() -> Self {
        const HOUR: u64 = 3_600_000_000_000;
        Self(Histogram::new_with_max(HOUR, 3).expect("the bounds are valid"))
    }

    pub fn record(&mut self, round_trip: Duration) {
        self.0.saturating_record(round_trip.as_nanos() as u64);
    }
}

#[derive(Clone, Serialize)]
pub struct Stream {
    pub size: u32,
    /// In each direction.
    pub count: u32,
    pub both_ways: bool,
    pub seconds: f64,
    /// Millions of bytes a second, summed over the directions.
    pub mb_per_s: f64,
    pub cpu_percent: f64,
}

impl Stream {
    pub fn new(size: u32, count: u32, both_ways: bool, meter: &Meter) -> Self {
        let seconds = meter.wall.as_secs_f64();
        let bytes = f64::from(size) * f64::from(count) * if both_ways { 2.0 } else { 1.0 };
        let mb_per_s = bytes / seconds / 1e6;
        Self { size, count, both_ways, seconds, mb_per_s, cpu_percent: meter.cpu_percent() }
    }
}

/// Half a round trip, in microseconds.
#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub min: f64,
    pub median: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Clone, Serialize)]
pub struct RoundTrips {
    pub size: u32,
    pub count: u32,
    /// Only the client has this and the next.
    pub latency_us: Option<Latency>,
    /// The size over the median.
    pub mb_per_s: Option<f64>,
    pub cpu_percent: f64,
    /// Only an unreliable queue pair has this.
    pub lost: Option<u32>,
}

impl RoundTrips {
    pub fn new(size: u32, count: u32, Samples(times): &Samples, meter: &Meter) -> Self {
        let half = |nanoseconds: u64| nanoseconds as f64 / 2e3;
        let latency_us = (!times.is_empty()).then(|| Latency {
            min: half(times.min()),
            median: half(times.value_at_quantile(0.5)),
            p99: half(times.value_at_quantile(0.99)),
            max: half(times.max()),
        });
        let mb_per_s = latency_us.map(|latency| f64::from(size) / latency.median);
        Self { size, count, latency_us, mb_per_s, cpu_percent: meter.cpu_percent(), lost: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const METER: Meter = Meter { wall: Duration::from_secs(2), cpu: Duration::from_millis(500) };

    #[test]
    fn bandwidth_sums_the_directions() {
        let stream = Stream::new(1000, 3000, true, &METER);
        assert_eq!((stream.mb_per_s, stream.cpu_percent), (3.0, 25.0));
        assert_eq!(Stream::new(1000, 3000, false, &METER).mb_per_s, 1.5);
    }

    #[test]
    fn latency_is_half_a_round_trip() {
        let mut samples = Samples::new();
        assert!(RoundTrips::new(8, 0, &samples, &METER).latency_us.is_none());
        (1..=100).for_each(|n| samples.record(Duration::from_nanos(n * 20)));
        let Latency { min, median, p99, max } =
            RoundTrips::new(8, 100, &samples, &METER).latency_us.unwrap();
        assert_eq!([min, median, p99, max], [0.01, 0.5, 0.99, 1.0]);
    }
}
