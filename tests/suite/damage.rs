//! Damaged and hostile files give errors, and the same ones on every backend.

use crate::support::*;
use fastrand::Rng;
use l3_codec::{Backend, Decoder, ErrorKind, Limits, Metadata, PixelType, decode, encode};

fn small_files() -> Vec<Vec<u8>> {
    let mut metadata = Metadata::default();
    metadata.exif = Some(b"II*\0!".to_vec());
    let image = image_from(37, 34, PixelType::RGB8, |x, y, channel| x * y / 9 + channel);
    let image = image.with_metadata(metadata).unwrap();
    all_options().iter().step_by(6).map(|options| encode(&image, options).unwrap()).collect()
}

fn assert_all_refused(files: &[Vec<u8>]) {
    for decoder in decoders() {
        for (number, result) in decoder.decode_batch(files).iter().enumerate() {
            assert!(result.is_err(), "{decoder} took file {number}");
        }
    }
}

#[test]
fn every_truncation_is_refused() {
    for file in small_files() {
        let cuts: Vec<_> = (0..file.len()).map(|length| file[..length].to_vec()).collect();
        assert_all_refused(&cuts);
        for cut in &cuts[1..] {
            assert!(decode(cut).unwrap_err().to_string().contains("truncated"), "{}", cut.len());
        }
        assert_all_refused(&[[&file[..], &[0]].concat()]);
    }
}

#[test]
fn every_flipped_bit_is_refused() {
    for file in small_files() {
        let flip = |bit: usize| {
            let mut altered = file.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            altered
        };
        assert_all_refused(&(0..8 * file.len()).map(flip).collect::<Vec<_>>());
    }
}

#[test]
fn every_checksum_block_is_checked() {
    let mut random = Rng::with_seed(6);
    let image = image_from(400, 300, PixelType::RGB8, |_, _, _| random.u32(..));
    let file = encode(&image, &Default::default()).unwrap();
    let alter = |at: usize| {
        let mut altered = file.clone();
        altered[at] ^= 16;
        altered
    };
    // This alters the first and last byte of each block of the body, and a byte of each block's checksum.
    let parts = Parts::of(&file);
    let (body_at, body_end) = (32, 32 + parts.index.len() + parts.payload.len());
    let blocks =
        (body_at..body_end).step_by(4096).flat_map(|start| [start, body_end.min(start + 4096) - 1]);
    assert_all_refused(
        &blocks.chain((body_end..file.len()).step_by(4)).map(alter).collect::<Vec<_>>(),
    );
}

#[test]
fn damage_behind_valid_checksums_gets_one_result_and_spares_the_batch() {
    let mut random = Rng::with_seed(7);
    let (mut files, mut untouched) = (Vec::new(), Vec::new());
    for _ in 0..400 {
        let (image, file) = random_case(&mut random);
        let mut parts = Parts::of(&file);
        assert_eq!(parts.sealed(), file);
        let target = if random.u32(..6) == 0 { &mut parts.index } else { &mut parts.payload };
        if !target.is_empty() {
            let at = random.usize(..target.len());
            match random.u32(..6) {
                0 => target[at..].fill(0),
                1 => target[at..].fill(255),
                2 => random.fill(&mut target[at..]),
                _ => target[at] ^= 1 << random.u32(..8),
            }
        }
        files.extend([parts.sealed(), file]);
        untouched.push(image);
    }
    let expected = assert_same_results(&files);
    let is_damaged_patch = |result: &&l3_codec::Result<_>| {
        result.as_ref().is_err_and(|error| error.to_string().ends_with("is damaged"))
    };
    assert!(expected.iter().filter(is_damaged_patch).count() > 100);
    for (result, image) in expected.iter().skip(1).step_by(2).zip(&untouched) {
        assert_eq!(result.as_ref(), Ok(image));
    }
}

#[test]
fn what_this_version_does_not_know_is_refused_by_name() {
    let file = small_files().remove(0);
    let altered = |change: &dyn Fn(&mut Parts)| {
        let mut parts = Parts::of(&file);
        change(&mut parts);
        decode(&parts.sealed())
    };
    let assert_names = |name: &str, change: &dyn Fn(&mut Parts)| {
        let error = altered(change).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(name),
            "{error}"
        );
    };
    assert_names("version 9", &|parts| parts.header[4] = 9);
    assert_names("mode 77", &|parts| parts.header[5] = 77);
    assert_names("5 channels", &|parts| parts.header[6] = 5);
    assert_names("flag", &|parts| parts.header[19] = 1);
    assert_names("`Must`", &|parts| parts.metadata.extend(b"Must\x01\0\0\0x\0\0\0"));
    assert_eq!(altered(&|parts| parts.metadata.extend(b"mayb\x01\0\0\0x\0\0\0")), decode(&file));
}

#[test]
fn malformed_headers_and_sections_are_refused() {
    let file = small_files().remove(0);
    let changes: [&dyn Fn(&mut Parts); 7] = [
        &|parts| parts.header[8..12].fill(0),
        &|parts| parts.header[16] = 0,
        &|parts| parts.metadata.extend(b"mayb"),
        &|parts| parts.metadata.extend(b"mayb\xff\xff\xff\xff"),
        &|parts| parts.metadata.extend(b"exif\0\0\0\0"),
        &|parts| parts.metadata.extend(b"PLTE\x03\0\0\0rgb\0"),
        &|parts| parts.metadata.extend(b"pngc\x04\0\0\0IDAT"),
    ];
    assert_all_refused(&changes.map(|change| {
        let mut parts = Parts::of(&file);
        change(&mut parts);
        parts.sealed()
    }));
}

#[test]
fn limits_are_checked_before_allocating() {
    let file = small_files().remove(0);
    let claiming = |side: u32| {
        let mut parts = Parts::of(&file);
        parts.header[8..16].copy_from_slice([side.to_le_bytes(); 2].as_flattened());
        decode(&parts.sealed()).unwrap_err().kind()
    };
    assert_eq!(claiming(30000), ErrorKind::Corrupt);
    assert_eq!(claiming(1 << 20), ErrorKind::TooLarge);
    assert_eq!(claiming(u32::MAX), ErrorKind::Unsupported);

    for backend in [Backend::Auto, Backend::Cpu, Backend::Reference]
        .into_iter()
        .chain(gpu_decoder().map(|_| Backend::Gpu))
    {
        let with = |limits| Decoder::new(backend).unwrap().with_limits(limits).decode(&file);
        let exact = Limits::default().max_image_bytes(37 * 34 * 3);
        assert!(with(exact).is_ok());
        assert_eq!(with(exact.max_image_bytes(3773)).unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(with(exact.max_metadata_bytes(4)).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[cfg(feature = "gpu")]
#[test]
fn auto_goes_on_when_its_device_is_lost() {
    let Ok(gpu) = l3_codec::gpu::GpuDecoder::new().map_err(skip_gpu) else { return };
    let (device, (image, file)) = (gpu.device().clone(), random_case(&mut Rng::with_seed(8)));
    let decoder = l3_codec::testing::auto_on(gpu);
    assert_eq!(decoder.decode(&file).as_ref(), Ok(&image));
    assert!(!decoder.to_string().contains("the CPU"), "{decoder}");
    device.destroy();
    assert_eq!(decoder.decode(&file).as_ref(), Ok(&image));
    assert!(decoder.to_string().contains("or else the CPU"), "{decoder}");
    assert_eq!(decoder.decode_crop(&file, 0, 0, image.width(), image.height()), Ok(image));
}
