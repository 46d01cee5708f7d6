//! The `LLL.` files of the paper's prototype.

use crate::support::*;
use fastrand::Rng;
use l3_codec::{Backend, EncodeOptions, Image, Mode, PixelType, decode, encode};

fn to_lll(image: &Image) -> l3_codec::Result<Vec<u8>> {
    encode(image, &EncodeOptions::default().mode(Mode::Lll))
}

fn assert_fails<T>(result: l3_codec::Result<T>, cause: &str) {
    let error = result.err().unwrap_or_else(|| panic!("expected `{cause}`")).to_string();
    assert!(error.contains(cause), "expected `{cause}` in: {error}");
}

#[test]
fn random_images_come_back_on_the_cpu_and_the_gpu_says_it_cannot() {
    let mut random = Rng::with_seed(40);
    for _ in 0..30 {
        let (width, height) = (64 * random.u32(1..4), 64 * random.u32(1..3));
        let image = random_image(&mut random, width, height, PixelType::RGB8);
        let file = to_lll(&image).unwrap();
        assert_eq!(l3_codec::info(&file).unwrap().mode, Mode::Lll);
        for decoder in decoders() {
            match decoder.backend() {
                Backend::Gpu => assert_fails(decoder.decode(&file), "only on the CPU"),
                _ => assert_eq!(decoder.decode(&file).as_ref(), Ok(&image)),
            }
        }
    }
}

#[test]
fn what_the_format_cannot_hold_or_has_lost_is_refused() {
    let image = |width, pixel| image_from(width, 64, pixel, |x, y, channel| x * y / 50 + channel);
    assert_fails(to_lll(&image(65, PixelType::RGB8)), "multiples of 64");
    assert_fails(to_lll(&image(64, PixelType::RGBA8)), "only rgb8");

    let file = to_lll(&image(64, PixelType::RGB8)).unwrap();
    let altered = |at: usize, byte: u8| decode(&[&file[..at], &[byte], &file[at + 1..]].concat());
    assert_fails(altered(4, 100), "only 64x64 pixels of its 100x64");
    assert_fails(altered(12, 32), "patches of 32");
    assert_fails(altered(19, 9), "do not add up");
    assert_fails(decode(&[&file[..], &[0]].concat()), "stray");
    (4..file.len())
        .step_by(13)
        .for_each(|length| assert_fails(decode(&file[..length]), "truncated"));
}

#[cfg(feature = "image")]
#[test]
fn the_prototypes_files_are_read_and_written_exactly() {
    let Some(corpus) = corpus() else { return };
    let read = |name: &str| std::fs::read(corpus.join("lll").join(name)).unwrap();
    for name in ["authors_low_contrast", "authors_noise", "full_range"] {
        let file = read(&format!("{name}.l3"));
        let image =
            l3_codec::convert::read(&read(&format!("{name}.png")), &Default::default()).unwrap();
        assert!(decode(&file).unwrap().pixels() == image.pixels(), "{name}");
        assert!(to_lll(&image).unwrap() == file, "{name}");
    }
    assert_fails(decode(&read("authors_damaged.l3")), "prototype's encoder");
}
