//! The comparison as a table and as a picture.

use std::fmt::Write;

use anyhow::Context;
use zabra_load::Measurement;

use crate::system::System;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    PerSecond,
    Seconds,
    Mebibytes,
}

impl Unit {
    pub(crate) fn show(self, value: f64) -> String {
        match (self, value) {
            (Self::PerSecond, ..1e4) => format!("{value:.0}/s"),
            (Self::PerSecond, _) => format!("{:.0}k/s", value / 1e3),
            (Self::Seconds, ..1e-3) => format!("{:.0} µs", value * 1e6),
            (Self::Seconds, ..1.0) => format!("{:.1} ms", value * 1e3),
            (Self::Seconds, _) => format!("{value:.2} s"),
            (Self::Mebibytes, _) => format!("{value:.0} MiB"),
        }
    }
}

pub(crate) struct Figure {
    pub(crate) name: &'static str,
    pub(crate) unit: Unit,
    pub(crate) value: f64,
}

type Columns = [(System, Vec<Figure>)];

/// zabra's figure over that of the first other system, if both were measured.
fn ratio(columns: &Columns, row: usize) -> Option<f64> {
    let value = |is_zabra: bool| {
        let column = columns.iter().find(|(system, _)| (*system == System::Zabra) == is_zabra);
        column.map(|(_, figures)| figures[row].value)
    };
    Some(value(true)? / value(false)?)
}

pub(crate) fn table(columns: &Columns) -> String {
    let names: String = columns.iter().map(|(system, _)| format!(" {} |", system.name())).collect();
    let mut text = format!("| Work |{names} Ratio |\n|---|{}---:|\n", "---:|".repeat(columns.len()));
    for (row, Figure { name, unit, .. }) in
        columns.first().into_iter().flat_map(|(_, figures)| figures).enumerate()
    {
        let cells: String =
            columns.iter().map(|(_, figures)| format!(" {} |", unit.show(figures[row].value))).collect();
        let ratio = ratio(columns, row).map(|ratio| {
            format!(
                "{ratio:.*}x",
                if ratio < 0.1 {
                    3
                } else if ratio < 1.0 {
                    2
                } else {
                    1
                }
            )
        });
        _ = writeln!(text, "| {name} |{cells} {} |", ratio.unwrap_or_default());
    }
    text
}

/// A bar for each row: how many times better zabra is, on a logarithmic scale.
pub(crate) fn plot(columns: &Columns) -> anyhow::Result<String> {
    const ROW: usize = 24;
    let x = |times: f64| 400.0 + 190.0 * times.log10();
    let figures = &columns.first().context("nothing was measured")?.1;
    let bottom = 44 + ROW * figures.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 860 {}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='400' y='22' font-weight='bold'>How many times better than ZooKeeper</text>\n",
        bottom + 26
    );
    for times in [1.0, 3.0, 10.0, 30.0, 100.0] {
        let (x, y) = (x(times), bottom + 16);
        writeln!(
            svg,
            "<path d='M{x:.0} 36V{bottom}' stroke='#ddd'/><text x='{x:.0}' y='{y}' text-anchor='middle' fill='#666'>{times}x</text>"
        )?;
    }
    for (row, Figure { name, unit, .. }) in figures.iter().enumerate() {
        let ratio = ratio(columns, row).context("a plot needs both systems")?;
        let times = if *unit == Unit::PerSecond { ratio } else { 1.0 / ratio };
        let (y, end) = (54 + ROW * row, x(times));
        writeln!(svg, "<text x='388' y='{}' text-anchor='end'>{name}</text>", y + 4)?;
        writeln!(svg, "<path d='M400 {y}H{end:.0}' stroke='#1f6fd0' stroke-width='14'/>")?;
        writeln!(svg, "<text x='{:.0}' y='{}'>{times:.1}x</text>", end.max(400.0) + 6.0, y + 4)?;
    }
    Ok(svg + "</svg>\n")
}

pub(crate) fn summary(Measurement { rate, p999, max, .. }: Measurement) -> String {
    format!("{}, p99.9 {p999:.1?}, max {max:.1?}", Unit::PerSecond.show(rate))
}
