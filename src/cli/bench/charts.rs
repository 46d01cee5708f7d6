//! Draws measurements as SVG charts, and puts the charts on an HTML page.

use super::breakdown::{Breakdown, STAGES};
use super::measurement::Measurement;
use html_escape::encode_text;
use l3_codec::{Backend, Mode};

/// These colours are from Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLORS: [&str; 6] = ["#999999", "#e69f00", "#cc79a7", "#56b4e9", "#0072b2", "#009e73"];
const WIDTH: f64 = 760.0;

fn svg(height: f64, body: &str) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' width='{WIDTH}' \
         font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn text((x, y): (f64, f64), anchor: &str, color: &str, words: &str) -> String {
    format!(
        "<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='{color}'>{}</text>\n",
        encode_text(words)
    )
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> String {
    format!("<path d='M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}' stroke='#ddd'/>\n")
}

fn bar((x, y): (f64, f64), width: f64, height: f64, color: &str) -> String {
    format!("<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height}' fill='{color}'/>\n")
}

/// Formats a value with three significant digits, keeping its whole part and at most four decimals.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

/// Plots speed against size, for the measurements that have `operation` in their operation's name.
pub fn size_against_speed(title: &str, measurements: &[Measurement], operation: &str) -> String {
    let mut points: Vec<_> = measurements
        .iter()
        .filter(|measurement| measurement.operation.contains(operation))
        .collect();
    points.sort_by(|one, other| other.gb_per_s().total_cmp(&one.gb_per_s()));
    let (Some(fastest), Some(slowest)) = (points.first(), points.last()) else {
        return String::new();
    };
    let (low, high) =
        (slowest.gb_per_s().log10().floor(), (fastest.gb_per_s().log10() + 0.15).ceil());
    let tenths =
        (points.iter().map(|measurement| measurement.size).fold(0.0, f64::max) * 14.0).ceil();
    let (left, right, top, bottom) = (70.0, WIDTH - 20.0, 40.0, 410.0);
    let x_of = |size: f64| left + (right - left) * size * 10.0 / tenths;
    let y_of = |power: f64| bottom - (bottom - top) * (power - low) / (high - low);

    let mut body = text((left, 24.0), "start", "black", title);
    for power in low as i32..=high as i32 {
        let y = y_of(power.into());
        body += &(line((left, y), (right, y))
            + &text((left - 8.0, y + 4.0), "end", "#555", &10f64.powi(power).to_string()));
    }
    for tenth in (0..=tenths as usize).step_by((tenths as usize).div_ceil(14)) {
        let (size, x) = (tenth as f64 / 10.0, x_of(tenth as f64 / 10.0));
        body += &(line((x, top), (x, bottom))
            + &text((x, bottom + 18.0), "middle", "#555", &format!("{size:.1}")));
    }
    body += &text(
        ((left + right) / 2.0, bottom + 40.0),
        "middle",
        "#555",
        "Size against raw: left is better",
    );
    body += &format!(
        "<g transform='rotate(-90)'>{}</g>",
        text((-(top + bottom) / 2.0, 18.0), "middle", "#555", "GB/s: up is better")
    );

    // Labels must avoid the points and each other. Each obstacle is a left end, a right end and a baseline.
    let mut labels: Vec<(f64, f64, f64)> = Vec::new();
    let place =
        |measurement: &Measurement| (x_of(measurement.size), y_of(measurement.gb_per_s().log10()));
    labels.extend(
        points
            .iter()
            .map(|measurement| place(measurement))
            .map(|(x, y)| (x - 5.0, x + 5.0, y + 4.0)),
    );
    for measurement in points {
        let is_ours = measurement.codec == "rans"
            || Mode::IN_CONTAINER.iter().any(|mode| mode.to_string() == measurement.codec);
        let color = if !is_ours {
            "#666"
        } else if measurement.backend == Backend::Gpu {
            COLORS[4]
        } else {
            "#d55e00"
        };
        let how = match (measurement.backend, measurement.operation) {
            (Backend::Gpu, "decode" | "encode") => ", GPU",
            (Backend::Gpu, "stream+decode") => ", streamed to the GPU",
            (Backend::Gpu, "upload+decode") => ", host to GPU",
            (Backend::Gpu, "encode+download") => ", GPU to host",
            (Backend::Gpu, _) => ", through the GPU",
            _ if is_ours => ", CPU",
            _ => "",
        };
        let label = format!("{}{how}: {}", measurement.codec, rounded(measurement.gb_per_s()));
        let (x, y) = place(measurement);
        // The label goes to the right or the left of its point, and moves down until it finds room.
        let length = 7.0 * label.len() as f64;
        let spots = (0..40).map(|turn| {
            (
                if turn % 2 == 0 { x + 9.0 } else { x - 9.0 - length },
                y + 4.0 + f64::from(turn / 2 * 4),
            )
        });
        let is_free = |&(start, base): &(f64, f64)| {
            start > left
                && start + length < WIDTH
                && labels.iter().all(|other| {
                    start > other.1 || start + length < other.0 || (base - other.2).abs() > 13.0
                })
        };
        let (start, base) = spots.into_iter().find(is_free).unwrap_or((x + 9.0, y + 4.0));
        labels.push((start, start + length, base));
        body += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='5' fill='{color}'/>\n");
        body += &if start > x {
            text((start, base), "start", color, &label)
        } else {
            text((x - 9.0, base), "end", color, &label)
        };
    }
    svg(bottom + 52.0, &body)
}

