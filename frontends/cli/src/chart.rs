//! Line charts with logarithmic axes, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::element::DashedPathElement;
use plotters::prelude::*;

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Point = (u64, f64);

pub const FONT: &str = "sans-serif";
/// Each as it is drawn, and as a dark page shows it. They are near to Okabe and Ito's, which readers who are
/// colour-blind can tell apart.
pub const COLOURS: [[u32; 2]; 8] = [
    [0x0072b2, 0x4da3e8],
    [0xd55e00, 0xf0803c],
    [0x009e73, 0x2fc99b],
    [0xc2569b, 0xe58fc4],
    [0xb88600, 0xf0e442],
    [0x332288, 0xa08cff],
    [0x3a9bbf, 0xa5e3f7],
    [0x6b6b6b, 0xb4b4b4],
];
const MOST_X_LABELS: u32 = 7;

/// What the upright axis shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    BytesPerSecond,
    /// From 0 to 100, and the only one that is not logarithmic.
    Percent,
}

pub struct Chart<'a> {
    pub caption: String,
    pub x_label: fn(u64) -> String,
    pub y_title: &'a str,
    pub unit: Unit,
    /// The points that the axes take in. Charts that are given the same can be compared by eye.
    pub frame: &'a [Point],
    /// Each with the number of its [stroke](draw_line).
    pub lines: Vec<(usize, Vec<Point>)>,
    /// Whether each point of a line is marked.
    pub has_dots: bool,
    /// Points to single out.
    pub rings: Vec<Point>,
}

/// The SVG of what `draw` draws, on no background.
pub fn render(size: (u32, u32), draw: impl FnOnce(&Area<'_>) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        draw(&page)?;
        page.present()?;
    }
    Ok(svg)
}

impl Chart<'_> {
    pub fn draw(&self, area: &Area<'_>) -> Result<()> {
        let place = |&(x, y): &Point| (x.max(1) as f64, y);
        let (xs, ys): (Vec<_>, Vec<_>) = self.frame.iter().map(place).unzip();
        let upright = if self.unit == Unit::Percent { Axis::percent() } else { Axis::decimal(&ys) };
        let mut chart = ChartBuilder::on(area)
            .caption(&self.caption, (FONT, 18))
            .margin(10)
            .margin_right(28)
            .x_label_area_size(25)
            .y_label_area_size(if self.y_title.is_empty() { 66 } else { 78 })
            .build_cartesian_2d(Axis::binary(&xs), upright)?;
        chart
            .configure_mesh()
            .bold_line_style(BLACK.mix(0.1))
            .label_style((FONT, 15))
            .x_label_formatter(&|&x| (self.x_label)(x as u64))
            .y_label_formatter(&|&y| self.unit.show(y))
            .y_desc(self.y_title)
            .draw()?;
        for (stroke, line) in &self.lines {
            draw_line(chart.plotting_area(), line.iter().map(place).collect(), *stroke)?;
            let dots = line.iter().filter(|_| self.has_dots);
            chart.draw_series(dots.map(|point| Circle::new(place(point), 3, colour(*stroke).filled())))?;
        }
        chart.draw_series(self.rings.iter().map(|point| Circle::new(place(point), 4, BLACK)))?;
        Ok(())
    }
}

/// Once the colours are used up, they come again with dashes, and then with dots.
pub fn draw_line<C: CoordTranslate>(
    area: &DrawingArea<SVGBackend<'_>, C>,
    line: Vec<C::From>,
    stroke: usize,
) -> Result<()>
where
    C::From: Clone,
{
    let style = colour(stroke).stroke_width(2);
    match (&line[..], stroke / COLOURS.len()) {
        ([only], _) => area.draw(&Circle::new(only.clone(), 2, style)),
        (_, 0) => area.draw(&PathElement::new(line, style)),
        (_, round) => area.draw(&DashedPathElement::new(line, if round == 1 { 8 } else { 2 }, 4, style)),
    }?;
    Ok(())
}

