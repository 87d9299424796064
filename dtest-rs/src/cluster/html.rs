//! The report as a web page that has no script and loads nothing. maud escapes all its text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    heat_map::{Cell, Grade, HeatMap},
    results::{Link, Metric},
    summary::Summary,
};
use crate::report::figure;

const MOST_ROWS: usize = 128;
/// Up to this many rows, the cells have room for their figures.
const MOST_ROWS_WITH_FIGURES: usize = 12;

pub fn page(summary: &Summary) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "dtest-rs cluster: " (summary.verdict()) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "dtest-rs cluster " span.passed[summary.passed()] { (summary.verdict()) } }
                p { @for line in summary.overview() { (line) br; } }
                @if let Some(failure) = &summary.failure { p { strong { (failure.to_string()) } } }
                (findings(summary))
                div.maps { @for metric in Metric::BOTH { (heat_map(summary, metric)) } }
                p.key {
                    @for grade in Grade::ALL { span class=(class(grade)) {} (grade.meaning()) }
                }
                (nodes(summary))
            }
        }
    };
    page.into_string()
}

fn findings(summary: &Summary) -> Markup {
    html! {
        @if !summary.blames.is_empty() {
            h2 { "To blame" }
            table.list {
                @for blame in &summary.blames {
                    tr {
                        td { (blame.fault.name()) }
                        th { (summary.subject(blame)) }
                        td {
                            (blame.reason)
                            @if !blame.fails_the_run { " (within the limit given)" }
                            @if let Some(cause) = &blame.cause { br; small { "Likely cause: " (cause) } }
                        }
                    }
                }
            }
        }
        @if !summary.differences.is_empty() {
            h2 { "Nodes that differ" }
            ul { @for difference in &summary.differences { li { (summary.describe(difference)) } } }
        }
    }
}

fn heat_map(summary: &Summary, metric: Metric) -> Markup {
    let map = HeatMap::new(summary, metric, MOST_ROWS);
    let has_figures = map.labels.len() <= MOST_ROWS_WITH_FIGURES;
    let cell = |Cell { grade, link, .. }| {
        html! {
            td class=(class(grade)) title=[link.map(|link| tooltip(summary, metric, link))] {
                @if has_figures { (link.and_then(|link| metric.of(link)).map(figure).unwrap_or_default()) }
            }
        }
    };
    html! {
        section {
            h2 { @if metric == Metric::Bandwidth { "Bandwidth, MB/s" } @else { "Latency, us" } }
            table.map.figures[has_figures] {
                tr { td {} @for label in &map.labels { th scope="col" { span { (label) } } } }
                @for (row, label) in map.labels.iter().enumerate() {
                    tr {
                        th scope="row" { (label) }
                        @for column in 0..map.labels.len() {
                            (map.cell(row, column).map_or(html! { td {} }, cell))
                        }
                    }
                }
            }
            @if let Some(note) = map.note() { p { (note) } }
        }
    }
}

fn tooltip(summary: &Summary, metric: Metric, link: &Link) -> String {
    let failure = link.outcome.as_ref().err().map(ToString::to_string);
    let outcome = metric.of(link).map(|value| metric.with_unit(value)).or(failure);
    let hosts = &summary.job.hosts;
    format!("{} to {}: {}", hosts[link.client], hosts[link.server], outcome.unwrap_or_default())
}

fn nodes(summary: &Summary) -> Markup {
    let by_node = summary.results.links_by_node();
    html! {
        h2 { "Nodes" }
        table.list {
            tr {
                @for name in ["Host", "IA address", "Links", "Median bandwidth", "Median latency", "Provider"] {
                    th { (name) }
                }
            }
            @for (place, (node, links)) in summary.results.nodes.iter().zip(by_node).enumerate() {
                tr {
                    td { (summary.job.hosts[place]) }
                    td { (node.address.as_deref().unwrap_or_default()) }
                    td { (links.len()) }
                    @for metric in Metric::BOTH {
                        @let median = metric.median(links.iter().copied());
                        td { (median.map(|it| metric.with_unit(it)).unwrap_or_default()) }
                    }
                    td { (node.settings.get("provider").map_or("", String::as_str)) }
                }
            }
        }
    }
}

fn class(grade: Grade) -> &'static str {
    match grade {
        Grade::Untested => "untested",
        Grade::Normal => "normal",
        Grade::Worse => "worse",
        Grade::MuchWorse => "much-worse",
        Grade::Slow => "slow",
        Grade::Failed => "failed",
    }
}
