//! SVG charts. Each is self-contained, with no script, font or link. A part of a chart shows its exact values when it is
//! pointed at.

mod bars;
mod canvas;
mod columns;
mod heat;
mod intervals;
mod lines;

use self::canvas::{Canvas, Font};
pub use self::{
    bars::Bar,
    canvas::Colour,
    columns::{Columns, Series},
    heat::{HeatMap, HeatRow, Shade, Tile},
    intervals::Interval,
    lines::{Line, Lines, Panel, round_step},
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
    Columns(Columns),
    Intervals(Vec<Interval>),
    /// Charts below each other, each with its heading, and how many more were left out.
    Several(Vec<(String, Chart)>, usize),
}

impl Chart {
    /// Puts the charts of a breakdown's groups together. If each is one bar, they make one chart, of any length.
    pub fn of_groups(mut charts: Vec<(String, Self)>, most: usize) -> Self {
        if charts.iter().all(|(_, chart)| matches!(chart, Self::Bars(bars) if bars.len() == 1)) {
            let bar = |(label, chart)| {
                if let Self::Bars(mut bars) = chart { Some(Bar { label, ..bars.pop()? }) } else { None }
            };
            return Self::Bars(charts.into_iter().filter_map(bar).collect());
        }
        let left_out = charts.len().saturating_sub(most);
        charts.truncate(most);
        Self::Several(charts, left_out)
    }

    /// Returns how many days, tiles, bars or columns the chart has.
    pub fn marks(&self) -> usize {
        match self {
            Self::Lines(lines) => lines.dates.len(),
            Self::Heat(map) => map.rows.iter().map(|row| row.tiles.len()).sum(),
            Self::Bars(bars) => bars.len(),
            Self::Columns(columns) => columns.labels.len(),
            Self::Intervals(rows) => rows.len(),
            Self::Several(charts, _) => charts.iter().map(|(_, chart)| chart.marks()).sum(),
        }
    }

    /// Draws all but the titles and notes, and returns the width and the y coordinate of the bottom edge.
    fn draw_on(&self, canvas: &mut Canvas) -> (f64, f64) {
        match self {
            Self::Lines(lines) => (WIDTH, lines.draw(canvas)),
            Self::Heat(map) => map.draw(canvas),
            Self::Bars(bars) => (WIDTH, bars::draw(canvas, bars)),
            Self::Columns(columns) => (WIDTH, columns.draw(canvas)),
            Self::Intervals(rows) => (WIDTH, intervals::draw(canvas, rows)),
            Self::Several(charts, left_out) => {
                let (mut width, mut bottom) = (WIDTH, TOP);
                for (heading, chart) in charts {
                    let mut own = Canvas::default();
                    let (own_width, own_bottom) = chart.draw_on(&mut own);
                    canvas.text(MARGIN, bottom + 14.0, Font::STRONG, &Font::STRONG.fit(heading, WIDTH - 2.0 * MARGIN));
                    canvas.append(own, bottom + 32.0 - TOP);
                    (width, bottom) = (width.max(own_width), bottom + 44.0 + own_bottom - TOP);
                }
                if *left_out > 0 {
                    bottom += 20.0;
                    canvas.text(
                        MARGIN,
                        bottom - 6.0,
                        Font::NOTE,
                        &format!("Groups not drawn: {left_out}. A limit picks the largest."),
                    );
                }
                (width, bottom)
            }
        }
    }

    /// Draws the chart for a web page, which has the titles and notes itself.
    pub fn draw_inline(&self) -> String {
        let mut canvas = Canvas::default();
        let ((width, bottom), (left, top)) = (self.draw_on(&mut canvas), (MARGIN - 2.0, TOP - 4.0));
        canvas.finish_inline((left, top), (width - 2.0 * left, bottom - top))
    }

    pub fn draw(&self, title: &str, subtitle: &str, notes: impl Iterator<Item = String>) -> String {
        let mut canvas = Canvas::default();
        let (width, mut bottom) = self.draw_on(&mut canvas);
        let room = width - 2.0 * MARGIN;
        canvas.text(MARGIN, 36.0, Font::TITLE, title);
        canvas.text(MARGIN, 60.0, Font::NOTE, &Font::NOTE.fit(subtitle, room));
        for note in notes {
            bottom += 28.0;
            canvas.text(MARGIN, bottom - 6.0, Font::NOTE, &Font::NOTE.fit(&note, room));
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