fn colour(stroke: usize) -> RGBColor {
    let [_, red, green, blue] = COLOURS[stroke % COLOURS.len()][0].to_be_bytes();
    RGBColor(red, green, blue)
}

impl Unit {
    /// A whole number of the largest unit that has one.
    fn show(self, tick: f64) -> String {
        let names: &[&str] = match self {
            Self::Nanoseconds => &["ns", "µs", "ms", "s"],
            Self::BytesPerSecond => &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"],
            Self::Percent => return format!("{tick}%"),
        };
        let power = ((tick.round().log10() / 3.0 + 1e-9) as usize).min(names.len() - 1);
        format!("{:.0} {}", tick / 1e3_f64.powi(power as i32), names[power])
    }
}

/// It runs from its first tick to its last, or to the power of two that takes all values in.
struct Axis {
    range: Range<f64>,
    ticks: Vec<f64>,
    scale: fn(f64) -> f64,
}

impl Axis {
    fn percent() -> Self {
        Self { range: 0.0..100.0, ticks: vec![0.0, 25.0, 50.0, 75.0, 100.0], scale: |value| value }
    }

    /// Its ticks are powers of two, at a spacing that keeps their labels apart.
    fn binary(values: &[f64]) -> Self {
        let [first, last] = powers(values, f64::log2);
        let step = (last - first).div_ceil(MOST_X_LABELS - 1);
        let ticks = (first..=last).filter(|power| power % step == 0).map(|power| f64::from(power).exp2());
        Self {
            range: f64::from(first).exp2()..f64::from(last).exp2(),
            ticks: ticks.collect(),
            scale: logarithm,
        }
    }

    /// Its ticks are powers of ten, and where there is room, twice and five times those.
    fn decimal(values: &[f64]) -> Self {
        let [first, last] = powers(values, f64::log10);
        let digits: &[f64] = if last - first <= 3 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let decade = |power: u32| digits.iter().map(move |digit| digit * 10_f64.powi(power as i32));
        let ticks: Vec<f64> = (first..=last).flat_map(decade).collect();
        let start = ticks.iter().rposition(|&tick| values.iter().all(|&value| tick <= value)).unwrap_or(0);
        let start = start.min(ticks.len() - 2);
        let end = ticks.iter().position(|&tick| values.iter().all(|&value| tick >= value));
        let end = end.unwrap_or(ticks.len() - 1).max(start + 1);
        Self { range: ticks[start]..ticks[end], ticks: ticks[start..=end].to_vec(), scale: logarithm }
    }
}

/// What is less than one lies at one.
fn logarithm(value: f64) -> f64 {
    value.max(1.0).ln()
}

/// Two different whole powers between which all values lie.
fn powers(values: &[f64], logarithm: fn(f64) -> f64) -> [u32; 2] {
    let [least, most] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or(1.0));
    let first = (logarithm(least) as u32).min(62);
    [first, (logarithm(most).ceil() as u32).clamp(first + 1, 63)]
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, &value: &f64, (from, to): (i32, i32)) -> i32 {
        let [start, end, value] = [self.range.start, self.range.end, value].map(self.scale);
        from + (f64::from(to - from) * ((value - start) / (end - start)).clamp(0.0, 1.0)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_at_the_round_numbers_beside_its_values() {
        let labels = |values: &[f64]| {
            Vec::from_iter(Axis::decimal(values).ticks.into_iter().map(|tick| Unit::Nanoseconds.show(tick)))
        };
        assert_eq!(labels(&[620.0, 1900.0]), ["500 ns", "1 µs", "2 µs"]);
        assert_eq!(labels(&[200.0, 3e6]), ["100 ns", "1 µs", "10 µs", "100 µs", "1 ms", "10 ms"]);
        assert_eq!(labels(&[1e9]), ["1 s", "2 s"]);
        assert_eq!(labels(&[0.0]), ["1 ns", "2 ns"]);
        assert_eq!(Axis::binary(&[12.0, 100.0]).ticks, [8.0, 16.0, 32.0, 64.0, 128.0]);
    }
}
