//! The command line of a suite, which is libtest's.

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

#[derive(Parser)]
pub struct Options {
    #[command(flatten)]
    pub libtest: Arguments,
    /// More filters. A test runs if it matches any of them
    #[arg(value_name = "FILTER")]
    more_filters: Vec<String>,
}

impl Options {
    /// Whether the filters, `--skip` and `--exact` select the test of this name.
    pub fn selects(&self, name: &str) -> bool {
        let trial = Trial::test(name, || unreachable!("the runner forks each test itself"));
        // libtest takes any number of filters, and libtest-mimic takes one.
        let mut filters = self.more_filters.iter().map(Some).chain([self.libtest.filter.as_ref()]);
        filters.any(|filter| {
            let arguments = Arguments { filter: filter.cloned(), ..self.libtest.clone() };
            !arguments.is_filtered_out(&trial) && !arguments.is_ignored(&trial)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 3] = ["ep::send", "ep::send_twice", "evd::wait"];

    fn selected(arguments: &str) -> Vec<&'static str> {
        let options =
            Options::parse_from(["suite"].into_iter().chain(arguments.split_whitespace()));
        NAMES.into_iter().filter(|name| options.selects(name)).collect()
    }

    #[test]
    fn a_test_runs_if_any_filter_is_part_of_its_name() {
        assert_eq!(selected(""), NAMES);
        assert_eq!(selected("send"), ["ep::send", "ep::send_twice"]);
        assert_eq!(selected("twice nothing evd::"), ["ep::send_twice", "evd::wait"]);
        assert!(selected("nothing").is_empty());
    }

    #[test]
    fn skip_leaves_tests_out() {
        assert_eq!(selected("--skip send"), ["evd::wait"]);
        assert_eq!(selected("send --skip twice wait"), ["ep::send", "evd::wait"]);
    }

    #[test]
    fn exact_compares_whole_names() {
        assert_eq!(selected("--exact ep::send wait"), ["ep::send"]);
        assert_eq!(selected("--exact --skip ep::send"), ["ep::send_twice", "evd::wait"]);
    }

    #[test]
    fn the_value_of_an_option_is_no_filter() {
        assert_eq!(selected("--test-threads 1 --color never --nocapture"), NAMES);
    }
}