/// Draws a bar for each breakdown, divided by each stage's share of the time.
fn shares(breakdowns: &[Breakdown]) -> String {
    let (left, width) = (160.0, WIDTH - 250.0);
    let mut body = String::new();
    for (stage, (name, color)) in STAGES.iter().zip(COLORS).enumerate() {
        let x = left + 90.0 * stage as f64;
        body +=
            &(bar((x, 8.0), 12.0, 12.0, color) + &text((x + 16.0, 19.0), "start", "black", name));
    }
    for (row, breakdown) in breakdowns.iter().enumerate() {
        let (mut x, y) = (left, 34.0 + 30.0 * row as f64);
        body += &text((left - 8.0, y + 16.0), "end", "black", &breakdown.title());
        for (stage, seconds) in breakdown.seconds.into_iter().enumerate() {
            let share = seconds / breakdown.total();
            body += &bar((x, y), width * share, 23.0, COLORS[stage]);
            if share > 0.065 {
                let color = if stage < 4 { "black" } else { "white" };
                body += &text(
                    (x + width * share / 2.0, y + 16.0),
                    "middle",
                    color,
                    &format!("{:.0}%", 100.0 * share),
                );
            }
            x += width * share;
        }
        body += &text(
            (x + 8.0, y + 16.0),
            "start",
            "black",
            &format!("{} ms", rounded(1e3 * breakdown.total())),
        );
    }
    svg(40.0 + 30.0 * breakdowns.len() as f64, &body)
}

/// Makes an HTML page that needs no other file. `tables` is plain text, which goes under the charts.
pub fn page(
    subject: &str,
    measurements: &[Measurement],
    breakdowns: &[Breakdown],
    tables: &str,
) -> String {
    let mut body = format!("<h1>l3 bench</h1>\n<p>{}</p>\n", encode_text(subject));
    if !breakdowns.is_empty() {
        body += &format!("<h2>Where an image's time goes</h2>\n{}", shares(breakdowns));
    }
    body += "<h2>Size against speed</h2>\n";
    body += &(size_against_speed("Decoding", measurements, "decode")
        + &size_against_speed("Encoding", measurements, "encode"));
    format!(
        "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n<title>l3 bench</title>\n\
         <style>body {{ font-family: sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em }} \
         svg {{ max-width: 100% }} pre {{ overflow-x: auto }}</style>\n\
         {body}<h2>The numbers</h2>\n<pre>{}</pre>\n</html>\n",
        encode_text(tables)
    )
}
