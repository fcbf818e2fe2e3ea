//! Horizontal bar charts. Each bar is drawn below its label, and scaled relative to the longest bar.

use super::{
    MARGIN, TOP, WIDTH,
    canvas::{Canvas, Colour, Font},
};
use crate::figures::grouped;

const ROW_HEIGHT: f64 = 58.0;
const BAR_HEIGHT: f64 = 26.0;
/// The least room for a value, to the right of its bar.
const COUNT_WIDTH: f64 = 112.0;

pub struct Bar {
    pub label: String,
    /// A negative value is drawn as long as its opposite, in another colour.
    pub value: f64,
    /// The value as it is shown.
    pub text: String,
    /// Shown above the bar's right end.
    pub remark: String,
    /// The value of a paler bar that is drawn behind the main bar, for comparison.
    pub out_of: f64,
}

impl Bar {
    pub fn of_count(label: String, count: u64) -> Self {
        Self { label, value: count as f64, text: grouped(count), remark: String::new(), out_of: 0.0 }
    }
}

/// Draws the bars, and returns the y coordinate of the drawing's bottom edge.
pub fn draw(canvas: &mut Canvas, bars: &[Bar]) -> f64 {
    let longest = bars.iter().map(|bar| bar.value.abs()).fold(0.0, f64::max);
    let full =
        WIDTH - 2.0 * MARGIN - bars.iter().map(|bar| Font::STRONG.width(&bar.text) + 12.0).fold(COUNT_WIDTH, f64::max);
    let mut y = TOP;
    for bar in bars {
        let label_room = full - Font::NOTE.width(&bar.remark) - 16.0;
        canvas.text(MARGIN, y + 10.0, Font::BODY, &Font::BODY.fit(&bar.label, label_room));
        canvas.text(MARGIN + full, y + 10.0, Font::NOTE.right(), &bar.remark);

        let corner = (MARGIN, y + 22.0);
        canvas.rectangle(corner, (full, BAR_HEIGHT), Colour::Track);
        for (value, fill) in [(bar.out_of, Colour::Pale), (bar.value, Colour::Blue), (-bar.value, Colour::Orange)] {
            if value > 0.0 {
                canvas.rectangle(corner, ((full * value / longest).max(2.0), BAR_HEIGHT), fill);
            }
        }
        canvas.text(WIDTH - MARGIN, corner.1 + BAR_HEIGHT / 2.0, Font::STRONG.right(), &bar.text);
        let lines = [&bar.label, &bar.text, &bar.remark].into_iter().filter(|line| !line.is_empty()).cloned();
        canvas.tip((MARGIN, y), (WIDTH - 2.0 * MARGIN, ROW_HEIGHT - 6.0), lines);
        y += ROW_HEIGHT;
    }
    y
}
