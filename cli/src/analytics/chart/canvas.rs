//! The few SVG elements that charts are made of. All text passes through `escape`, and none is put in an attribute.

use bitshard_query::printable;

use super::clip;

pub const INK: &str = "#1f2933";
pub const MUTED: &str = "#616e7c";
pub const GRID: &str = "#e4e7eb";
pub const WHITE: &str = "#ffffff";

#[derive(Clone, Copy)]
pub struct Font {
    size: f64,
    weight: u32,
    colour: &'static str,
    anchor: &'static str,
}

impl Font {
    pub const BODY: Self = Self { size: 12.0, weight: 400, colour: INK, anchor: "start" };
    pub const NOTE: Self = Self::BODY.coloured(MUTED);
    pub const STRONG: Self = Self { weight: 600, ..Self::BODY };
    pub const TITLE: Self = Self { size: 20.0, ..Self::STRONG };

    pub const fn coloured(self, colour: &'static str) -> Self {
        Self { colour, ..self }
    }

    pub const fn centred(self) -> Self {
        Self { anchor: "middle", ..self }
    }

    pub const fn right(self) -> Self {
        Self { anchor: "end", ..self }
    }

    /// Overestimates a character's width, since the SVG viewer chooses the font.
    fn character_width(self) -> f64 {
        self.size * 0.6
    }

    pub fn width(self, text: &str) -> f64 {
        printable(text).chars().count() as f64 * self.character_width()
    }

    pub fn fit(self, text: &str, width: f64) -> String {
        clip(&printable(text), (width / self.character_width()).round() as usize)
    }
}

#[derive(Default)]
pub struct Canvas {
    elements: Vec<String>,
}

impl Canvas {
    /// Draws one line of text, vertically centred on `y`.
    pub fn text(&mut self, x: f64, y: f64, font: Font, text: &str) {
        let Font { size, weight, colour, anchor } = font;
        let (y, text) = (y + size * 0.35, escape(text));
        let style = format!(r#"font-size="{size}" font-weight="{weight}" fill="{colour}" text-anchor="{anchor}""#);
        self.elements.push(format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{text}</text>"#));
    }

    pub fn rectangle(&mut self, (x, y): (f64, f64), (width, height): (f64, f64), fill: &str) {
        let frame = format!(r#"x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}""#);
        self.elements.push(format!(r#"<rect {frame} rx="3" fill="{fill}"/>"#));
    }

    pub fn line(&mut self, points: &[(f64, f64)], colour: &str, width: f64) {
        self.polyline(points, colour, width, "");
    }

    pub fn dashed_line(&mut self, points: &[(f64, f64)], colour: &str, width: f64) {
        self.polyline(points, colour, width, r#" stroke-dasharray="3 4""#);
    }

    fn polyline(&mut self, points: &[(f64, f64)], colour: &str, width: f64, dashes: &str) {
        let points = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ");
        let stroke = format!(r#"stroke="{colour}" stroke-width="{width}" stroke-linejoin="round""#);
        self.elements.push(format!(r#"<polyline points="{points}" fill="none" {stroke}{dashes}/>"#));
    }

    pub fn dot(&mut self, (x, y): (f64, f64), colour: &str) {
        self.elements.push(format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#));
    }

    /// Adds another drawing, moved down by `distance`.
    pub fn append(&mut self, other: Self, distance: f64) {
        self.elements.push(format!(r#"<g transform="translate(0 {distance:.1})">{}</g>"#, other.elements.join("\n")));
    }

    pub fn finish(self, width: f64, height: f64, description: &str) -> String {
        let (description, elements) = (escape(description), self.elements.join("\n"));
        let size = format!(r#"width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}""#);
        let font = r#"font-family="-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif""#;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} role=\"img\" {font}>\n<title>{description}</title>\n\
             <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"{WHITE}\"/>\n{elements}\n</svg>\n"
        )
    }
}

/// Escapes text for XML. `printable` takes care of the characters that XML forbids, by writing escape sequences.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
