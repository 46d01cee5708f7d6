//! What must hold for any bytes. The fuzzers call these, and so does a seeded test, which adds the GPU.
//!
//! Each mends the input's checksums, so that a mutation reaches what lies behind them. The first of the
//! decoders is the reference.

use l3_codec::archive::{self, Archive, Base, CompressMode, CompressOptions};
use l3_codec::dataset::{self, Dataset, Loader, LoaderOptions, UnpackOptions};
use l3_codec::tensor::{self, DType};
use l3_codec::testing::{self, cpu_levels};
use l3_codec::{
    Backend, Decoder, EncodeOptions, Image, Limits, Mode, PixelType, Reader, View, convert,
};
use std::io::Cursor;
use std::ops::ControlFlow;

/// Small enough to keep a run quick.
pub fn limits() -> Limits {
    Limits::default().max_image_bytes(1 << 20).max_array_bytes(1 << 20).max_metadata_bytes(1 << 16)
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn put_word(bytes: &mut [u8], at: usize, word: usize) {
    bytes[at..at + 4].copy_from_slice(&(word as u32).to_le_bytes());
}

fn same_everywhere<T: PartialEq>(decoders: &[Decoder], decode: impl Fn(&Decoder) -> T) -> T {
    let expected = decode(&decoders[0]);
    for decoder in &decoders[1..] {
        assert!(decode(decoder) == expected, "{decoder} differs from the reference");
    }
    expected
}

/// The body is cut or padded to the length that the header states.
fn sealed_image(data: &[u8]) -> Option<Vec<u8>> {
    let body_at = 32 + word(data, 20)?;
    let patches =
        |side: usize, patch: usize| Some(word(data, side)?.div_ceil(data[patch].max(1).into()));
    let all = patches(8, 16)?.checked_mul(patches(12, 17)?);
    let pieces = match data[5] {
        0 => all?,
        1 => 1 + patches(12, 17)?,
        _ => all?.checked_add(2)?,
    };
    let end = (pieces.checked_add(1 + word(data, 24)?)?.checked_mul(4)?).checked_add(body_at)?;
    let mut file = Some(data).filter(|_| end <= data.len() + 4096)?.to_vec();
    file.resize(end, 0);
    let checksum = crc32fast::hash(&[&file[..28], &file[32..body_at]].concat());
    put_word(&mut file, 28, checksum as usize);
    let sums: Vec<_> =
        file[body_at..].chunks(4096).map(|block| crc32fast::hash(block).to_le_bytes()).collect();
    Some([&file, sums.as_flattened()].concat())
}

/// Tells whether it decoded. It lies between two valid files, which it must not affect.
pub fn image(data: &[u8], decoders: &[Decoder]) -> bool {
    let file = sealed_image(data).unwrap_or(data.into());
    let neighbour = Image::new(3, 2, PixelType::GRAY8, vec![1, 2, 3, 5, 8, 13]).unwrap();
    let valid = l3_codec::encode(&neighbour, &Default::default()).unwrap();
    let results =
        same_everywhere(decoders, |decoder| decoder.decode_batch(&[&valid, &file, &valid]));
    assert!(results[0].as_ref() == Ok(&neighbour) && results[2].as_ref() == Ok(&neighbour));

    let Ok(info) = l3_codec::info(&file) else {
        assert!(results[1].is_err());
        return false;
    };
    let pick = crc32fast::hash(data);
    let (x, y) = (pick % info.width, (pick >> 16) % info.height);
    let (width, height) = ((info.width - x).min(40), (info.height - y).min(40));
    let crop = same_everywhere(decoders, |decoder| decoder.decode_crop(&file, x, y, width, height));
    let Ok(whole) = &results[1] else { return false };
    let size = info.pixel_type.bytes_per_pixel();
    let rows =
        whole.pixels().chunks(info.width as usize * size).skip(y as usize).take(height as usize);
    assert!(
        rows.flat_map(|row| &row[x as usize * size..][..width as usize * size])
            .eq(crop.unwrap().pixels())
    );
    true
}

/// Mends the checksums of a version 2 file's head and directory, and those of as many parts as it can find.
fn seal_raster(file: &mut [u8]) -> Option<()> {
    let head_bytes = 32 + word(file, 20)?;
    word(file, 44)?;
    put_word(file, 32, file.len());
    let checksum = crc32fast::hash(&[&file[..28], file.get(32..head_bytes)?].concat());
    put_word(file, 28, checksum as usize);
    let mut first_part = file.len();
    for (number, at) in (0_u64..).zip((head_bytes..).step_by(16)) {
        let entry = file[..first_part].get(at..at + 16)?;
        let (start, length) = (word(entry, 0)?, word(entry, 8)?);
        let checksum = crc32fast::hash(&[&number.to_le_bytes(), &entry[..12]].concat());
        put_word(file, at + 12, checksum as usize);
        let part = file.get_mut(start..start + length)?;
        if let Some(sealed) = sealed_image(part).filter(|sealed| sealed.len() == length) {
            part.copy_from_slice(&sealed);
        }
        first_part = first_part.min(start);
    }
    Some(())
}

/// A version 2 file. A crop through a reader must agree with the whole.
pub fn raster(data: &[u8], decoders: &[Decoder]) -> bool {
    let mut file = data.to_vec();
    seal_raster(&mut file);
    let whole = same_everywhere(decoders, |decoder| decoder.decode_raster(View::new(&file)));
    let Ok(reader) = Reader::open(&file) else {
        assert!(whole.is_err());
        return false;
    };
    let (spec, pick) = (reader.info().spec(), crc32fast::hash(data));
    let (x, y) = (pick % spec.width, (pick >> 16) % spec.height);
    let (width, height) = ((spec.width - x).min(40), (spec.height - y).min(40));
    let view = View::new(&reader).page(0).crop(x as i32, y as i32, width, height);
    let crop = same_everywhere(decoders, |decoder| decoder.decode_raster(view));
    let Ok(whole) = whole else { return false };
    let size = spec.bytes_per_pixel();
    let rows = whole.samples().chunks(spec.width as usize * size).skip(y as usize);
    let rows =
        rows.take(height as usize).map(|row| &row[x as usize * size..][..width as usize * size]);
    assert!(rows.flatten().eq(crop.unwrap().samples()));
    true
}

/// These have no checksum, and decode only on the CPU.
pub fn lll(data: &[u8], decoders: &[Decoder]) -> bool {
    let Ok(image) = same_everywhere(&decoders[..2], |decoder| decoder.decode(data)) else {
        return false;
    };
    if let Ok(again) = l3_codec::encode(&image, &EncodeOptions::default().mode(Mode::Lll)) {
        assert!(l3_codec::decode(&again).unwrap().pixels() == image.pixels());
    }
    true
}

/// Reads the type in an array's or a delta's header.
fn element_bytes(coded: &[u8]) -> Option<usize> {
    [1, 1, 1, 2, 2, 4, 8].get(usize::from(*coded.get(5)?)).copied()
}

/// Mends the checksum at the end of an array's or a delta's piece.
fn seal(piece: &mut [u8], seed: usize) -> Option<()> {
    let (content, stated) = piece.split_last_chunk_mut()?;
    let mut checksum = crc32fast::Hasher::new_with_initial(seed as u32);
    checksum.update(content);
    *stated = checksum.finalize().to_le_bytes();
    Some(())
}

/// Mends as many pieces as it can find.
fn seal_array(coded: &mut [u8]) -> Option<()> {
    let index_at = 28 + 4 * (word(coded, 16)? >> 16);
    word(coded, 20)?;
    put_word(coded, 20, coded.len() / 4);
    seal(coded.get_mut(..index_at)?, 0)?;
    let (blocks, size) = (word(coded, 8)?.div_ceil(8192), element_bytes(coded)?);
    for block in 0..blocks {
        let start_of = |block: usize| match coded[6] {
            _ if block == blocks => Some(coded.len()),
            0 => Some(index_at + block * (8192 * size + 4)),
            _ => Some(4 * word(coded, index_at + 4 * block)?),
        };
        let bytes = start_of(block)?..start_of(block + 1)?;
        seal(coded.get_mut(bytes)?, block + 1)?;
    }
    Some(())
}

pub fn array(data: &[u8], decoders: &[Decoder]) -> bool {
    let mut coded = data[..data.len() / 4 * 4].to_vec();
    seal_array(&mut coded);
    let valid = tensor::encode(&[7; 300], DType::F16).unwrap();
    let decode = |decoder: &Decoder| decoder.decode_arrays(&[&valid, &coded, &valid]);
    // With several damaged blocks, a GPU may name another.
    let kinds = |results: Vec<l3_codec::Result<_>>| {
        Vec::from_iter(results.into_iter().map(|result| result.map_err(|error| error.kind())))
    };
    let results = same_everywhere(decoders, |decoder| kinds(decode(decoder)));
    assert!(results[0] == Ok(vec![7; 300]) && results[2] == results[0]);
    let Ok(raw) = &results[1] else { return false };
    let size = tensor::info(&coded).unwrap().dtype.bytes();
    let first = crc32fast::hash(data) as usize % (raw.len() / size + 1);
    let mut part = vec![0; (raw.len() - first * size).min(800)];
    decoders[decoders.len() - 1].decode_array_into(&coded, first as u64, &mut part).unwrap();
    assert!(raw[first * size..].starts_with(&part));
    true
}

/// Mends as many blocks as it can find, and makes them fit this base.
fn seal_delta(delta: &mut [u8], base: &[u8]) -> Option<()> {
    word(delta, 20)?;
    put_word(delta, 16, delta.len() / 4);
    seal(&mut delta[..24], 0)?;
    for (block, share) in base.chunks(8192 * element_bytes(delta)?.min(4)).enumerate() {
        let bytes = 4 * word(delta, 24 + 4 * block)?..4 * word(delta, 28 + 4 * block)?;
        let piece = delta.get_mut(bytes).filter(|piece| piece.len() >= 8)?;
        let padded = [share, &[0; 3][..share.len().wrapping_neg() % 4]].concat();
        put_word(piece, 0, crc32fast::hash(&padded) as usize);
        seal(piece, block + 1)?;
    }
    Some(())
}

/// Gives the base against which [`delta`] takes a delta for this many bytes.
pub fn delta_base(bytes: usize) -> Vec<u8> {
    (0..bytes as u32)
        .map(|at| (at.wrapping_mul(at).wrapping_mul(0x9e37_79b1) >> 24) as u8)
        .collect()
}

/// It is applied to a base of the length that it states. Whatever that gives, every encoder codes alike.
pub fn delta(data: &[u8], decoders: &[Decoder]) -> bool {
    let mut delta = data[..data.len() / 4 * 4].to_vec();
    let (size, elements) = (element_bytes(&delta).unwrap_or(1), word(&delta, 8).unwrap_or(0));
    let base = delta_base(size * elements.min(1 << 16));
    seal_delta(&mut delta, &base);
    let apply = |decoder: &Decoder, delta: &[u8]| {
        let mut array = base.clone();
        // With several damaged blocks, a GPU may name another.
        testing::apply_delta(decoder, delta, &mut array).ok().map(|()| array)
    };
    let Some(new) = same_everywhere(decoders, |decoder| apply(decoder, &delta)) else {
        return false;
    };
    let dtype = [DType::F8E4M3, DType::BF16, DType::F32, DType::F64][size.ilog2() as usize];
    let again = tensor::encode_delta(&new, &base, dtype).unwrap();
    assert!(
        cpu_levels().iter().all(|level| level.encode_delta(&new, &base, dtype).unwrap() == again)
    );
    assert!(apply(&decoders[1], &again) == Some(new));
    true
}

/// As a learned block. Whatever that decodes to, every encoder codes alike.
pub fn block(data: &[u8], decoders: &[Decoder]) -> bool {
    // The reference would take seconds for more.
    if word(data, 0).is_some_and(|bytes| bytes > 2000)
        || data.get(7).is_some_and(|&bits| (10..14).contains(&bits))
    {
        return false;
    }
    let content = &data[..data.len().saturating_sub(4)];
    let block = [content, &crc32fast::hash(content).to_le_bytes()].concat();
    let Ok((shape, plain)) =
        same_everywhere(decoders, |decoder| testing::decode_block(decoder, &block))
    else {
        return false;
    };
    let again = same_everywhere(decoders, |decoder| {
        testing::encode_block(decoder, &shape, &plain).unwrap()
    });
    assert!(testing::decode_block(&decoders[1], &again).unwrap().1 == plain);
    true
}

/// As an archive, and as a file of tensors to be compressed. Both have a golden folder as their base.
pub fn archive(data: &[u8], decoders: &[Decoder]) -> bool {
    let base = include_bytes!("../tests/golden/v2/archives/folder.l3z").to_vec();
    let (base, folder) =
        (Base::from_reader(base, "base", &limits()).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("own");
    let restore = |file: &[u8]| -> l3_codec::Result<_> {
        let (archive, mut original) = (Archive::open(Cursor::new(file), &decoders[1])?, Vec::new());
        let mut archive = archive.with_base(&base);
        let _ = (archive.read_header(), Archive::open(Cursor::new(file), &decoders[1])?.verify());
        for name in Vec::from_iter(archive.tensors().map(|tensor| tensor.name.clone())) {
            archive.read_coded(&name)?;
            let raw = archive.read_tensor(&name)?;
            assert!(tensor::decode(&archive.read_as_one_array(&name)?)? == raw);
        }
        archive.decompress(&mut original)?;
        if !archive.members().is_empty() {
            // Whatever it says, nothing is written outside the output.
            let restored = archive.decompress_folder(&path);
            assert_eq!(folder.path().read_dir().unwrap().count(), usize::from(restored.is_ok()));
            restored?;
        }
        Ok(original)
    };
    if !data.starts_with(b"\x89L3Z") {
        std::fs::write(&path, data).unwrap();
        let (file, mut compressed) = (std::fs::File::open(&path).unwrap(), Vec::new());
        let options = Some(&base)
            .filter(|_| data.len() % 2 == 1)
            .into_iter()
            .fold(CompressOptions::default(), CompressOptions::base);
        // The limits leave room only for a small input's tables.
        let mode = if data.len() < 4000 && data.len() % 8 < 2 {
            CompressMode::Learned
        } else {
            CompressMode::Rans
        };
        let options = options.mode(mode).backend(Backend::Cpu);
        let summary = archive::compress_file(file, &mut compressed, &options).unwrap();
        assert!(restore(&compressed).unwrap() == data);
        return summary
            .notes
            .iter()
            .all(|note| note.contains("is not used") || note.starts_with("learned mode"));
    }
    // The directory is taken to start where it did, so that it can change in length.
    let mut file = data.to_vec();
    let text_at = data.windows(9).rposition(|start| start == br#"{"source""#);
    if let Some((text_at, end)) =
        text_at.zip(data.len().checked_sub(16)).filter(|(at, end)| at < end)
    {
        put_word(&mut file, end, end - text_at);
        put_word(&mut file, end + 8, crc32fast::hash(&data[text_at..end]) as usize);
    }
    if let Ok(base) = Base::from_reader(file.clone(), "base", &limits()) {
        serve_as_base(&base, &decoders[1]);
    }
    restore(&file).is_ok()
}

/// A base gives a golden archive's true original or an error, and whatever is compressed against it comes back.
fn serve_as_base(base: &Base, decoder: &Decoder) {
    let original =
        |file: &[u8]| Archive::open(Cursor::new(file), decoder)?.with_base(base).read_original();
    if let Ok(found) = original(include_bytes!("../tests/golden/v2/changes/safetensors.l3z")) {
        assert_eq!(crc32fast::hash(&found), 0x12ba_aea1);
    }
    let (plain, mut changes) = (delta_base(300), Vec::new());
    if archive::compress(&plain[..], &mut changes, &CompressOptions::default().base(base)).is_ok() {
        assert!(original(&changes).unwrap() == plain);
    }
}

pub fn shard_index(data: &[u8], _: &[Decoder]) -> bool {
    let content = &data[..data.len().saturating_sub(4)];
    testing::read_index([content, &crc32fast::hash(content).to_le_bytes()].concat()).is_ok()
}

/// Mends the checksums of tar's headers, and those of the members' comments.
fn seal_shard(shard: &mut [u8]) {
    let blocks = shard.as_chunks_mut::<512>().0;
    for at in 0..blocks.len() {
        if blocks[at][257..262] != *b"ustar" {
            continue;
        }
        let after = |key: &[u8]| {
            let records = &blocks[at.checked_sub(1)?];
            Some(records.windows(key.len()).position(|found| found == key)? + key.len())
        };
        if let Some(start) = after(b"comment=").filter(|start| start + 9 < 512) {
            let until =
                |bytes: &[u8], end: u8| bytes.split(|&byte| byte == end).next().unwrap().to_vec();
            let name = after(b" path=")
                .map_or(until(&blocks[at][..100], 0), |path| until(&blocks[at - 1][path..], b'\n'));
            let checksum =
                crc32fast::hash(&[name, until(&blocks[at - 1][start + 9..], b'\n')].join(&b' '));
            blocks[at - 1][start..start + 8].copy_from_slice(format!("{checksum:08x}").as_bytes());
        }
        blocks[at][148..156].fill(b' ');
        let sum: u32 = blocks[at].iter().map(|&byte| u32::from(byte)).sum();
        blocks[at][148..156].copy_from_slice(format!("{sum:07o}\0").as_bytes());
    }
}

/// Whatever it says, nothing is written outside the output.
pub fn shard(data: &[u8], _: &[Decoder]) -> bool {
    let (folder, mut shard) = (tempfile::tempdir().unwrap(), data.to_vec());
    seal_shard(&mut shard);
    std::fs::write(folder.path().join("shard-000000-of-000001.tar"), shard).unwrap();
    let (options, output) =
        (UnpackOptions::default().limits(limits()).threads(1), folder.path().join("out"));
    let report = dataset::unpack(folder.path(), &output, &options, |_| ControlFlow::Continue(()));
    // A file that went anywhere else, however far up or by an absolute path, is missing from this count.
    if let Ok(report) = &report {
        assert_eq!(files_under(&output), report.files);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1 + usize::from(output.exists()));
    let _ = dataset::verify(folder.path(), &options, |_| ControlFlow::Continue(()));
    let _ =
        dataset::reindex(folder.path()).and_then(|_| read_samples(&Dataset::open(folder.path())?));
    report.is_ok_and(|report| report.failed == 0)
}

/// Reads and decodes every file of every sample, as Python's `Dataset` does.
fn read_samples(dataset: &Dataset) -> l3_codec::Result<()> {
    for sample in 0..dataset.len() {
        let mut reader = dataset.sample(sample)?;
        for field in dataset.fields() {
            let _ = reader.read(field).and_then(|file| reader.decode(field, &file, &limits()));
        }
    }
    Ok(())
}

/// Every 9 bytes choose one number of a saved state, and give it a value. A state that loads yields no sample twice.
pub fn loader_state(data: &[u8], _: &[Decoder]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let shard = include_bytes!("../tests/golden/v1/one-shard/shard-000000-of-000001.tar");
    std::fs::write(folder.path().join("shard-000000-of-000001.tar"), shard).unwrap();
    dataset::reindex(folder.path()).unwrap();
    let options = LoaderOptions::new(2).bytes("label").shuffle(true).threads(1);
    let mut loader = Loader::new(Dataset::open(folder.path()).unwrap(), options).unwrap();
    let mut state = loader.save_state();
    for [key, value @ ..] in data.as_chunks::<9>().0 {
        let key = usize::from(*key) % state.len();
        *state.values_mut().nth(key).unwrap() = u64::from_le_bytes(*value);
    }
    if loader.load_state(&state).is_err() {
        return false;
    }
    let mut samples = Vec::from_iter(loader.by_ref().flat_map(|batch| batch.unwrap().samples));
    samples.sort();
    assert!(samples.is_sorted_by(|one, next| one < next));
    loader.load_state(&loader.save_state()).unwrap();
    true
}

fn files_under(folder: &std::path::Path) -> usize {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { files_under(&path) } else { 1 }).sum()
}

/// Other formats. We read parts of their headers, and other crates the rest.
pub fn other_image(data: &[u8], _: &[Decoder]) -> bool {
    let mut file = data.to_vec();
    let mut at = if file.starts_with(b"\x89PNG") { 8 } else { file.len() };
    while let Some(length) = word(&file, at).map(|length| (length as u32).swap_bytes() as usize) {
        let Some(chunk) = file.get_mut(at + 4..at + length + 12) else { break };
        let (content, stated) = chunk.split_last_chunk_mut().unwrap();
        *stated = crc32fast::hash(content).to_be_bytes();
        at += length + 12;
    }
    // A loader reads in this way, which skips some checks.
    let _ = convert::read(&file, &limits());
    let opened = convert::open(Cursor::new(&file), &limits());
    let Ok(raster) = opened.and_then(convert::Opened::into_raster) else { return false };
    let options = EncodeOptions::default().mode(Mode::Paeth);
    let coded = l3_codec::encode_raster(&mut raster.rows(), &options).unwrap();
    assert!(l3_codec::decode_raster(&coded).unwrap() == raster);
    // The writer gets whatever tags and attributes the file had. It may refuse them, but must not panic.
    let format = convert::Format::from_content(&file).unwrap();
    if let Err(error) = convert::write_rows(&mut raster.rows(), format, Cursor::new(Vec::new())) {
        assert!(!error.to_string().contains("library cannot handle"), "{error}");
    }
    true
}

/// The bytes as pixels or elements: every encoder equals the reference, and every decoder gives them back.
pub fn round_trip(data: &[u8], decoders: &[Decoder]) -> bool {
    let Some((&[kind, choice, width, repeats], content)) = data.split_first_chunk() else {
        return false;
    };
    let (levels, kind) = (cpu_levels(), usize::from(kind));
    let same_bytes = |coded: Vec<l3_codec::Result<Vec<u8>>>| {
        assert!(coded.iter().all(|one| *one == coded[0]), "the encoders differ");
        coded[0].clone().unwrap()
    };
    if kind % 16 >= 11 {
        let dtype = [DType::U8, DType::F16, DType::BF16, DType::F32, DType::F64][kind % 16 - 11];
        // Repeated, so that a short input can fill a block.
        let mut raw = content.repeat(1 + usize::from(repeats % 64));
        raw.truncate(raw.len().min(80_000) / dtype.bytes() * dtype.bytes());
        let coded =
            same_bytes(levels.iter().map(|level| level.encode_array(&raw, dtype)).collect());
        assert!(same_everywhere(decoders, |decoder| decoder.decode_array(&coded)) == Ok(raw));
        return true;
    }
    let (channels, depth) =
        if kind % 16 < 8 { (1 + kind % 4, 8 << (kind / 4 % 2)) } else { (1, 1 << (kind % 4)) };
    let (pixel, width) = (PixelType::new(channels as u8, depth).unwrap(), 1 + usize::from(width));
    let height = content.len() / (width * pixel.bytes_per_pixel());
    let pixels = content[..height * width * pixel.bytes_per_pixel()]
        .iter()
        .map(|byte| byte >> (8 - depth.min(8)));
    let Ok(image) = Image::new(width as u32, height as u32, pixel, pixels.collect()) else {
        return false;
    };
    let options = match choice % 8 {
        0..3 => EncodeOptions::default()
            .mode(Mode::Paeth)
            .patch_size(32 << (choice % 8))
            .color_transform(choice < 128),
        3 => testing::with_arbitrary_network(EncodeOptions::default(), repeats.into()),
        _ => EncodeOptions::default(),
    };
    let file = same_bytes(levels.iter().map(|level| level.encode(&image, &options)).collect());
    assert!(same_everywhere(decoders, |decoder| decoder.decode(&file)) == Ok(image));
    true
}
