//! Line charts of daily values, in panels that share one date axis. Every value axis starts at zero.

use super::{
    MARGIN, TOP, WIDTH,
    canvas::{Canvas, Colour, Font},
};
use crate::figures::marked;

const LEFT: f64 = MARGIN + 44.0;
/// The plot's right edge. The space to its right holds each line's name and last value.
const RIGHT: f64 = WIDTH - MARGIN - 140.0;
const PANEL_GAP: f64 = 30.0;
const LABEL_HEIGHT: f64 = 16.0;
const DATE_LABELS: usize = 7;

pub struct Lines {
    pub dates: Vec<String>,
    /// How many of the first dates are over. The lines to the others are dashed.
    pub whole_days: usize,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub height: f64,
    /// The suffix of each number on the value axis.
    pub unit: &'static str,
    /// Ordered from the highest line to the lowest.
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: &'static str,
    /// Writes a value out.
    pub format: fn(f64) -> String,
    pub colour: Colour,
    /// One for each date.
    pub values: Vec<f64>,
}

impl Lines {
    /// Draws the panels, and returns the y coordinate of the drawing's bottom edge.
    pub(super) fn draw(&self, canvas: &mut Canvas) -> f64 {
        let mut bottom = TOP + 10.0 - PANEL_GAP;
        for panel in &self.panels {
            bottom += PANEL_GAP + panel.height;
            self.draw_panel(canvas, panel, bottom);
        }
        // With more than 14 dates, labels are whole weeks apart, so that they all fall on the same weekday.
        let apart = self.dates.len().div_ceil(DATE_LABELS).max(1);
        let apart = if apart > 2 { apart.next_multiple_of(7) } else { apart };
        for (day, date) in self.dates.iter().enumerate().step_by(apart) {
            let x = self.x(day);
            canvas.line(&[(x, bottom), (x, bottom + 5.0)], Colour::Muted, 1.0);
            canvas.text(x, bottom + 17.0, Font::NOTE.centred(), date);
        }
        let width = (RIGHT - LEFT) / self.dates.len().saturating_sub(1).max(1) as f64;
        for (day, date) in self.dates.iter().enumerate() {
            let values = self.panels.iter().flat_map(|panel| &panel.lines).map(|line| self.label(line, day, ": "));
            let (left, right) = ((self.x(day) - width / 2.0).max(LEFT), (self.x(day) + width / 2.0).min(RIGHT));
            canvas.tip(
                (left, TOP + 10.0),
                (right - left, bottom - TOP - 10.0),
                [date.clone()].into_iter().chain(values),
            );
        }
        bottom + 30.0
    }

    fn label(&self, line: &Line, day: usize, gap: &str) -> String {
        marked(format!("{}{gap}{}", line.name, (line.format)(line.values[day])), day >= self.whole_days)
    }

    fn x(&self, day: usize) -> f64 {
        match self.dates.len() {
            ..=1 => (LEFT + RIGHT) / 2.0,
            days => LEFT + (RIGHT - LEFT) * day as f64 / (days - 1) as f64,
        }
    }

    fn draw_panel(&self, canvas: &mut Canvas, panel: &Panel, bottom: f64) {
        let highest = panel.lines.iter().flat_map(|line| &line.values).copied().fold(1.0, f64::max);
        let step = round_step(highest / (panel.height / 45.0).floor());
        let steps = (highest / step).ceil();
        let y = |value: f64| bottom - panel.height * value / (steps * step);
        for value in (0..=steps as u32).map(|tick| f64::from(tick) * step) {
            canvas.line(
                &[(LEFT, y(value)), (RIGHT, y(value))],
                if value == 0.0 { Colour::Muted } else { Colour::Grid },
                1.0,
            );
            canvas.text(LEFT - 8.0, y(value), Font::NOTE.right(), &(short(value) + panel.unit));
        }

        let mut label_y = f64::INFINITY;
        for line in panel.lines.iter().rev() {
            let points: Vec<_> = line.values.iter().enumerate().map(|(day, &value)| (self.x(day), y(value))).collect();
            let Some(&end) = points.last() else { continue };
            canvas.line(&points[..self.whole_days], line.colour, 2.2);
            if self.whole_days < points.len() {
                canvas.dashed_line(&points[self.whole_days.saturating_sub(1)..], line.colour, 2.2);
            }
            canvas.dot(end, line.colour);
            label_y = end.1.min(label_y - LABEL_HEIGHT);
            let label = self.label(line, points.len() - 1, " ");
            canvas.text(end.0.max(RIGHT) + 10.0, label_y, Font::STRONG.coloured(line.colour), &label);
        }
    }
}

/// Rounds `least` up to the next of 1, 2, 5, 10, 20, 50, and so on.
pub fn round_step(least: f64) -> f64 {
    let power = 10f64.powi(least.max(1.0).log10() as i32);
    power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least).unwrap_or(10.0)
}

pub fn short(value: f64) -> String {
    match value {
        1e9.. => format!("{}B", value / 1e9),
        1e6.. => format!("{}M", value / 1e6),
        1e3.. => format!("{}k", value / 1e3),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_have_round_whole_steps() {
        let steps = [0.2, 1.0, 1.1, 4.0, 7.0, 1_000.0, 1_200.0, 3e6, 8e8].map(|least| short(round_step(least)));
        assert_eq!(steps, ["1", "1", "2", "5", "10", "1k", "2k", "5M", "1B"]);
    }
}
