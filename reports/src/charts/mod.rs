//! Figures go in, and [`Chart`]s come out: plain values, which `draw` turns into SVG with plotters.
//!
//! No chart tells two things apart by colour alone: the second side is dashed, or drawn with crosses.

mod axis;
mod draw;
mod frontier;
mod load;
mod scenario;
mod sweep;
mod timeline;

pub use frontier::frontiers;
pub use load::against_load;
pub use scenario::{changes, of_scenario};
pub use sweep::sweeps;
pub use timeline::{Room, history};

use axis::Axis;

/// Each side's ink, line and dot: the base's, then the candidate's.
const SIDES: [(Ink, Shape, Shape); 2] =
    [(Ink::Blue, Shape::Line, Shape::Dots), (Ink::Red, Shape::Dashes, Shape::Crosses)];

pub struct Chart {
    pub title: String,
    /// The page that says more.
    pub link: Option<String>,
    pub x: Axis,
    pub y: Axis,
    /// Later ones are drawn on top.
    pub marks: Vec<Mark>,
    pub spots: Vec<Spot>,
    /// The width in pixels of a chart that needs more than the usual, and scrolls.
    pub width: Option<u32>,
}

#[derive(Clone, Copy)]
enum Place {
    Point(f64, f64),
    /// An upright strip that reaches half a unit to either side, so that strips at whole numbers do not overlap.
    Strip(f64),
}

/// A part of a chart that shows a text when the pointer rests on it, and may lead somewhere.
pub struct Spot {
    at: Place,
    text: String,
    link: Option<String>,
}

pub struct Mark {
    /// Its entry in the legend. Marks with one name share it.
    name: Option<String>,
    ink: Ink,
    shape: Shape,
    points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy)]
enum Ink {
    Blue,
    Red,
    Strong,
    Faint,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Line,
    Hairline,
    Dashes,
    Dots,
    Crosses,
    Rings,
    /// A pale area within its points.
    Band,
}

impl Chart {
    fn new(title: String, x: Axis, y: Axis, mut marks: Vec<Mark>) -> Self {
        marks.retain(|mark| !mark.points.is_empty());
        Self { title, link: None, x, y, marks, spots: Vec::new(), width: None }
    }
}

impl Mark {
    fn new(ink: Ink, shape: Shape, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: None, ink, shape, points: points.into_iter().collect() }
    }

    fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

fn xs(marks: &[Mark]) -> impl Iterator<Item = f64> {
    marks.iter().flat_map(|mark| &mark.points).map(|point| point.0)
}

fn ys(marks: &[Mark]) -> impl Iterator<Item = f64> {
    marks.iter().flat_map(|mark| &mark.points).map(|point| point.1)
}
