//! Rasters in TIFF, OpenEXR, PFM, `.npy` and GIF: their samples, their meaning, and the commands that take them.

use crate::cli::Folder;
use crate::raster_oracle::{page_of, random_raster};
use crate::support::corpus;
use fastrand::Rng;
use l3_codec::convert::{self, Format};
use l3_codec::{Element, ErrorKind, Raster, RasterSpec, RowPosition, RowSource, TiffTag};
use serde_json::{Value, json};
use std::io::Cursor;
use tiff::encoder::{Compression, DeflateLevel, Predictor, TiffEncoder, colortype};

fn read(file: &[u8]) -> l3_codec::Result<Raster> {
    convert::open(Cursor::new(file), &Default::default())?.into_raster()
}

fn write(raster: &Raster, format: Format) -> l3_codec::Result<(Vec<u8>, Vec<String>)> {
    let mut file = Cursor::new(Vec::new());
    let notes = convert::write_rows(&mut raster.rows(), format, &mut file)?;
    Ok((file.into_inner(), notes))
}

fn noise(bands: u32, element: Element, change: impl FnOnce(&mut RasterSpec)) -> Raster {
    let mut spec = RasterSpec::new(40, 20, bands, element);
    change(&mut spec);
    let mut samples = vec![0; spec.decoded_bytes() as usize];
    Rng::with_seed(bands.into()).fill(&mut samples);
    Raster::new(spec, samples).unwrap()
}

fn with_files(files: &[(&str, &Raster)]) -> Folder {
    let folder = Folder::with(&[]);
    for (name, raster) in files {
        folder.write(name, &write(raster, Format::from_path(name).unwrap()).unwrap().0);
    }
    folder
}

