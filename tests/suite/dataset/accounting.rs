//! A conversion accounts for all that its source holds: it comes back, or is named, or the file is refused.

use crate::dataset::shards::{heard, unpack};
use crate::dataset::{Tree, go_on};
use crate::support::image_from;
use l3_codec::convert::{self, Format};
use l3_codec::dataset::{self, Dataset};
use l3_codec::{ErrorKind, Image, PixelType};

#[derive(Debug)]
struct Imported {
    image: Image,
    left_out: Vec<String>,
}

fn import(file: &[u8]) -> l3_codec::Result<Imported> {
    let opened = convert::open(std::io::Cursor::new(file), &Default::default())?;
    let left_out = opened.left_out().to_vec();
    Ok(Imported { image: opened.into_raster()?.into_image()?, left_out })
}

fn picture() -> Image {
    image_from(33, 20, PixelType::RGB8, |x, y, channel| x * y + channel)
}

fn written(format: Format) -> Vec<u8> {
    convert::write(&picture(), format).unwrap().bytes
}

fn jpeg() -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    image::DynamicImage::from(picture()).write_to(&mut file, image::ImageFormat::Jpeg).unwrap();
    file.into_inner()
}

fn png_chunk(name: &[u8; 4], content: &[u8]) -> Vec<u8> {
    let covered = [name, content].concat();
    [&(content.len() as u32).to_be_bytes()[..], &covered, &crc32fast::hash(&covered).to_be_bytes()]
        .concat()
}

/// Puts chunks right after the header of the picture's PNG.
fn png_with(chunks: &[u8]) -> Vec<u8> {
    let png = written(Format::Png);
    [&png[..33], chunks, &png[33..]].concat()
}

/// A tag's number, its type (2 is text, 3 has 16 bits, and 4 has 32), and its values.
type Tag = (u16, u16, Vec<u32>);

fn text(number: u16, text: &[u8]) -> Tag {
    (number, 2, text.iter().chain([&0]).map(|&byte| byte.into()).collect())
}

/// Writes a TIFF of 8-bit gray whose pixel data starts at byte 8. Later tags replace earlier ones.
fn tiff(width: u32, height: u32, data: &[u8], tags: &[Tag]) -> Vec<u8> {
    let mut all =
        vec![(256, 4, vec![width]), (257, 4, vec![height]), (258, 3, vec![8]), (262, 3, vec![1])];
    if !tags.iter().any(|tag| tag.0 == 324) {
        all.extend([(273, 4, vec![8]), (279, 4, vec![width * height])]);
    }
    let all: std::collections::BTreeMap<_, _> =
        all.iter().chain(tags).map(|tag| (tag.0, tag)).collect();
    let directory_at = 8 + data.len();
    let mut file =
        [b"II*\0", &(directory_at as u32).to_le_bytes(), data, &(all.len() as u16).to_le_bytes()]
            .concat();
    let mut values = Vec::new();
    for (number, kind, numbers) in all.values() {
        let size = [1, 2, 4][usize::from(kind - 2)];
        let mut bytes: Vec<u8> =
            numbers.iter().flat_map(|number| number.to_le_bytes()[..size].to_vec()).collect();
        if bytes.len() > 4 {
            let at = (directory_at + 6 + 12 * all.len() + values.len()) as u32;
            values.extend(std::mem::replace(&mut bytes, at.to_le_bytes().into()));
        }
        bytes.resize(4, 0);
        file.extend(
            [
                &number.to_le_bytes()[..],
                &kind.to_le_bytes(),
                &(numbers.len() as u32).to_le_bytes(),
                &bytes,
            ]
            .concat(),
        );
    }
    [file, vec![0; 4], values].concat()
}

fn plane() -> Vec<u8> {
    (0..40 * 50).map(|at| (at % 251) as u8).collect()
}

fn plane_with(tags: &[Tag]) -> Vec<u8> {
    tiff(50, 40, &plane(), tags)
}

