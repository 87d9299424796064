//! The report as JSON.

use serde_json::{Value, json};

use super::{
    results::{Link, Metric, State},
    summary::Summary,
};
use crate::report::prune;

pub fn report(summary: &Summary) -> Value {
    let Summary { job, results, .. } = summary;
    let names = |places: &[usize]| Vec::from_iter(places.iter().map(|&place| &job.hosts[place]));
    let by_node = results.links_by_node();
    let nodes =
        results.nodes.iter().zip(job.hosts.iter()).zip(by_node).map(|((node, host), links)| {
            json!({
                "host": host,
                "answered": matches!(node.state, State::Present | State::Failed(_)),
                "address": node.address,
                "settings": (!node.settings.is_empty()).then_some(&node.settings),
                "mb_per_s": Metric::Bandwidth.median(links.iter().copied()),
                "latency_us": Metric::Latency.median(links),
            })
        });
    let link = |link: &Link| {
        let figures = link.outcome.as_ref().ok();
        json!({
            "client": job.hosts[link.client],
            "server": job.hosts[link.server],
            "mb_per_s": Metric::Bandwidth.of(link),
            "write_mb_per_s": figures.map(|figures| figures.write_mb_per_s),
            "read_mb_per_s": figures.and_then(|figures| figures.read_mb_per_s),
            "latency_us": Metric::Latency.of(link),
            "retests": link.retests,
            "failure": link.outcome.as_ref().err(),
        })
    };
    let blame = summary.blames.iter().map(|blame| {
        json!({
            "kind": blame.fault.name(),
            "hosts": names(&blame.nodes),
            "reason": blame.reason,
            "cause": blame.cause,
            "fails": blame.fails_the_run,
        })
    });
    let differences = summary.differences.iter().map(|it| {
        json!({"setting": it.setting, "hosts": names(&it.nodes), "value": it.value, "usual": it.usual})
    });
    let mut report = json!({
        "passed": summary.passed(),
        "reporter": job.hosts[job.place],
        "pattern": if job.args.ring { "ring" } else { "all_pairs" },
        "rounds": results.rounds,
        "seconds": summary.time.as_secs_f64(),
        "size": job.args.size,
        "count": job.args.count,
        "mb_per_s": results.median(Metric::Bandwidth),
        "latency_us": results.median(Metric::Latency),
        "nodes": Vec::from_iter(nodes),
        "links": Vec::from_iter(results.links().map(link)),
        "blame": Vec::from_iter(blame),
        "differences": Vec::from_iter(differences),
        "failure": summary.failure,
    });
    prune(&mut report);
    report
}
