//! A stand-in for a photograph, for machines that have none at hand.

use l3_codec::{Image, PixelType};

/// Draws hills under a sky, with texture and sensor noise.
pub fn generate(width: u32, height: u32) -> Image {
    let mut random = fastrand::Rng::with_seed(1);
    let mut pixels = Vec::new();
    for row in 0..height {
        for column in 0..width {
            let (x, y) = (column as f32 / width as f32, row as f32 / height as f32);
            let horizon = 0.45 + 0.08 * (7.0 * x).sin() + 0.02 * (31.0 * x).sin();
            let (color, grain) = if y < horizon {
                ([90.0 + 200.0 * y, 140.0 + 150.0 * y, 225.0], 3.0)
            } else {
                let light = 22.0 * (190.0 * x * y).sin() * (140.0 * y).cos() - 60.0 * y;
                ([120.0 + light, 160.0 + light, 90.0 + light], 14.0)
            };
            let noise = grain * (random.f32() - random.f32());
            pixels.extend(color.map(|value| (value + noise + 2.0 * random.f32()) as u8));
        }
    }
    Image::new(width, height, PixelType::RGB8, pixels).expect("a pixel for each place")
}
