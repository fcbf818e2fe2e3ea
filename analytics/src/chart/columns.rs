//! Stacked columns. Positive values pile up from the axis, and negative ones hang below it, where they count as positive.

use super::{
    MARGIN, TOP, WIDTH,
    canvas::{Canvas, Colour, Font},
    lines::{round_step, short},
};
use crate::figures::grouped;

const LEFT: f64 = MARGIN + 44.0;
const RIGHT: f64 = WIDTH - MARGIN;
const HEIGHT: f64 = 280.0;
/// The plot's top edge, below the legend.
const PLOT_TOP: f64 = TOP + 30.0;

pub struct Columns {
    pub labels: Vec<String>,
    /// Goes before a label where it stands alone, to say what it is.
    pub label_prefix: &'static str,
    pub series: Vec<Series>,
}

pub struct Series {
    pub name: &'static str,
    pub colour: Colour,
    /// One for each label.
    pub values: Vec<f64>,
}

impl Columns {
    /// Draws the columns, and returns the y coordinate of the drawing's bottom edge.
    pub(super) fn draw(&self, canvas: &mut Canvas) -> f64 {
        let mut x = LEFT;
        for series in &self.series {
            canvas.rectangle((x, TOP), (12.0, 12.0), series.colour);
            canvas.text(x + 18.0, TOP + 6.0, Font::BODY, series.name);
            x += 36.0 + Font::BODY.width(series.name);
        }

        let reach = |sign: f64| {
            let stack = |column: usize| self.series.iter().map(|it| (sign * it.values[column]).max(0.0)).sum::<f64>();
            (0..self.labels.len()).map(stack).fold(0.0, f64::max)
        };
        let (above, below) = (reach(1.0).max(1.0), reach(-1.0));
        let step = round_step((above + below) / 6.0);
        let (above, below) = ((above / step).ceil(), (below / step).ceil());
        let y = |value: f64| PLOT_TOP + HEIGHT * (above - value / step) / (above + below);
        for value in (-below as i32..=above as i32).map(|tick| f64::from(tick) * step) {
            canvas.line(
                &[(LEFT, y(value)), (RIGHT, y(value))],
                if value == 0.0 { Colour::Muted } else { Colour::Grid },
                1.0,
            );
            canvas.text(LEFT - 8.0, y(value), Font::NOTE.right(), &short(value.abs()));
        }

        let pitch = (RIGHT - LEFT) / self.labels.len().max(1) as f64;
        let (width, longest) =
            ((pitch * 0.7).min(80.0), self.labels.iter().map(|it| Font::NOTE.width(it)).fold(0.0, f64::max));
        for (column, label) in self.labels.iter().enumerate() {
            let (middle, mut ends) = (LEFT + (column as f64 + 0.5) * pitch, [0.0; 2]);
            for series in self.series.iter().filter(|series| series.values[column] != 0.0) {
                let (value, end) = (series.values[column], &mut ends[usize::from(series.values[column] < 0.0)]);
                let (from, to) = (y(*end), y(*end + value));
                canvas.rectangle(
                    (middle - width / 2.0, from.min(to)),
                    (width, (from - to).abs().max(1.0)),
                    series.colour,
                );
                *end += value;
            }
            let values =
                self.series.iter().map(|it| format!("{}: {}", it.name, grouped(it.values[column].abs() as u64)));
            let heading = format!("{}{label}", self.label_prefix);
            canvas.tip((middle - pitch / 2.0, PLOT_TOP), (pitch, HEIGHT), [heading].into_iter().chain(values));
            if column.is_multiple_of(((longest + 6.0) / pitch).ceil() as usize) {
                canvas.text(middle, PLOT_TOP + HEIGHT + 16.0, Font::NOTE.centred(), label);
            }
        }
        PLOT_TOP + HEIGHT + 30.0
    }
}