/// Sound files whose samples all fit an image, with words for what else they hold.
fn files_with_more() -> Vec<(Vec<u8>, &'static str)> {
    let mut damaged_text = png_chunk(b"tEXt", b"Title\0x");
    *damaged_text.last_mut().unwrap() ^= 1;
    let mut linear = written(Format::Qoi);
    linear[13] = 1;
    let mut webp = [&written(Format::WebP)[..], b"NOTE\x02\0\0\0hi"].concat();
    let length = (webp.len() as u32 - 8).to_le_bytes();
    webp[4..8].copy_from_slice(&length);
    let mut files = vec![
        (plane_with(&[(34665, 4, vec![8])]), "its EXIF and GPS tags"),
        (plane_with(&[text(34412, b"offsets")]), "its Zeiss LSM metadata"),
        (png_with(&png_chunk(b"iDOT", &[0; 28])), "its chunk iDOT"),
        (png_with(&damaged_text), "its damaged chunk tEXt"),
        (png_with(&png_chunk(b"eXIf", b"II*\0").repeat(2)), "its second chunk eXIf"),
        (b"P5 # 0.5 um\n1 1 255 x".to_vec(), "the comments in its header"),
        (linear, "its mark for linear colour"),
        (webp, "its chunk NOTE"),
        ([b"\xff\xd8\xff\xfe\0\x04hi", &jpeg()[2..]].concat(), "its comments"),
    ];
    let formats = [Format::Png, Format::Tiff, Format::WebP, Format::Bmp, Format::Ppm, Format::Qoi];
    for file in formats.map(written).into_iter().chain([jpeg()]) {
        assert_eq!(import(&file).unwrap().left_out, [""; 0], "{:?}", Format::from_content(&file));
        files.push(([&file[..], b"PK secret"].concat(), "9 bytes that are no part of the image"));
    }
    files
}

/// Sound files with samples that no raster would get, with words of their refusal.
fn files_with_more_samples() -> Vec<(Vec<u8>, &'static str)> {
    let mut taller = written(Format::Png);
    let header = png_chunk(b"IHDR", &[&taller[16..23], &[10], &taller[24..29]].concat());
    taller[8..33].copy_from_slice(&header);
    vec![
        (tiff(50, 40, &plane().repeat(3), &[]), "planes that its directory does not list"),
        (plane_with(&[(259, 3, vec![34712])]), "JPEG 2000"),
        (plane_with(&[(258, 3, vec![64]), (339, 3, vec![6])]), "complex samples"),
        (png_with(&png_chunk(b"CgBI", &[0; 4])), "CgBI"),
        (written(Format::Png).repeat(2), "a further image"),
        (jpeg().repeat(2), "a further image"),
        (taller, "more rows"),
        ([&written(Format::Ppm)[..], &[0; 99]].concat(), "more rows"),
        (b"\xff\x0a\xfa\x7f JPEG XL".to_vec(), "JXL files"),
    ]
}

#[test]
fn all_that_is_left_out_is_named() {
    for (file, words) in files_with_more() {
        let left_out = import(&file).unwrap().left_out;
        assert!(left_out.len() == 1 && left_out[0].contains(words), "{words}: {left_out:?}");
    }
}

#[test]
fn a_file_with_more_samples_is_refused_and_not_called_damaged() {
    for (file, words) in files_with_more_samples() {
        let error = import(&file).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(words),
            "{words}: {error}"
        );
    }
}

#[test]
fn pack_keeps_the_bytes_of_every_such_file_and_says_why() {
    let tree = Tree::new();
    let files = [files_with_more(), files_with_more_samples()].concat();
    for (number, (file, _)) in files.iter().enumerate() {
        tree.write(&format!("in/{number:02}.png"), file);
    }
    let (report, lines) = heard(|listener| {
        dataset::pack(tree.path("in"), tree.path("shards"), &Default::default(), listener)
    });
    let dataset = Dataset::open(tree.path("shards")).unwrap();
    let mut unloadable = 0;
    for (number, (file, words)) in files.iter().enumerate() {
        let line = lines.iter().find(|line| line.contains(&format!("{number:02}.png")));
        // A lossy file is never converted, so there is nothing to say of it.
        let is_lossy = Format::from_content(file) == Ok(Format::Jpeg);
        assert!(line.map_or(is_lossy, |line| line.contains(words)), "{words}: {line:?}");
        let loads =
            dataset.sample(number).unwrap().decode("image", file, &Default::default()).is_ok();
        assert_eq!(loads, line.is_none_or(|line| !line.contains("will not load")), "{words}");
        unloadable += usize::from(!loads);
    }
    assert_eq!((report.failed, report.unloadable), (0, unloadable));
    assert_eq!(dataset::verify(tree.path("shards"), &Default::default(), go_on).unwrap().failed, 0);
    unpack(&tree, "out");
    assert_eq!(tree.contents("out"), tree.contents("in"));
}

