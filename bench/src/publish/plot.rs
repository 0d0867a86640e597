//! A figure's panels, side by side, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;

use super::Panel;
use super::figures::Figure;
use super::markdown::with_commas;

/// The width and height of one panel, in pixels.
const PANEL: (u32, u32) = (480, 380);
/// The legend is beneath the chart, with three labels in a row.
const LEGEND_HEIGHT: u32 = 44;
const FONT: &str = "sans-serif";
/// Okabe and Ito's palette, which most people with color blindness can tell apart.
const COLORS: [RGBColor; 6] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];

/// A linear or logarithmic axis, from its first tick to its last.
struct Axis {
    is_logarithmic: bool,
    /// Where the ticks are, as [`Axis::position`] gives it.
    ticks: Vec<f64>,
}

impl Axis {
    /// An axis that covers `values`. A logarithmic axis has a tick at each power of ten. A linear axis
    /// starts at 0, and has at most seven steps of 1, 2 or 5 times a power of ten.
    fn of(values: impl Iterator<Item = f64>, is_logarithmic: bool) -> Self {
        let mut axis = Self {
            is_logarithmic,
            ticks: Vec::new(),
        };
        let positions: Vec<_> = values.map(|value| axis.position(value)).collect();
        let min = positions
            .iter()
            .copied()
            .reduce(f64::min)
            .filter(|_| is_logarithmic)
            .unwrap_or(0.0)
            .floor();
        let max = positions.iter().copied().fold(min + 1e-3, f64::max);
        let step = if is_logarithmic {
            1.0
        } else {
            let power = 10f64.powf((max / 7.0).log10().floor());
            [1.0, 2.0, 5.0, 10.0]
                .map(|factor| factor * power)
                .into_iter()
                .find(|step| step * 7.0 >= max)
                .unwrap_or(power)
        };
        axis.ticks = (0..=((max - min) / step - 1e-9).ceil() as u32)
            .map(|index| min + f64::from(index) * step)
            .collect();
        axis
    }

    /// The value itself on a linear axis, and its logarithm on a logarithmic axis.
    fn position(&self, value: f64) -> f64 {
        if self.is_logarithmic {
            value.max(1e-9).log10()
        } else {
            value
        }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, &value: &f64, (from, to): (i32, i32)) -> i32 {
        let (first, last) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        from + (f64::from(to - from) * (self.position(value) - first) / (last - first)).round()
            as i32
    }

    fn key_points<H: KeyPointHint>(&self, hint: H) -> Vec<f64> {
        // plotters also asks for the points of its minor ("light") grid lines. It is given none.
        let ticks = self
            .ticks
            .iter()
            .filter(|_| !hint.weight().allow_light_points());
        ticks
            .map(|&position| {
                if self.is_logarithmic {
                    10f64.powf(position)
                } else {
                    position
                }
            })
            .collect()
    }

    fn range(&self) -> std::ops::Range<f64> {
        let ticks = self.key_points(usize::MAX);
        ticks[0]..ticks[ticks.len() - 1]
    }
}

impl ValueFormatter<f64> for Axis {
    fn format(value: &f64) -> String {
        with_commas(
            format!("{value:.4}")
                .trim_end_matches('0')
                .trim_end_matches('.'),
        )
    }
}

pub(super) fn draw(figure: &Figure, panels: &[Panel]) -> Result<String> {
    let mut svg = String::new();
    let whole = SVGBackend::with_string(&mut svg, (PANEL.0 * panels.len() as u32, PANEL.1))
        .into_drawing_area();
    whole.fill(&WHITE)?;
    for (area, panel) in whole.split_evenly((1, panels.len())).iter().zip(panels) {
        draw_panel(figure, panel, area)?;
    }
    whole.present()?;
    drop(whole);
    Ok(svg)
}

fn draw_panel(
    figure: &Figure,
    panel: &Panel,
    area: &DrawingArea<SVGBackend<'_>, Shift>,
) -> Result<()> {
    let lines = &panel.lines[..panel.drawn];
    let points = || lines.iter().flat_map(|line| &line.points);
    let mut x = Axis::of(
        points().map(|point| point.0 as f64),
        figure.is_logarithmic[0],
    );
    let y = Axis::of(points().map(|point| point.1), figure.is_logarithmic[1]);
    // With only a few sizes, the ticks are at those sizes.
    if x.is_logarithmic
        && (2..=5).contains(&lines[0].points.len())
        && lines
            .iter()
            .all(|line| line.points.len() == lines[0].points.len())
    {
        x.ticks = lines[0]
            .points
            .iter()
            .map(|point| x.position(point.0 as f64))
            .collect();
    }
    let (above, legend) = area.split_vertically(PANEL.1 - LEGEND_HEIGHT);
    let mut chart = ChartBuilder::on(&above)
        .caption(panel.title, (FONT, 20))
        .margin(8)
        .margin_right(34)
        .x_label_area_size(42)
        .y_label_area_size(96)
        .build_cartesian_2d(x, y)?;
    chart
        .configure_mesh()
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 14))
        .x_desc(figure.size)
        .y_desc(panel.unit)
        .draw()?;
    for ((line, color), index) in lines.iter().zip(COLORS).zip(0..) {
        let positions = || {
            line.points
                .iter()
                .map(|&(size, value)| (size as f64, value))
        };
        chart.draw_series(LineSeries::new(positions(), color.stroke_width(2)))?;
        chart.draw_series(positions().map(|position| Circle::new(position, 3, color.filled())))?;
        let (left, middle) = (50 + index % 3 * 140, 10 + index / 3 * 18);
        legend.draw(&PathElement::new(
            [(left, middle), (left + 16, middle)],
            color.stroke_width(3),
        ))?;
        legend.draw(&Text::new(
            line.label.clone(),
            (left + 22, middle - 5),
            (FONT, 15),
        ))?;
    }
    Ok(())
}
