//! SVG charts. Each is self-contained, with no script, font or link, and has a white background so that it is readable
//! on any page.

mod bars;
mod canvas;
mod heat;
mod lines;

use self::canvas::{Canvas, Font};
pub use self::{
    bars::Bar,
    heat::{HeatMap, HeatRow, Shade, Tile},
    lines::{Line, Lines, Panel},
};

const MARGIN: f64 = 28.0;
/// The width of a chart that does not grow with its data.
const WIDTH: f64 = 880.0;
/// The y coordinate at which the drawing starts, below the titles.
const TOP: f64 = 84.0;

pub enum Chart {
    Lines(Lines),
    Heat(HeatMap),
    Bars(Vec<Bar>),
}

impl Chart {
    pub fn draw(&self, title: &str, subtitle: &str, note: Option<&str>) -> String {
        let mut canvas = Canvas::default();
        let (width, mut bottom) = match self {
            Self::Lines(lines) => (WIDTH, lines.draw(&mut canvas)),
            Self::Heat(map) => map.draw(&mut canvas),
            Self::Bars(bars) => (WIDTH, bars::draw(&mut canvas, bars)),
        };
        let room = width - 2.0 * MARGIN;
        canvas.text(MARGIN, 36.0, Font::TITLE, title);
        canvas.text(MARGIN, 60.0, Font::NOTE, &Font::NOTE.fit(subtitle, room));
        if let Some(note) = note {
            bottom += 28.0;
            canvas.text(MARGIN, bottom - 6.0, Font::NOTE, &Font::NOTE.fit(note, room));
        }
        canvas.finish(width, bottom + MARGIN - 8.0, &format!("{title}: {subtitle}"))
    }
}

/// Shortens `text` to at most `length` characters, ending with an ellipsis if anything was cut.
pub fn clip(text: &str, length: usize) -> String {
    if text.chars().count() <= length {
        return text.to_owned();
    }
    text.chars().take(length.saturating_sub(1)).chain(['…']).collect()
}