#[test]
fn a_stack_under_one_directory_gives_all_of_its_planes() {
    let planes: Vec<u8> = (0..3 * 2000).map(|at| (at % 253) as u8).collect();
    for tags in [
        vec![text(270, b"ImageJ=1.5\nimages=3\nunit=\xb5m\n")],
        vec![text(270, br#"{"shape": [3, 40, 50], "truncated": true}"#)],
        vec![(33629, 4, vec![1; 3])],
        vec![(32997, 4, vec![3]), (273, 4, vec![8, 2008, 4008]), (279, 4, vec![2000; 3])],
    ] {
        let file = tiff(50, 40, &planes, &tags);
        let open = |file| convert::open(std::io::Cursor::new(file), &Default::default());
        let raster = open(file.clone()).unwrap().into_raster().unwrap();
        assert_eq!((raster.spec().pages, raster.samples()), (3, &planes[..]));
        let as_image = convert::read(&file, &Default::default());
        assert!(as_image.unwrap_err().to_string().contains("several pages"));
        assert_eq!(
            open(tiff(50, 40, &planes[..3000], &tags)).unwrap_err().kind(),
            ErrorKind::Corrupt
        );
    }
    let one_page = import(&plane_with(&[text(270, b"ImageJ=1.5\nimages=3\n")])).unwrap();
    assert!(one_page.left_out[0].contains("the other 2 planes"));
}

#[test]
fn an_old_directory_is_no_loss_but_the_pixels_of_an_unlinked_page_are() {
    let old = plane_with(&[text(315, b"the first author")]).split_off(8);
    assert_eq!(import(&tiff(50, 40, &old, &[])).unwrap().left_out, [""; 0]);
    let left_out = import(&tiff(50, 40, &[&old[..], &[9; 500]].concat(), &[])).unwrap().left_out;
    assert!(left_out[0].contains("no part of the image"), "{left_out:?}");
}

#[test]
fn a_tile_that_was_never_written_holds_the_no_data_value() {
    let tiles =
        [(322, 4, vec![16]), (323, 4, vec![16]), (324, 4, vec![0, 8]), (325, 4, vec![0, 256])];
    for (no_data, fill) in [(None, 0), (Some(text(42113, b"200")), 200)] {
        let file = tiff(20, 3, &[7; 256], &[&tiles[..], no_data.as_slice()].concat());
        assert_eq!(
            import(&file).unwrap().image.pixels(),
            [&[fill; 16][..], &[7; 4]].concat().repeat(3)
        );
    }
}

#[test]
fn lzw_tiles_that_pass_the_images_edge_are_read() {
    use tiff::encoder::{Compression, TiffEncoder, colortype::Gray8};
    let image = image_from(70, 50, PixelType::GRAY8, |x, y, _| x / 9 + y / 7);
    let (mut data, mut offsets, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
    for (left, top) in [0, 32].into_iter().flat_map(|top| [0, 32, 64].map(|left| (left, top))) {
        // A tile's stream is that of a small image with one strip, which lies between header and directory.
        let is_inside = |x, y| left + x < 70 && top + y < 50;
        let tile = image_from(32, 32, PixelType::GRAY8, |x, y, _| {
            u32::from(is_inside(x, y)) * ((left + x) / 9 + (top + y) / 7)
        });
        let mut file = std::io::Cursor::new(Vec::new());
        let mut encoder = TiffEncoder::new(&mut file).unwrap().with_compression(Compression::Lzw);
        encoder.write_image::<Gray8>(32, 32, tile.pixels()).unwrap();
        file.set_position(0);
        let mut decoder = tiff::decoder::Decoder::new(&mut file).unwrap();
        let [at, length] =
            [273, 279].map(|tag| decoder.get_tag_u32(tiff::tags::Tag::Unknown(tag)).unwrap());
        offsets.push(8 + data.len() as u32);
        lengths.push(length);
        data.extend(&file.get_ref()[at as usize..][..length as usize]);
    }
    let tags = [
        (259, 3, vec![5]),
        (322, 4, vec![32]),
        (323, 4, vec![32]),
        (324, 4, offsets),
        (325, 4, lengths),
    ];
    let imported = import(&tiff(70, 50, &data, &tags)).unwrap();
    assert_eq!((imported.image, imported.left_out), (image, vec![]));
}

#[test]
fn a_short_palette_leaves_the_pixels_alone() {
    let header =
        [&b"BM\0\0\0\0\0\0\0\0\x20\0\0\0"[..], &[12, 0, 0, 0, 4, 0, 2, 0, 1, 0, 8, 0]].concat();
    let file = [&header[..], &[1, 2, 3, 4, 5, 6], &[1, 1, 0, 1], &[0, 0, 1, 0]].concat();
    let Imported { image, left_out } = import(&file).unwrap();
    assert_eq!((image.pixels(), left_out), (&[0, 0, 1, 0, 1, 1, 0, 1][..], vec![]));
    assert_eq!(image.metadata().palette, Some(vec![[3, 2, 1], [6, 5, 4]]));
}

#[test]
fn a_bitmaps_resolution_comes_back() {
    let mut file = written(Format::Bmp);
    file[38..46].copy_from_slice([23622u32, 11811].map(u32::to_le_bytes).as_flattened());
    let image = import(&file).unwrap().image;
    assert_eq!(image.metadata().png_chunks, [(*b"pHYs", vec![0, 0, 92, 70, 0, 0, 46, 35, 1])]);
    let back = convert::write(&image, Format::Bmp).unwrap();
    assert_eq!((back.bytes, back.notes), (file, vec![]));
}

#[test]
fn a_sample_above_the_maximum_is_damage_and_not_clipped() {
    for file in [&b"P5 2 1 15 \x03\x10"[..], b"P2 2 1 3 1 4 ", b"P2 1 1 255 256 "] {
        assert_eq!(import(file).unwrap_err().kind(), ErrorKind::Corrupt);
    }
    assert_eq!(import(b"P2 2 1 15 3 15\n").unwrap().image.pixels(), [3, 15]);
}

#[test]
fn a_chunk_that_is_not_safe_to_copy_is_not_written() {
    let chunks =
        [png_chunk(b"iDOT", &[0; 28]), png_chunk(b"prIv", b"safe"), png_chunk(b"tIME", &[1; 7])];
    let back =
        convert::write(&import(&png_with(&chunks.concat())).unwrap().image, Format::Png).unwrap();
    assert!(back.notes.len() == 1 && back.notes[0].contains("iDOT"), "{:?}", back.notes);
    assert_eq!(back.bytes, png_with(&chunks[1..].concat()));
}

#[test]
fn a_bitmap_stays_one_whatever_its_name() {
    let tree = Tree::new();
    tree.write("in/a.pnm", b"P4\n8 1\n\x35");
    dataset::pack(tree.path("in"), tree.path("shards"), &Default::default(), go_on).unwrap();
    assert!(l3_codec::is_l3(
        &Dataset::open(tree.path("shards")).unwrap().read(0, "image").unwrap()
    ));
    unpack(&tree, "out");
    assert_eq!(tree.contents("out"), tree.contents("in"));
}

#[test]
fn packing_again_repeats_its_notes_and_replaces_the_first_releases_shards() {
    let tree = Tree::new();
    tree.write("in/a.tif", &plane_with(&[(259, 3, vec![34712])]));
    let pack = || {
        heard(|listener| {
            dataset::pack(tree.path("in"), tree.path("shards"), &Default::default(), listener)
        })
    };
    let (first, again) = (pack(), pack());
    assert_eq!((again.0.resumed, again.0.unloadable, &again.1), (1, 1, &first.1));

    // This is the number by which the first release knew these files and options.
    let metadata = tree.path("in/a.tif").metadata().unwrap();
    let modified =
        metadata.modified().unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_nanos();
    let options = "EncodeOptions { mode: Dense, patch_size: 32, color_transform: true }";
    let source = crc32fast::hash(
        format!("{options}(\"a.tif\", Some(\"a\"), None, {}, {modified})", metadata.len())
            .as_bytes(),
    );
    let manifest = format!(
        r#"{{"version":1,"shard":0,"fields":["image"],"classes":false,"files":1,"source":{source},"previous":0}}"#
    );
    let (name, valid) = ("shards/shard-000000-of-000001.tar", tree.contents("shards"));
    let mut earlier = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_ustar();
    header.set_size(manifest.len() as u64);
    earlier.append_data(&mut header, "__l3__/manifest.json", manifest.as_bytes()).unwrap();
    tree.write(
        name,
        &[&earlier.get_ref()[..], &std::fs::read(tree.path(name)).unwrap()[1024..]].concat(),
    );
    assert_eq!((pack().0.resumed, tree.contents("shards")), (0, valid));
}
