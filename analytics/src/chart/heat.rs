//! Heat maps of percentages, drawn as an SVG chart or as a table in a terminal.

use super::{
    MARGIN, TOP, WIDTH,
    canvas::{Canvas, Colour, Font},
};
use crate::{
    figures::{grouped, marked, percent},
    table::{Cell, Table},
};

const ROW_HEIGHT: f64 = 28.0;
const LABEL_WIDTH: f64 = 340.0;

pub struct HeatMap {
    /// The headings of the label column, the size column, and then each column of tiles.
    pub headings: Vec<String>,
    pub rows: Vec<HeatRow>,
}

pub struct HeatRow {
    pub label: String,
    pub size: u64,
    /// A row may have fewer tiles than there are columns.
    pub tiles: Vec<Tile>,
}

pub struct Tile {
    /// A fraction from 0 to 1, or `None` if the denominator is zero.
    pub share: Option<f64>,
    /// Whether the tile covers an incomplete period, which is marked with an asterisk.
    pub partial: bool,
    /// The counts behind the share, shown when the tile is pointed at.
    pub detail: String,
}

impl Tile {
    fn text(&self) -> String {
        marked(self.share.map_or("-".into(), percent), self.partial)
    }
}

impl HeatMap {
    /// Returns a function that gives a tile's colour intensity, from 0 to 1. The scale ignores tiles of 100%, which
    /// usually compare a set with itself and would make all the other tiles pale.
    fn scale(&self) -> impl Fn(&Tile) -> f64 {
        let shares = self.rows.iter().flat_map(|row| &row.tiles).filter_map(|tile| tile.share);
        let hottest = shares.filter(|&share| share < 1.0).fold(f64::MIN_POSITIVE, f64::max);
        move |tile| match tile.share.unwrap_or_default() {
            1.0.. => 1.0,
            share => 0.85 * share / hottest,
        }
    }

    pub fn table(&self) -> Table {
        let heat = self.scale();
        let cells = |row: &HeatRow| {
            let tiles = row.tiles.iter().map(|tile| Cell::Heat(tile.text(), heat(tile)));
            [Cell::Text(row.label.clone()), Cell::Figure(grouped(row.size))].into_iter().chain(tiles).collect()
        };
        Table { headings: self.headings.clone(), rows: self.rows.iter().map(cells).collect() }
    }

    /// Draws the heat map, and returns the chart's width and the y coordinate of the drawing's bottom edge.
    pub(super) fn draw(&self, canvas: &mut Canvas) -> (f64, f64) {
        let widest = |width: fn(&HeatRow) -> f64| self.rows.iter().map(width).fold(44.0, f64::max);
        let label_width = widest(|row| Font::BODY.width(&row.label)).min(LABEL_WIDTH);
        let sizes_end = MARGIN + label_width + 16.0 + widest(|row| Font::BODY.width(&grouped(row.size)));
        let left = sizes_end + 14.0;
        let columns = (self.headings.len() - 2) as f64;
        let tile_width = ((WIDTH - MARGIN - left) / columns).clamp(50.0, 160.0);
        let middle = |column: usize| left + (column as f64 + 0.5) * tile_width;

        canvas.text(MARGIN, TOP + 12.0, Font::STRONG, &self.headings[0]);
        canvas.text(sizes_end, TOP + 12.0, Font::STRONG.right(), &self.headings[1]);
        for (column, heading) in self.headings[2..].iter().enumerate() {
            canvas.text(middle(column), TOP + 12.0, Font::STRONG.centred(), heading);
        }

        let (heat, mut top) = (self.scale(), TOP + ROW_HEIGHT);
        for row in &self.rows {
            let y = top + ROW_HEIGHT / 2.0;
            canvas.text(MARGIN, y, Font::BODY, &Font::BODY.fit(&row.label, label_width));
            canvas.text(sizes_end, y, Font::NOTE.right(), &grouped(row.size));
            for (column, tile) in row.tiles.iter().enumerate() {
                let shade = Shade::of(heat(tile));
                let corner = (middle(column) - tile_width / 2.0 + 1.0, top + 1.0);
                let size = (tile_width - 2.0, ROW_HEIGHT - 2.0);
                canvas.tile(corner, size, 0.05 + 0.95 * shade.0);
                let font = Font::BODY.centred().coloured(if shade.is_dark() { Colour::Bright } else { Colour::Ink });
                canvas.text(middle(column), y, font, &tile.text());
                canvas.tip(corner, size, [row.label.clone(), tile.detail.clone()]);
            }
            top += ROW_HEIGHT;
        }
        (WIDTH.max(left + columns * tile_width + MARGIN), top)
    }
}

/// A blue, from nearly white at 0 to dark at 1.
pub struct Shade(f64);

impl Shade {
    pub fn of(heat: f64) -> Self {
        Self(heat.clamp(0.0, 1.0))
    }

    fn is_dark(&self) -> bool {
        self.0 > 0.66
    }

    /// Returns the ANSI attributes for a background from the standard 256-colour palette, and a contrasting foreground.
    pub fn terminal_attributes(&self) -> String {
        const BLUES: [u8; 9] = [255, 195, 153, 117, 75, 32, 26, 25, 18];
        let step = (self.0 * 8.0).round() as usize;
        format!("48;5;{};38;5;{}", BLUES[step], if step > 4 { 231 } else { 16 })
    }
}
