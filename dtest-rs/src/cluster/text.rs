//! The report in a terminal.

use std::env;

use super::{
    heat_map::{Cell, Grade, HeatMap},
    results::Metric,
    summary::Summary,
};
use crate::{output, report::figure};

const MOST_ROWS: usize = 40;
/// Up to this many rows, the cells have room for their figures.
const MOST_ROWS_WITH_FIGURES: usize = 8;

pub fn report(summary: &Summary) -> String {
    // Much of the text comes from other nodes.
    let safe = |line: String| output::printable(line.as_bytes());
    let mut lines: Vec<_> = summary.overview().into_iter().map(safe).collect();
    if summary.results.links().next().is_some() {
        let colour =
            output::is_terminal() && env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        lines.push(String::new());
        lines.extend(heat_map(summary, colour));
    }
    if !summary.differences.is_empty() {
        lines.extend([String::new(), "Nodes that differ:".into()]);
        lines.extend(
            summary.differences.iter().map(|it| safe(format!("  {}", summary.describe(it)))),
        );
    }
    lines.push(String::new());
    match &summary.failure {
        Some(failure) => {
            lines.extend(format!("FAILED: {failure}").lines().map(|it| safe(it.into())))
        }
        None => lines.push(summary.verdict().into()),
    }
    for blame in &summary.blames {
        let (fault, subject) = (blame.fault.name(), summary.subject(blame));
        let note = if blame.fails_the_run { "" } else { " (within the limit given)" };
        lines.push(safe(format!("  {fault:8}{subject}: {}{note}", blame.reason)));
        lines.extend(blame.cause.iter().map(|it| safe(format!("{:10}Likely cause: {it}", ""))));
    }
    lines.join("\n") + "\n"
}

/// One square, with bandwidth above its diagonal and latency below.
fn heat_map(summary: &Summary, colour: bool) -> Vec<String> {
    let [bandwidth, latency] = Metric::BOTH.map(|metric| HeatMap::new(summary, metric, MOST_ROWS));
    let labels = &bandwidth.labels;
    let has_figures = labels.len() <= MOST_ROWS_WITH_FIGURES;
    let label_width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    let heading = |column: usize| match column + 1 {
        number if has_figures => format!("{number:>6}  "),
        number if number % 5 == 0 => format!("{number:<2}"),
        _ => "  ".into(),
    };
    // After a figure, a dot would look like a decimal point.
    let mark = |grade| if has_figures && grade == Grade::Normal { ' ' } else { mark(grade) };
    let draw = |cell: Cell, metric: Metric| {
        let (value, mark) = (cell.link.and_then(|link| metric.of(link)), mark(cell.grade));
        let text = match has_figures {
            true => format!("{:>6}{mark} ", value.map(figure).unwrap_or_default()),
            false => format!("{mark} "),
        };
        paint(text, cell.grade, colour)
    };
    let mut lines = vec![
        "Bandwidth (MB/s) is above the diagonal, and latency (us) is below it.".to_owned(),
        format!("   {:label_width$} {}", "", String::from_iter((0..labels.len()).map(heading))),
    ];
    for (row, label) in labels.iter().enumerate() {
        let cell = |column| {
            let (map, metric) = match column >= row {
                true => (&bandwidth, Metric::Bandwidth),
                false => (&latency, Metric::Latency),
            };
            let diagonal = || if has_figures { "     \\  " } else { "\\ " }.to_owned();
            map.cell(row, column).map_or_else(diagonal, |cell| draw(cell, metric))
        };
        let cells = String::from_iter((0..labels.len()).map(cell));
        lines.push(format!("{:2} {label:label_width$} {cells}", row + 1));
    }
    let key = |&grade| format!("{} {}", paint(mark(grade).into(), grade, colour), grade.meaning());
    let grades = Vec::from_iter(Grade::ALL.into_iter().filter(|&grade| mark(grade) != ' '));
    lines.extend(grades.chunks(3).map(|it| Vec::from_iter(it.iter().map(key)).join("   ")));
    lines.extend(bandwidth.note());
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

fn mark(grade: Grade) -> char {
    match grade {
        Grade::Untested => '?',
        Grade::Normal => '.',
        Grade::Worse => ':',
        Grade::MuchWorse => '+',
        Grade::Slow => '#',
        Grade::Failed => 'X',
    }
}

fn paint(text: String, grade: Grade, colour: bool) -> String {
    // The foreground and the background, from the 256 colours of ANSI terminals.
    let (foreground, background) = match grade {
        Grade::Untested => (16, 250),
        Grade::Normal => (16, 152),
        Grade::Worse => (16, 230),
        Grade::MuchWorse => (16, 222),
        Grade::Slow => (231, 166),
        Grade::Failed => (231, 52),
    };
    if colour { format!("\x1b[38;5;{foreground};48;5;{background}m{text}\x1b[0m") } else { text }
}
