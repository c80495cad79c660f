//! Everything that the command prints passes through here, and so is shown as text whoever chose it.

use std::fmt::Display;
use std::io::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use postern_types::text::{printable, printable_json, printable_lines};
use serde::Serialize;

fn write_line(line: &str) {
    if let Err(error) = writeln!(std::io::stdout(), "{line}") {
        // A reader such as `head` has had enough. That needs no words, but the command has not done its work.
        if error.kind() != std::io::ErrorKind::BrokenPipe {
            note(format!("cannot write the output: {error}"));
        }
        std::process::exit(2);
    }
}

/// One line of a report.
pub fn line(text: impl Display) {
    write_line(&printable(&text.to_string()));
}

/// Several lines, whose breaks are Postern's own.
pub fn lines(text: &str) {
    text.lines().for_each(|text| line(text.replace('\t', "    ")));
}

pub fn json(value: &impl Serialize) {
    json_text(&serde_json::to_string(value).unwrap_or_default());
}

pub fn json_text(json: &str) {
    write_line(&printable_json(json));
}

/// A remark beside the report, on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "postern: {}", printable_lines(&text.to_string()));
}

/// Rows in aligned columns.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = std::iter::once(heading.map(str::to_owned)).chain(rows).collect();
    let widths = rows.iter().fold([0; N], |mut widths, row| {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        widths
    });
    for row in rows {
        write_line(
            row.iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect::<String>()
                .trim_end(),
        );
    }
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T%:z").to_string()
}

/// `1 call`, `2 calls`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}