fn doubles(number: u16, values: &[f64]) -> TiffTag {
    TiffTag::new(number, 12, values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn text(number: u16, text: &str) -> TiffTag {
    TiffTag::new(number, 2, [text.as_bytes(), &[0]].concat())
}

#[test]
fn each_format_gives_back_every_bit_or_refuses() {
    let (mut random, mut exact) = (Rng::with_seed(5), [0; 4]);
    for element in Element::ALL {
        for (bands, pages) in [(1, 1), (3, 1), (2, 3), (13, 1)] {
            let mut spec = RasterSpec::new(random.u32(1..70), random.u32(1..40), bands, element);
            spec.pages = pages;
            let raster = random_raster(&mut random, spec);
            for (format, exact) in
                [Format::Tiff, Format::Npy, Format::Exr, Format::Pfm].into_iter().zip(&mut exact)
            {
                let (file, notes) = match write(&raster, format) {
                    Ok(written) => written,
                    Err(error) => {
                        assert!(error.to_string().contains("cannot hold"), "{error}");
                        continue;
                    }
                };
                let opened = convert::open(Cursor::new(&file), &Default::default()).unwrap();
                assert!(notes.is_empty() && opened.left_out().is_empty(), "{raster:?} as {format}");
                let back = opened.into_raster().unwrap();
                assert_eq!(back.spec().to_string(), raster.spec().to_string());
                assert!(back.samples() == raster.samples(), "{raster:?} as {format}");
                let cut = read(&file[..file.len() / 2]).unwrap_err();
                assert_eq!(cut.kind(), ErrorKind::Corrupt, "{format}: {cut}");
                *exact += 1;
            }
        }
    }
    assert_eq!(exact, [11 * 4, 11 * 4, 3 * 4, 2]);
}

#[test]
fn overviews_come_back_from_tiff_and_exr() {
    for pages in [1, 2] {
        let raster = noise(3, Element::F16, |spec| {
            (spec.pages, spec.overviews) = (pages, vec![(20, 10), (10, 5), (5, 2), (2, 1), (1, 1)]);
        });
        for format in [Format::Tiff, Format::Exr] {
            let back = read(&write(&raster, format).unwrap().0).unwrap();
            assert_eq!(back.spec().overviews, raster.spec().overviews);
            assert!(back.samples() == raster.samples(), "{format}");
        }
        assert!(write(&raster, Format::Npy).unwrap().1[0].contains("overviews"));
    }
}

#[test]
fn one_long_strip_gives_its_rows_in_any_order() {
    let (width, height) = (1100, 2100);
    let samples: Vec<u16> =
        (0..width * height).map(|at| (at / 999 + at % width / 300) as u16).collect();
    for compression in
        [Compression::Lzw, Compression::Deflate(DeflateLevel::Fast), Compression::Uncompressed]
    {
        let mut file = Cursor::new(Vec::new());
        let predictor = if compression == Compression::Uncompressed {
            Predictor::None
        } else {
            Predictor::Horizontal
        };
        let mut encoder = TiffEncoder::new(&mut file)
            .unwrap()
            .with_compression(compression)
            .with_predictor(predictor);
        let mut page = encoder.new_image::<colortype::Gray16>(width, height).unwrap();
        page.rows_per_strip(height).unwrap();
        page.write_data(&samples).unwrap();
        let mut opened = convert::open(file, &Default::default()).unwrap();
        for row in [2000, 0, 900, 1900] {
            let mut rows = vec![0u16; 100 * width as usize];
            opened
                .read_rows(RowPosition::new(0, 0, row), bytemuck::cast_slice_mut(&mut rows))
                .unwrap();
            assert!(samples[(row * width) as usize..].starts_with(&rows), "row {row}");
        }
    }
}

#[test]
fn a_strip_with_a_wrong_checksum_is_damaged() {
    let mut file = write(&noise(1, Element::U8, |_| {}), Format::Tiff).unwrap().0;
    // Noise is stored as it is, so only the checksum can tell.
    file[100] ^= 1;
    assert_eq!(read(&file).unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn a_netpbm_file_keeps_any_maximum() {
    for file in [&b"P5\n2 1\n4095\n\x0f\xff\0\x07"[..], b"P6\n1 1\n100\n\x01\x64\0"] {
        let raster = read(file).unwrap();
        assert_eq!(write(&raster, Format::Pnm).unwrap(), (file.to_vec(), vec![]));
        assert!(write(&raster, Format::Png).unwrap().1[0].contains("unscaled"));
    }
}

#[test]
fn a_gif_gives_its_indices_unless_its_frames_overlay_each_other() {
    let gif = |frames: &[(u16, &[u8])]| {
        let mut encoder = gif::Encoder::new(Vec::new(), 2, 1, &[1, 2, 3, 4, 5, 6]).unwrap();
        for &(width, indices) in frames {
            encoder.write_frame(&gif::Frame::from_indexed_pixels(width, 1, indices, None)).unwrap();
        }
        read(&encoder.into_inner().unwrap()).unwrap()
    };
    let whole = gif(&[(2, &[1, 0]), (2, &[0, 0])]);
    assert_eq!((whole.samples(), whole.spec().pages), (&[1, 0, 0, 0][..], 2));
    assert_eq!(whole.spec().metadata.palette, Some(vec![[1, 2, 3], [4, 5, 6]]));
    let overlaid = gif(&[(2, &[1, 1]), (1, &[0])]);
    assert_eq!(page_of(&overlaid, 0, 1), [1, 2, 3, 255, 4, 5, 6, 255]);
}

#[test]
fn a_crop_or_a_level_of_a_geotiff_stays_in_place() {
    let place = |scale: f64, east, north| {
        vec![
            doubles(33550, &[scale, scale, 0.0]),
            doubles(33922, &[0.0, 0.0, 0.0, east, north, 0.0]),
        ]
    };
    let map = noise(2, Element::I16, |spec| {
        spec.metadata.tiff_tags =
            [place(10.0, 500.0, 900.0), vec![text(42113, "-9"), text(60000, "x=3")]].concat();
    });
    let folder = with_files(&[("map.tif", &map)]);
    assert!(folder.run("encode map.tif --overviews").stderr.contains("--overviews=nearest"));
    for (flags, mut expected) in [
        ("--crop 3,2,8,8", place(10.0, 530.0, 880.0)),
        ("--level 1", place(20.0, 500.0, 900.0)),
        ("--level 2 --crop 1,2,3,3", place(40.0, 540.0, 820.0)),
    ] {
        let run = folder.run(&format!("decode map.l3 -fo part.tif {flags}"));
        assert!(run.status == 0 && run.stderr.contains("its tag 60000"), "{}", run.stderr);
        expected.push(text(42113, "-9"));
        assert_eq!(read(&folder.read("part.tif")).unwrap().spec().metadata.tiff_tags, expected);
    }
    folder.succeed("decode map.l3 -o whole.tif --level 0");
    assert_eq!(read(&folder.read("whole.tif")), Ok(map));
}

#[test]
fn one_page_of_a_stack_counts_no_others() {
    let stack = noise(1, Element::U16, |spec| {
        let mut description = text(270, "ImageJ=1.54\nimages=3\nslices=3\nunit=um\n");
        description.page = Some(0);
        (spec.pages, spec.metadata.tiff_tags) = (3, vec![description]);
    });
    let folder = with_files(&[("stack.tif", &stack)]);
    folder.succeed("encode stack.tif");
    folder.succeed("decode stack.l3 -o page.tif --page 2");
    let page = read(&folder.read("page.tif")).unwrap();
    assert_eq!(page.samples(), page_of(&stack, 0, 2));
    assert_eq!(page.spec().metadata.tiff_tags, [text(270, "ImageJ=1.54\nunit=um\n")]);
    folder.fail("decode stack.l3 -o a.png", &["stack.l3", "3 pages"]);
    folder.fail("decode stack.l3 -o a.png --page 3", &["stack.l3", "page 3"]);
    folder.fail("decode stack.l3 -o a.png --level 1", &["stack.l3", "level 1"]);
    assert_eq!(folder.files(), ["page.tif", "stack.l3", "stack.tif"]);
}

#[test]
fn a_crop_of_an_exr_keeps_its_place_in_the_picture() {
    let folder = with_files(&[("a.exr", &noise(4, Element::F16, |_| {}))]);
    folder.succeed("encode a.exr");
    folder.succeed("decode a.l3 -o crop.exr --crop 3,2,8,5");
    let crop = read(&folder.read("crop.exr")).unwrap();
    for (name, window) in [("dataWindow", [3, 2, 10, 6]), ("displayWindow", [0, 0, 39, 19])] {
        let found =
            crop.spec().metadata.exr_attributes.iter().find(|found| found.name == name.as_bytes());
        assert_eq!(found.unwrap().value, window.map(i32::to_le_bytes).concat());
    }
}

#[test]
fn a_folder_of_rasters_is_encoded_described_and_decoded_to_formats_that_hold_them() {
    let stack = noise(7, Element::F64, |spec| spec.pages = 2);
    let (colors, boxes) =
        (noise(3, Element::F16, |_| {}), noise(1, Element::F32, |spec| spec.width = 4));
    let folder =
        with_files(&[("in/a.npy", &stack), ("in/b.exr", &colors), ("in/boxes.npy", &boxes)]);
    assert!(
        folder.succeed("encode in -o coded --overviews=nearest").contains("passed over 1 file")
    );
    assert!(folder.succeed("verify coded").contains("verified 2 files"));
    assert!(folder.succeed("info coded/a.l3").contains("40x20, 7 bands of float64"));
    let info: Value = serde_json::from_str(&folder.succeed("info coded/a.l3 --json")).unwrap();
    let found = ["version", "channels", "depth", "dtype", "pages"].map(|key| &info[key]);
    assert_eq!(json!(found), json!([2, 7, 64, "float64", 2]));
    assert_eq!(info["overviews"].as_array().unwrap().len(), 5);
    folder.succeed("decode coded -o out --level 0");
    assert_eq!(read(&folder.read("out/a.tif")), Ok(stack));
    assert_eq!(read(&folder.read("out/b.exr")), read(&folder.read("in/b.exr")));
}

#[test]
fn standard_output_gets_the_whole_file_or_nothing() {
    let folder = with_files(&[("a.pfm", &noise(3, Element::F32, |_| {}))]);
    let output = |line: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_l3"));
        let output = command.args(line.split(' ')).current_dir(&folder.0).output().unwrap();
        (output.status.code(), output.stdout)
    };
    let (_, mut coded) = output("encode a.pfm -o -");
    folder.write("a.l3", &coded);
    assert_eq!(output("decode a.l3 -o - --format pfm"), (Some(0), folder.read("a.pfm")));
    assert_eq!(Format::from_content(&output("decode a.l3 -o -").1), Ok(Format::Tiff));
    assert_eq!(output("decode a.l3 a.l3 -o -"), (Some(2), vec![]));
    let middle = coded.len() / 2;
    coded[middle] ^= 1;
    folder.write("a.l3", &coded);
    assert_eq!(output("decode a.l3 -o - --format npy"), (Some(1), vec![]));
    assert_eq!(folder.files(), ["a.l3", "a.pfm"]);
}

/// Packs and unpacks the folder `in`, and checks that `converted` files became L3 images on the way.
fn assert_unpacks_the_same(folder: &Folder, converted: usize) {
    let run = folder.run("pack in -o shards");
    assert_eq!((run.status, &run.stderr[..]), (0, ""));
    folder.succeed("unpack shards -o out");
    let dataset = l3_codec::dataset::Dataset::open(folder.0.path().join("shards")).unwrap();
    let is_coded = |&sample: &usize| l3_codec::is_l3(&dataset.read(sample, "image").unwrap());
    assert_eq!(
        (dataset.len(), (0..dataset.len()).filter(is_coded).count()),
        (converted, converted)
    );
    for name in folder.files().iter().filter_map(|name| name.strip_prefix("in/")) {
        let [before, after] =
            ["in", "out"].map(|side| read(&folder.read(&format!("{side}/{name}"))).unwrap());
        assert_eq!(before, after, "{name}");
    }
}

#[test]
fn rasters_are_packed_and_unpacked() {
    let planar = noise(5, Element::I32, |spec| {
        (spec.pages, spec.overviews) = (2, vec![(14, 7)]);
        spec.metadata.tiff_tags = vec![text(270, "<OME/>"), TiffTag::new(284, 3, vec![2, 0])];
    });
    let (floats, boxes) =
        (noise(3, Element::F32, |_| {}), noise(1, Element::F32, |spec| spec.width = 4));
    let files = [
        ("in/a.tif", &planar),
        ("in/b.exr", &floats),
        ("in/c.pfm", &floats),
        ("in/d.npy", &floats),
        ("in/e.npy", &boxes),
    ];
    let folder = with_files(&files);
    // An array is a sample only where there are no other images.
    assert_unpacks_the_same(&with_files(&files[3..]), 1);
    assert_unpacks_the_same(&folder, 3);
    assert_eq!(read(&folder.read("out/a.tif")), Ok(planar));
    folder.succeed("verify shards");
}

#[test]
fn real_rasters_are_packed_and_unpacked() {
    let Some(corpus) = corpus() else { return };
    let folder = Folder::with(&[]);
    for entry in corpus.join("rasters").read_dir().unwrap().map(Result::unwrap) {
        folder.write(
            &format!("in/{}", entry.file_name().display()),
            &std::fs::read(entry.path()).unwrap(),
        );
    }
    assert_unpacks_the_same(&folder, folder.files().len());
}
