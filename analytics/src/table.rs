//! Aligned text tables. In a terminal, they also show bars and heat maps.

use std::io::{self, Write};

use bitshard_query::printable;

use crate::chart::{Shade, clip};

const BAR_COLUMNS: f64 = 24.0;
const TEXT_COLUMNS: usize = 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// For a pipe or a file: no bars, shading or colour.
    Plain,
    /// Bars and shading, without escape sequences.
    Monochrome,
    Colour,
}

impl Style {
    pub fn bold(self, text: &str) -> String {
        self.paint("1", text)
    }

    fn paint(self, attributes: &str, text: &str) -> String {
        if self == Self::Colour { format!("\x1b[{attributes}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

pub enum Cell {
    Text(String),
    Figure(String),
    /// A number, and its colour intensity from 0 to 1.
    Heat(String, f64),
    /// A bar with a length from 0 to 1. A bar must be the last cell of its row, and has no heading.
    Bar(f64),
}

impl Cell {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => clip(&printable(text), TEXT_COLUMNS),
            Self::Figure(text) | Self::Heat(text, _) => text.clone(),
            Self::Bar(_) => String::new(),
        }
    }

    /// Renders the cell together with the gap before it, because a heat map's tile colours that gap too.
    fn render(&self, width: usize, style: Style) -> String {
        let text = self.text();
        match (self, style) {
            (Self::Text(_), _) => format!("  {text:<width$}"),
            (Self::Figure(_), _) | (Self::Heat(..), Style::Plain) => format!("  {text:>width$}"),
            (Self::Heat(_, heat), Style::Monochrome) => {
                format!(" {text:>width$}{}", [' ', '░', '▒', '▓', '█'][(heat.clamp(0.0, 1.0) * 4.0).round() as usize])
            }
            (Self::Heat(_, heat), Style::Colour) => {
                style.paint(&Shade::of(*heat).terminal_attributes(), &format!(" {text:>width$} "))
            }
            (Self::Bar(_), Style::Plain) => String::new(),
            (Self::Bar(length), _) => format!("  {}", style.paint("38;5;33", &bar(*length))),
        }
    }
}

fn bar(length: f64) -> String {
    let eighths = (length.clamp(0.0, 1.0) * BAR_COLUMNS * 8.0).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

pub struct Table {
    pub headings: Vec<String>,
    /// A row may have fewer cells than there are headings.
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn print(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let mut widths: Vec<_> = self.headings.iter().map(|heading| heading.chars().count()).collect();
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.text().chars().count().max(*width);
            }
        }

        let first_row = self.rows.first().map_or(&[][..], Vec::as_slice);
        let heading = |(column, (text, &width)): (usize, (&String, &usize))| match first_row.get(column) {
            Some(Cell::Text(_)) => format!("  {text:<width$}"),
            Some(Cell::Heat(..)) if style != Style::Plain => format!(" {text:>width$} "),
            _ => format!("  {text:>width$}"),
        };
        let headings: String = self.headings.iter().zip(&widths).enumerate().map(heading).collect();
        writeln!(out, "{}", style.bold(headings.trim_end()))?;
        for row in &self.rows {
            let widths = widths.iter().copied().chain([0]);
            let line: String = row.iter().zip(widths).map(|(cell, width)| cell.render(width, style)).collect();
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(style: Style) -> String {
        let row = |name: &str, heat| vec![Cell::Text(name.into()), Cell::Heat("50.0%".into(), heat), Cell::Bar(heat)];
        let table =
            Table { headings: vec!["set".into(), "0".into()], rows: vec![row("\x1b[2J", 0.26), row("é", 0.0)] };
        let mut out = Vec::new();
        table.print(&mut out, style).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn only_colour_has_escape_sequences_and_none_are_the_users() {
        assert_eq!(printed(Style::Plain), "  set            0\n  \\u{1b}[2J  50.0%\n  é          50.0%\n");
        assert_eq!(printed(Style::Monochrome), "  set           0\n  \\u{1b}[2J 50.0%░  ██████▎\n  é         50.0%\n");
        let colour = printed(Style::Colour);
        assert!(colour.contains("\x1b[48;5;") && !colour.contains("\x1b[2J"), "{colour:?}");
    }
}
