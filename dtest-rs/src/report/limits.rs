//! `--min-bandwidth` and `--max-latency`.

use clap::Args;

use super::{Report, figure};
use crate::failure::{Failure, Result};

#[derive(Args, Clone, Copy, Default)]
pub struct Limits {
    /// Fail if RDMA writes or reads are slower than this, summed over both directions
    #[arg(long, value_name = "MB_PER_S", value_parser = positive, help_heading = "Limits")]
    pub min_bandwidth: Option<f64>,
    /// Fail if the median latency is above this
    #[arg(long, value_name = "MICROSECONDS", value_parser = positive, help_heading = "Limits")]
    pub max_latency: Option<f64>,
}

impl Limits {
    /// Judges a pair's run. A limit on a figure that was not measured is a failure.
    pub fn check(self, report: &Report) -> Result<()> {
        if let Some(limit) = self.min_bandwidth {
            let streams = report.rdma_write.iter().chain(&report.rdma_read);
            let slowest = streams.map(|stream| stream.mb_per_s).reduce(f64::min);
            let rate = slowest.ok_or_else(|| unmeasured("--min-bandwidth", "bandwidth"))?;
            if rate < limit {
                let rate = figure(rate);
                return Err(Failure::new(format!("{rate} MB/s is below --min-bandwidth {limit}")));
            }
        }
        if let Some(limit) = self.max_latency {
            let step =
                report.messages.iter().chain(&report.datagrams).chain(&report.write_pingpong);
            let latency = step.take(1).find_map(|step| step.latency_us);
            let median = latency.ok_or_else(|| unmeasured("--max-latency", "latency"))?.median;
            if median > limit {
                let median = figure(median);
                return Err(Failure::new(format!("{median} us is above --max-latency {limit}")));
            }
        }
        Ok(())
    }
}

fn unmeasured(option: &str, what: &str) -> Failure {
    Failure::new(format!("{option} cannot be checked, because this end measured no {what}"))
        .because("only the client chooses the test and times round trips; give it the option")
}

fn positive(text: &str) -> std::result::Result<f64, String> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite() && *number > 0.0);
    number.ok_or_else(|| "give a number above 0 with no unit, such as 5000 or 2.5".into())
}
