//! Differences with their intervals, on one axis whose middle is zero.

use super::{
    MARGIN, TOP, WIDTH,
    canvas::{Canvas, Colour, Font},
};

const ROW_HEIGHT: f64 = 52.0;
const LEFT: f64 = MARGIN + 280.0;
const RIGHT: f64 = WIDTH - MARGIN - 50.0;

pub struct Interval {
    pub label: String,
    pub remark: String,
    /// Shown when the row is pointed at.
    pub detail: String,
    /// The low end, the difference and the high end. A row without them has only its label.
    pub range: Option<[f64; 3]>,
}

/// Draws the rows, and returns the y coordinate of the drawing's bottom edge.
pub fn draw(canvas: &mut Canvas, rows: &[Interval]) -> f64 {
    let reach = rows.iter().flat_map(|row| row.range).flatten().map(f64::abs).fold(f64::MIN_POSITIVE, f64::max);
    let (x, bottom) =
        (|value: f64| (LEFT + RIGHT + (RIGHT - LEFT) * (value / reach)) / 2.0, TOP + ROW_HEIGHT * rows.len() as f64);
    canvas.dashed_line(&[(x(0.0), TOP), (x(0.0), bottom)], Colour::Muted, 1.0);
    canvas.text(x(0.0), bottom + 12.0, Font::NOTE.centred(), "no difference");
    for (index, row) in rows.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * (index as f64 + 0.5);
        canvas.text(MARGIN, y - 8.0, Font::STRONG, &Font::STRONG.fit(&row.label, LEFT - MARGIN - 60.0));
        canvas.text(MARGIN, y + 10.0, Font::NOTE, &row.remark);
        canvas.tip(
            (MARGIN, y - ROW_HEIGHT / 2.0),
            (WIDTH - 2.0 * MARGIN, ROW_HEIGHT),
            [row.label.clone(), row.detail.clone()],
        );
        let Some([low, value, high]) = row.range else { continue };
        let colour = if low > 0.0 {
            Colour::Teal
        } else if high < 0.0 {
            Colour::Orange
        } else {
            Colour::Muted
        };
        canvas.line(&[(x(low), y), (x(high), y)], colour, 2.2);
        canvas.dot((x(value), y), colour);
        canvas.text(x(value), y - 14.0, Font::STRONG.coloured(colour).centred(), &format!("{value:+.2}"));
        canvas.text(x(low) - 6.0, y, Font::NOTE.right(), &format!("{low:+.2}"));
        canvas.text(x(high) + 6.0, y, Font::NOTE, &format!("{high:+.2}"));
    }
    bottom + 26.0
}
