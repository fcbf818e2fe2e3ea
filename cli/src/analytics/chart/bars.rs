//! Horizontal bar charts. Each bar is drawn below its label, and scaled relative to the longest bar.

use super::{
    MARGIN, TOP, WIDTH,
    canvas::{Canvas, Font},
};
use crate::analytics::output::{grouped, share};

const ROW_HEIGHT: f64 = 58.0;
const BAR_HEIGHT: f64 = 26.0;
/// The room for a count, to the right of its bar.
const COUNT_WIDTH: f64 = 112.0;

pub struct Bar {
    pub label: String,
    pub count: u64,
    /// Shown above the bar's right end.
    pub remark: String,
    /// The count of a paler bar that is drawn behind the main bar, for comparison.
    pub out_of: u64,
}

/// Draws the bars, and returns the y coordinate of the drawing's bottom edge.
pub fn draw(canvas: &mut Canvas, bars: &[Bar]) -> f64 {
    let longest = bars.iter().map(|bar| bar.count).max().unwrap_or_default();
    let full = WIDTH - 2.0 * MARGIN - COUNT_WIDTH;
    let mut y = TOP;
    for bar in bars {
        let label_room = full - Font::NOTE.width(&bar.remark) - 16.0;
        canvas.text(MARGIN, y + 10.0, Font::BODY, &Font::BODY.fit(&bar.label, label_room));
        canvas.text(MARGIN + full, y + 10.0, Font::NOTE.right(), &bar.remark);

        let corner = (MARGIN, y + 22.0);
        canvas.rectangle(corner, (full, BAR_HEIGHT), "#f3f5f7");
        for (count, fill) in [(bar.out_of, "#cfe0f7"), (bar.count, "#2563c9")] {
            if count > 0 {
                canvas.rectangle(corner, ((full * share(count, longest)).max(2.0), BAR_HEIGHT), fill);
            }
        }
        canvas.text(WIDTH - MARGIN, corner.1 + BAR_HEIGHT / 2.0, Font::STRONG.right(), &grouped(bar.count));
        y += ROW_HEIGHT;
    }
    y
}
