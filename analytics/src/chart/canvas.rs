//! The few SVG elements that charts are made of. All text passes through `escape`, and none is put in an attribute.

use bitshard_query::printable;

use super::clip;

/// Each element has its colour's name as its class, by which a page can give the chart a dark theme.
#[derive(Clone, Copy)]
pub enum Colour {
    Ink,
    Muted,
    Grid,
    /// What a bar runs on.
    Track,
    Pale,
    Blue,
    Teal,
    Purple,
    Orange,
    /// A heat map's tiles, which differ in opacity.
    Heat,
    /// Text on a dark tile.
    Bright,
}

impl Colour {
    /// Returns the attributes that paint the `fill` or the `stroke`.
    fn paint(self, property: &str) -> String {
        let (class, value) = match self {
            Self::Ink => ("ink", "#1f2933"),
            Self::Muted => ("muted", "#616e7c"),
            Self::Grid => ("grid", "#e4e7eb"),
            Self::Track => ("track", "#f3f5f7"),
            Self::Pale => ("pale", "#cfe0f7"),
            Self::Blue => ("blue", "#2563c9"),
            Self::Teal => ("teal", "#0e8a7d"),
            Self::Purple => ("purple", "#7a4fc4"),
            Self::Orange => ("orange", "#b8560f"),
            Self::Heat => ("heat", "#0b4dbf"),
            Self::Bright => ("bright", "#ffffff"),
        };
        format!(r#"class="{class}" {property}="{value}""#)
    }
}

#[derive(Clone, Copy)]
pub struct Font {
    size: f64,
    weight: u32,
    colour: Colour,
    anchor: &'static str,
}

impl Font {
    pub const BODY: Self = Self { size: 12.0, weight: 400, colour: Colour::Ink, anchor: "start" };
    pub const NOTE: Self = Self::BODY.coloured(Colour::Muted);
    pub const STRONG: Self = Self { weight: 600, ..Self::BODY };
    pub const TITLE: Self = Self { size: 20.0, ..Self::STRONG };

    pub const fn coloured(self, colour: Colour) -> Self {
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

type Point = (f64, f64);

#[derive(Default)]
pub struct Canvas {
    elements: Vec<String>,
}

impl Canvas {
    /// Draws one line of text, vertically centred on `y`.
    pub fn text(&mut self, x: f64, y: f64, font: Font, text: &str) {
        let Font { size, weight, colour, anchor } = font;
        let (y, text, fill) = (y + size * 0.35, escape(text), colour.paint("fill"));
        let style = format!(r#"font-size="{size}" font-weight="{weight}" {fill} text-anchor="{anchor}""#);
        self.elements.push(format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{text}</text>"#));
    }

    pub fn rectangle(&mut self, corner: Point, size: Point, colour: Colour) {
        self.elements.push(format!(r#"<rect {} rx="3" {}/>"#, frame(corner, size), colour.paint("fill")));
    }

    pub fn tile(&mut self, corner: Point, size: Point, opacity: f64) {
        let (frame, fill) = (frame(corner, size), Colour::Heat.paint("fill"));
        self.elements.push(format!(r#"<rect {frame} rx="3" {fill} fill-opacity="{opacity:.2}"/>"#));
    }

    /// Covers an area with an invisible rectangle, which shows these lines when it is pointed at.
    pub fn tip(&mut self, corner: Point, size: Point, lines: impl IntoIterator<Item = String>) {
        let (frame, lines) =
            (frame(corner, size), Vec::from_iter(lines.into_iter().map(|line| escape(&line))).join("\n"));
        self.elements.push(format!(r#"<rect {frame} class="tip" fill-opacity="0"><title>{lines}</title></rect>"#));
    }

    pub fn line(&mut self, points: &[Point], colour: Colour, width: f64) {
        self.polyline(points, colour, width, "");
    }

    pub fn dashed_line(&mut self, points: &[Point], colour: Colour, width: f64) {
        self.polyline(points, colour, width, r#" stroke-dasharray="3 4""#);
    }

    fn polyline(&mut self, points: &[Point], colour: Colour, width: f64, dashes: &str) {
        let points = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ");
        let stroke = format!(r#"{} stroke-width="{width}" stroke-linejoin="round""#, colour.paint("stroke"));
        self.elements.push(format!(r#"<polyline points="{points}" fill="none" {stroke}{dashes}/>"#));
    }

    pub fn dot(&mut self, (x, y): Point, colour: Colour) {
        self.elements.push(format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" {}/>"#, colour.paint("fill")));
    }

    /// Adds another drawing, moved down by `distance`.
    pub fn append(&mut self, other: Self, distance: f64) {
        self.elements.push(format!(r#"<g transform="translate(0 {distance:.1})">{}</g>"#, other.elements.join("\n")));
    }

    /// Returns a document with a white background, so that it is readable on any page.
    pub fn finish(self, width: f64, height: f64, description: &str) -> String {
        let (description, elements) = (escape(description), self.elements.join("\n"));
        let size = format!(r#"width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}""#);
        let font = r#"font-family="-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif""#;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} role=\"img\" {font}>\n<title>{description}</title>\n\
             <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#ffffff\"/>\n{elements}\n</svg>\n"
        )
    }

    /// Returns an area of the drawing as an element for a web page, which gives it its font and background.
    pub fn finish_inline(self, (x, y): Point, (width, height): Point) -> String {
        let size = format!(r#"width="{width:.0}" height="{height:.0}" viewBox="{x:.0} {y:.0} {width:.0} {height:.0}""#);
        // A wider one would have to shrink until its text could not be read.
        let class = if width <= 1000.0 { "fits" } else { "wide" };
        format!(r#"<svg class="{class}" {size}>{}</svg>"#, self.elements.concat())
    }
}

fn frame((x, y): Point, (width, height): Point) -> String {
    format!(r#"x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}""#)
}

/// Escapes text for XML. `printable` takes care of the characters that XML forbids, by writing escape sequences.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
