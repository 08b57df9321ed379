//! A history as one HTML page: each operation's latency over time, under the faults that struck.

use std::fmt::Write;

use zabra_checks::Verdict;
use zabra_checks::history::{History, Outcome, Record, Time, seconds};
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 60.0;
const PLOT_HEIGHT: f64 = 360.0;
const LANE_HEIGHT: f64 = 20.0;

/// The latency axis is logarithmic, from 100 µs up.
const DECADES: [&str; 6] = ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s"];

const STYLE: &str = "body { font: 14px system-ui, sans-serif; margin: 24px; color: #222; max-width: 1280px }
svg text { font-size: 12px; fill: #333 } line { stroke: #ddd } pre { white-space: pre-wrap }
.band { fill: #555; opacity: .08 } .fault { fill: #c9c9c9 }
.done { color: #2b6cb0 } .failed { color: #c77700 } .unknown { color: #c1121f }
circle { fill: currentColor; opacity: .55 }";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

fn height_of(latency: Time) -> f64 {
    let decades = (latency.max(100) as f64 / 100.0).log10() / (DECADES.len() - 1) as f64;
    10.0 + PLOT_HEIGHT * (1.0 - decades.min(1.0))
}

pub(crate) fn render(history: &History, verdict: &Verdict) -> String {
    let end = history.operations().map(|operation| operation.end).max().unwrap_or(1);
    let across = |time: Time| MARGIN + (WIDTH - 2.0 * MARGIN) * time as f64 / end as f64;
    let (mut title, mut shapes, axis) = (String::new(), String::new(), height_of(0));
    let mut lane = axis + 30.0;
    for (decade, label) in (0..).zip(DECADES) {
        let (y, right) = (height_of(100 * 10u64.pow(decade)), across(end));
        _ = write!(
            shapes,
            r#"<line x1="{MARGIN}" x2="{right}" y1="{y}" y2="{y}"/><text x="4" y="{y}" dy="4">{label}</text>"#
        );
    }
    for second in (0..=end / 1_000_000).step_by(1 + end as usize / 20_000_000) {
        let x = across(second * 1_000_000);
        _ = write!(shapes, r#"<text x="{x}" y="{axis}" dy="18" text-anchor="middle">{second} s</text>"#);
    }
    for record in &history.0 {
        match record {
            Record::Began { seed, members, workloads, .. } => {
                title = escape(&format!("Seed {seed}: {members} members; {}", workloads.join(", ")));
            }
            Record::Operation(operation) => {
                let (x, y) = (across(operation.start), height_of(operation.end - operation.start));
                let (class, radius, tip) = match operation.outcome {
                    Outcome::Done(_) => ("done", 1.3, String::new()),
                    Outcome::Failed(_) => ("failed", 2.5, escape(&operation.to_string())),
                    Outcome::Unknown => ("unknown", 2.5, escape(&operation.to_string())),
                };
                _ = write!(
                    shapes,
                    r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="{radius}"><title>{tip}</title></circle>"#
                );
            }
            Record::Fault { kind, start, end, detail } => {
                let (x, width) = (across(*start), (across(*end) - across(*start)).max(2.0));
                let label = escape(&format!("{kind}: {detail}"));
                // A label runs towards the middle, where there is room.
                let (label_x, anchor) =
                    if x < WIDTH / 2.0 { (x + 3.0, "start") } else { (x + width - 3.0, "end") };
                _ = write!(
                    shapes,
                    r#"<rect class="band" x="{x}" y="10" width="{width}" height="{PLOT_HEIGHT}"/>
                    <rect class="fault" x="{x}" y="{lane}" width="{width}" height="16"><title>{}..{}</title></rect>
                    <text x="{label_x}" y="{lane}" dy="12" text-anchor="{anchor}">{label}</text>"#,
                    seconds(*start),
                    seconds(*end),
                );
                lane += LANE_HEIGHT;
            }
            _ => {}
        }
    }
    let outcome = if verdict.has_passed() { "Passed" } else { "Failed" };
    format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>
<h2>{title}</h2><p>Latency of each operation, at the time it began:
<span class="done">● done</span> <span class="failed">● failed</span> <span class="unknown">● unknown</span></p>
<svg viewBox="0 0 {WIDTH} {lane}" role="img" aria-label="Latency and faults over time">{shapes}</svg>
<h3>{outcome}</h3><pre>{}</pre></html>"#,
        escape(&verdict.to_string())
    )
}
