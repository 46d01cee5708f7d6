//! Real images, from the folder that `L3_CORPUS` names.

use crate::support::*;
use l3_codec::convert::{self, Format};
use l3_codec::{Image, Limits, encode};
use std::path::PathBuf;

/// The PNG files of these folders, or nothing, reported as a skip, without a corpus.
fn png_files(folders: &[&str]) -> Vec<(PathBuf, Vec<u8>)> {
    let Some(corpus) = corpus() else { return Vec::new() };
    let mut files = Vec::new();
    for folder in folders {
        let paths =
            std::fs::read_dir(corpus.join(folder)).unwrap().map(|entry| entry.unwrap().path());
        let before = files.len();
        for path in paths.filter(|path| Format::from_path(path) == Some(Format::Png)) {
            files.push((path.clone(), std::fs::read(path).unwrap()));
        }
        assert!(files.len() > before, "{folder} has no PNG files");
    }
    files
}

fn read(png: &[u8]) -> Image {
    convert::read(png, &Limits::default()).unwrap()
}

#[test]
fn real_images_decode_exactly() {
    let folders = ["photos", "kodak", "kitti", "depth", "gray", "masks", "screen", "pngsuite"];
    let options = all_options();
    for folder in folders {
        let mut cases = Vec::new();
        for ((_, png), other) in png_files(&[folder]).iter().zip(options.iter().cycle()) {
            let image = read(png);
            // The photos are so large that each gets only one set of options.
            let sets = if folder == "photos" { 1 } else { 2 };
            for options in [other, &Default::default()].into_iter().take(sets) {
                cases.push((image.clone(), encode_everywhere(&image, options)));
            }
        }
        if cases.is_empty() {
            return;
        }
        assert_decode_everywhere(&cases);
    }
}

/// What a PNG holds according to the `png` crate alone: type and depth, the pixels as they are
/// shown, the stored rows, and every chunk that is not the header or pixel data.
fn contents(file: &[u8]) -> impl PartialEq + use<> {
    let [shown, stored] =
        [png::Transformations::EXPAND, png::Transformations::IDENTITY].map(|change| {
            let mut decoder = png::Decoder::new(std::io::Cursor::new(file));
            decoder.set_transformations(change);
            let mut reader = decoder.read_info().unwrap();
            let mut rows = vec![0; reader.output_buffer_size().unwrap()];
            let frame = reader.next_frame(&mut rows).unwrap();
            let unused_bits = 8 * frame.line_size
                - frame.width as usize * frame.color_type.samples() * frame.bit_depth as usize;
            rows.chunks_mut(frame.line_size).for_each(|row| row[row.len() - 1] >>= unused_bits);
            (frame, rows, reader.info().icc_profile.clone())
        });
    let (mut chunks, mut rest) = (Vec::new(), &file[8..]);
    while !rest.is_empty() {
        let length = u32::from_be_bytes(rest[..4].try_into().unwrap()) as usize;
        if ![&b"IHDR"[..], b"IDAT", b"iCCP"].contains(&&rest[4..8]) {
            chunks.push(rest[4..8 + length].to_vec());
        }
        rest = &rest[12 + length..];
    }
    chunks.sort();
    (shown, stored, chunks)
}

#[test]
fn every_kind_of_png_comes_back_as_it_was() {
    for (path, original) in png_files(&["pngsuite", "masks", "depth", "screen"]) {
        let file = encode(&read(&original), &Default::default()).unwrap();
        let written = convert::write(&l3_codec::decode(&file).unwrap(), Format::Png).unwrap();
        assert!(contents(&written.bytes) == contents(&original), "{}", path.display());
    }
}
