//! A chart as SVG. plotters escapes the text in it, and the page's style sheet gives it dark colours.

use anyhow::Result;
use maud::html;
use plotters::coord::cartesian::Cartesian2d;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::{Axis, Chart, Ink, Mark, Place, Shape, Spot};
use crate::text::printable;

/// About a phone's width, so that text is never scaled far down.
const SIZE: (u32, u32) = (400, 250);
const SWATCH: (u32, u32) = (26, 14);
const FONT: (&str, u32) = ("sans-serif", 16);
/// No font is loaded, so a label's width is reckoned from its letters.
const LETTER_WIDTH: u32 = 8;
const LINE_HEIGHT: u32 = 20;
const RULE: RGBColor = RGBColor(0xdd, 0xe0, 0xe5);

type Area<'a> = DrawingArea<SVGBackend<'a>, Cartesian2d<Axis, Axis>>;

impl Chart {
    pub fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        let spots: String = {
            let root =
                SVGBackend::with_string(&mut svg, (self.width.unwrap_or(SIZE.0), SIZE.1)).into_drawing_area();
            let room_for = |axis: &Axis| if axis.title.is_empty() { 0 } else { LINE_HEIGHT };
            let longest = self.y.ticks.iter().map(|tick| tick.1.chars().count()).max().unwrap_or(0) as u32;
            let y_labels = LETTER_WIDTH * longest + 14 + room_for(&self.y);
            // A wide chart opens scrolled to its right end, so it has the scale there too.
            let is_wide = self.width.is_some();
            let mut chart = ChartBuilder::on(&root)
                .margin_top(10)
                .margin_right(if is_wide { 0 } else { 22 })
                .x_label_area_size(LINE_HEIGHT + 4 + room_for(&self.x))
                .y_label_area_size(y_labels)
                .right_y_label_area_size(if is_wide { y_labels } else { 0 })
                .build_cartesian_2d(self.x.clone(), self.y.clone())?;
            chart
                .configure_mesh()
                .bold_line_style(RULE)
                .axis_style(RULE)
                .label_style(FONT)
                .x_label_formatter(&|at| label(&self.x, *at))
                .x_desc(&self.x.title)
                .y_desc(&self.y.title)
                .draw()?;
            self.marks.iter().try_for_each(|mark| mark.draw(chart.plotting_area()))?;
            root.present()?;
            self.spots.iter().map(|spot| spot.svg(chart.plotting_area(), &self.x)).collect()
        };
        Ok(svg.replace("</svg>", &(spots + "</svg>")))
    }

    /// Each name, with a sample of its mark as SVG.
    pub fn legend(&self) -> Result<Vec<(&str, String)>> {
        let mut entries: Vec<(&str, String)> = Vec::new();
        for (name, mark) in self.marks.iter().filter_map(|mark| Some((mark.name.as_deref()?, mark))) {
            if entries.iter().all(|entry| entry.0 != name) {
                entries.push((name, mark.swatch()?));
            }
        }
        Ok(entries)
    }
}

/// Ticks along the bottom may be versions, which users name.
fn label(axis: &Axis, at: f64) -> String {
    printable(&plotters::coord::ranged1d::ValueFormatter::format_ext(axis, &at))
}

impl Spot {
    /// plotters has no titles or links, so they lie on top of its drawing.
    fn svg(&self, area: &Area, axis: &Axis) -> String {
        let title = html! { title { (printable(&self.text)) } };
        let shape = match self.at {
            Place::Point(x, y) => {
                let (x, y) = area.map_coordinate(&(x, y));
                html! { circle.spot cx=(x) cy=(y) r="7" { (title) } }
            }
            // A strip may be a fraction of a pixel wide, and plotters gives only whole pixels.
            Place::Strip(at) => {
                let (across, down) = area.get_pixel_range();
                let width = f64::from(across.end - across.start) / (axis.span.end - axis.span.start);
                let left = f64::from(across.start) + (at - 0.5 - axis.span.start) * width;
                let [left, width] = [left, width].map(|pixels| format!("{pixels:.2}"));
                html! { rect.spot x=(left) y=(down.start) width=(width) height=(down.end - down.start) { (title) } }
            }
        };
        html! { @if let Some(link) = &self.link { a href=(link) { (shape) } } @else { (shape) } }
            .into_string()
    }
}

impl Mark {
    fn swatch(&self) -> Result<String> {
        let points = match self.shape {
            Shape::Line | Shape::Hairline | Shape::Dashes => vec![(0.0, 0.5), (1.0, 0.5)],
            Shape::Band => vec![(0.0, 0.2), (1.0, 0.2), (1.0, 0.8), (0.0, 0.8)],
            _ => vec![(0.5, 0.5)],
        };
        let (mut svg, axis) = (String::new(), Axis::with_ticks("", 0.0..1.0, Vec::new()));
        {
            let root = SVGBackend::with_string(&mut svg, SWATCH).into_drawing_area();
            let area = root.apply_coord_spec(Cartesian2d::new(axis.clone(), axis, root.get_pixel_range()));
            Self::new(self.ink, self.shape, points).draw(&area)?;
            root.present()?;
        }
        Ok(svg)
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let colour = match self.ink {
            Ink::Blue => RGBColor(0x00, 0x72, 0xb2),
            Ink::Red => RGBColor(0xc2, 0x4f, 0x00),
            Ink::Strong => RGBColor(0x1c, 0x20, 0x26),
            Ink::Faint => RGBColor(0x5a, 0x62, 0x6e),
        };
        let (pen, mut points) = (colour.stroke_width(2), self.points.iter().copied());
        Ok(match self.shape {
            Shape::Line => area.draw(&PathElement::new(self.points.clone(), pen)),
            Shape::Hairline => area.draw(&PathElement::new(self.points.clone(), colour)),
            Shape::Dashes => area.draw(&DashedPathElement::new(points, 6, 4, pen)),
            Shape::Dots => {
                points.try_for_each(|at| area.draw(&Circle::new(at, 3, colour.mix(0.75).filled())))
            }
            Shape::Band => area.draw(&Polygon::new(self.points.clone(), colour.mix(0.15))),
            Shape::Crosses => points.try_for_each(|at| area.draw(&Cross::new(at, 3, pen))),
            Shape::Rings => points.try_for_each(|at| area.draw(&Circle::new(at, 6, pen))),
        }?)
    }
}
