//! Usage errors, the help, the manual page and the completions.

use std::process::Command;

use crate::support::{Running, Site};

#[test]
fn a_usage_error_exits_2_and_names_the_argument() {
    let site = Site::with("");
    for (arguments, named) in [
        ("-h", "--host"),
        ("--loopback -s", "--server"),
        ("--loopback -h node", "--host"),
        ("-b 0", "from 1 to 1G"),
        ("-b 4MB", "such as 4096, 64K or 1M"),
        ("-B 0", "--count"),
        ("-S 0", "--signal-rate"),
        ("--wait fd -c", "--cno"),
        ("--min-bandwidth 0", "above 0"),
        ("--min-bandwidth 5 -W", "--min-bandwidth"),
        ("--max-latency 5 -w", "--max-latency"),
        ("--first peer", "client, server, both"),
        ("--p2p --first client", "--first"),
        ("--rounds 3", "--p2p"),
        ("--stock-peer -W", "--stock-peer"),
        ("--ud --p2p", "--ud"),
        ("--ud -W", "--ud"),
        ("--timeout 0", "more than 0"),
        ("--timeout nan", "number of seconds"),
        ("--port 70000", "--port"),
        ("conf --add --remove", "--remove"),
        ("docter", "doctor"),
    ] {
        site.run(arguments).expect(2, &[named]);
    }
}

#[test]
fn each_stock_flag_has_a_long_name() {
    let help = Site::with("").run("--help").expect(0, &[]).stdout;
    for flag in "shPbBSdpcuwWDaitv".chars() {
        assert!(help.contains(&format!("  -{flag}, --")), "-{flag}");
    }
}

#[test]
fn the_manual_the_completions_and_the_docs_have_every_option() {
    let site = Site::with("");
    let help = ["", "list", "doctor", "conf", "env", "cluster"]
        .map(|c| site.run(&format!("{c} --help")).stdout)
        .concat();
    let words = help.split_whitespace().filter_map(|word| word.strip_prefix("--"));
    let options: Vec<_> = words.map(|word| word.trim_end_matches([',', '.', ';'])).collect();
    assert!(options.contains(&"stock-peer") && options.contains(&"migrate"));

    let generate = |what| site.run(&format!("generate {what}")).expect(0, &[]).stdout;
    let docs =
        [include_str!("../../../docs/dtest-rs.md"), include_str!("../../../docs/cluster.md")]
            .concat();
    for text in ["man", "bash", "zsh", "fish"].map(generate).into_iter().chain([docs]) {
        let text = text.replace("\\-", "-").replace(" -l ", " --");
        for option in &options {
            assert!(text.contains(&format!("--{option}")), "--{option} in {}", &text[..40]);
        }
    }
    Running::start(Command::new("bash").args(["-nc", &generate("bash")])).finish().expect(0, &[]);
}
