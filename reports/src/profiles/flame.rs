//! A differential flame graph: each frame is as wide as its time in the candidate, and as red as its own time rose.

use anyhow::Result;
use formats::pattern;
use inferno::flamegraph::color::{BackgroundColor, Color, StrokeColor};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::diff::ProfileDiff;

/// inferno takes whole counts, so figures are given to it in thousandths.
const SCALE: f64 = 1e3;
const WIDTH: usize = 1200;

impl ProfileDiff {
    /// Whether the candidate has any time to draw.
    pub fn has_flame_graph(&self) -> bool {
        self.stacks.values().any(|[_, candidate]| candidate * SCALE >= 1.0)
    }

    /// An SVG file with zoom and search, which loads nothing.
    pub fn flame_graph(&self) -> Result<String> {
        self.draw(Options::default())
    }

    /// An `<svg>` element for a page, which runs no script.
    pub fn still_flame_graph(&self) -> Result<String> {
        let mut options = Options::default();
        (options.no_javascript, options.image_width) = (true, Some(WIDTH));
        let scripted = pattern!(
            r#"(?s)<\?xml.*?\?>|<!DOCTYPE.*?>|<!--.*?-->|<script.*?</script>| onload="init\(evt\)"| xmlns(:\w+)?="[^"<>]*""#
        );
        Ok(scripted.replace_all(&self.draw(options)?, "").into())
    }

    fn draw(&self, mut options: Options) -> Result<String> {
        let simulated = self.simulated.mark();
        options.title =
            format!("{}: red is slower in the candidate, and blue is faster{simulated}", self.source);
        options.count_name = self.unit.words().into();
        // A frame that did not change is white, and needs an outline.
        options.stroke_color = StrokeColor::Color(Color { r: 200, g: 200, b: 200 });
        options.bgcolors = Some(BackgroundColor::Grey);
        (options.text_truncate_direction, options.min_width) = (TextTruncateDirection::Right, 0.2);
        let total = |side: usize| self.stacks.values().map(|times| times[side]).sum::<f64>();
        // Counts as large as a profiler's cycles must still add up within 64 bits.
        let scale = SCALE.min(1e15 / total(0).max(total(1)));
        options.factor = 1.0 / scale;
        let line = |(stack, [base, candidate]): (&String, &[f64; 2])| {
            // inferno would take a line that begins with "# " for a comment.
            let escape = if stack.starts_with('#') { "\\" } else { "" };
            format!("{escape}{stack} {:.0} {:.0}", base * scale, candidate * scale)
        };
        let (lines, mut svg): (Vec<_>, _) = (self.stacks.iter().map(line).collect(), Vec::new());
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
        Ok(String::from_utf8(svg)?)
    }
}
