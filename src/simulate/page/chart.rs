//! Charts in SVG. The curves stretch with the page, and the text keeps its size.

use maud::{Markup, html};

use super::axis::Axis;

/// The width and height of the plot, in the units of its paths.
const SIDE: f64 = 1000.0;
/// With more ticks than this, a narrow page labels every other one.
const NARROW_LABELS_MAX: usize = 7;

/// What a colour stands for.
#[derive(Clone)]
pub struct Key {
    pub name: String,
    /// Grey if `None`.
    pub colour: Option<usize>,
}

pub struct Curve {
    pub key: Key,
    /// Where each step ends, and its value. The first starts at the axis.
    pub steps: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Lines,
    /// Each curve stands on those before it. They all have the same steps.
    Stack,
}

impl Key {
    fn class(&self, style: Style) -> String {
        let shape = if style == Style::Lines { "line" } else { "area" };
        self.colour.map_or(shape.into(), |colour| format!("{shape} c{colour}"))
    }

    pub fn label(&self, style: Style) -> Markup {
        let shape = if style == Style::Lines { "M0 6H22" } else { "M0 0H12V12H0Z" };
        html! { svg.swatch aria-hidden="true" { path class=(self.class(style)) d=(shape) {} } (self.name) }
    }
}

pub fn legend<'a>(keys: impl IntoIterator<Item = &'a Key>, style: Style) -> Markup {
    html! { ul.legend { @for key in keys { li { (key.label(style)) } } } }
}

/// `scale` makes the upright axis from the highest value.
pub fn chart(
    title: &str,
    x: &Axis,
    scale: fn(f64) -> Axis,
    style: Style,
    mut curves: Vec<Curve>,
) -> Markup {
    if style == Style::Stack {
        stack(&mut curves);
    }
    let y = scale(
        curves.iter().flat_map(|curve| &curve.steps).fold(0.0, |most, step| step.1.max(most)),
    );
    let percent = |place: f64| format!("{:.2}%", place * 100.0);
    let is_spare = |position: usize| x.ticks.len() > NARROW_LABELS_MAX && position % 2 == 1;
    html! {
        figure {
            figcaption { (title) }
            svg.chart role="img" aria-label=(title) {
                @for (value, label) in &y.ticks {
                    @let at = percent(1.0 - y.place(*value));
                    line x2="100%" y1=(at) y2=(at) {}
                    text.y x="-6" y=(at) dy="4" { (label) }
                }
                @for (position, (value, label)) in x.ticks.iter().enumerate() {
                    @let at = percent(x.place(*value));
                    line x1=(at) x2=(at) y2="100%" {}
                    text.x.spare[is_spare(position)] x=(at) y="100%" dy="17" { (label) }
                }
                svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" {
                    @for curve in &curves {
                        path class=(curve.key.class(style)) d=(outline(curve, x, &y, style)) {
                            title { (curve.key.name) }
                        }
                    }
                }
            }
        }
    }
}

/// Each area is filled down to the axis, so the tallest must be painted first.
fn stack(curves: &mut [Curve]) {
    let mut floor = vec![0.0; curves.first().map_or(0, |curve| curve.steps.len())];
    for curve in curves.iter_mut() {
        for (floor, (_, value)) in floor.iter_mut().zip(&mut curve.steps) {
            *floor += *value;
            *value = *floor;
        }
    }
    curves.reverse();
}

fn outline(curve: &Curve, x: &Axis, y: &Axis, style: Style) -> String {
    let units = |place: f64| (place * SIDE).round() as i64;
    let corner = |&(end, value): &(f64, f64)| (units(x.place(end)), units(1.0 - y.place(value)));
    let corners: Vec<_> = curve.steps.iter().map(corner).collect();
    let mut path = String::new();
    for level in corners.chunk_by(|a, b| a.1 == b.1) {
        let (right, height) = level[level.len() - 1];
        path += &format!("{}{height}H{right}", if path.is_empty() { "M0 " } else { "V" });
    }
    if style == Style::Stack && !path.is_empty() {
        path += &format!("V{SIDE}H0Z");
    }
    path
}
