//! Compressed files.

use crate::arrays::gaussian;
use crate::support::decoders;
use fastrand::Rng;
use l3_codec::archive::{self, Archive, CompressOptions, Source, Summary};
use l3_codec::tensor::DType;
use l3_codec::{Backend, Decoder, ErrorKind, Limits};
use serde_json::json;
use std::io::{self, Cursor};

/// Names, types and bytes.
pub type Tensors = Vec<(&'static str, &'static str, Vec<u8>)>;

pub fn tensors(elements: usize) -> Tensors {
    let random = &mut Rng::with_seed(1);
    vec![
        ("odd", "U8", vec![1, 2, 3]),
        ("z \"<b>\"\n\u{e9}", "BF16", gaussian(random, DType::BF16, elements)),
        ("empty", "F32", Vec::new()),
        ("weight", "F32", gaussian(random, DType::F32, elements)),
        ("later type", "F4", vec![9; 100]),
    ]
}

/// With a gap before each tensor.
pub fn safetensors(tensors: &Tensors) -> Vec<u8> {
    let (mut header, mut data) = (json!({ "__metadata__": { "format": "pt" } }), Vec::new());
    for (name, dtype, bytes) in tensors {
        data.push(0xaa);
        header[name] = json!({ "dtype": dtype, "shape": [1, bytes.len()], "data_offsets": [data.len(), data.len() + bytes.len()] });
        data.extend(bytes);
    }
    let header = format!("{header}   ");
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data, b"more"].concat()
}

fn npy(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    [
        b"\x93NUMPY",
        &[version, 0][..],
        &length[..if version == 1 { 2 } else { 4 }],
        header.as_bytes(),
        data,
    ]
    .concat()
}

pub fn compressed(file: &[u8], options: &CompressOptions) -> (Vec<u8>, Summary) {
    let mut bytes = Vec::new();
    let summary = archive::compress(file, &mut bytes, options).unwrap();
    assert_eq!(
        (summary.decoded_bytes, summary.coded_bytes),
        (file.len() as u64, bytes.len() as u64)
    );
    assert!(restored(&bytes, decoders()[1]).unwrap() == file);
    (bytes, summary)
}

fn restored(bytes: &[u8], decoder: &Decoder) -> l3_codec::Result<Vec<u8>> {
    let mut file = Vec::new();
    Archive::open(Cursor::new(bytes), decoder)?.decompress(&mut file).map(|()| file)
}

#[test]
fn each_tensor_is_coded_by_its_type_and_read_alone() {
    let tensors = tensors(1_200_001);
    let file = safetensors(&tensors);
    let (mut bytes, summary) = compressed(&file, &Default::default());
    assert!(summary.notes.is_empty());
    for decoder in decoders() {
        assert!(restored(&bytes, decoder).unwrap() == file, "{decoder}");
    }
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    let mut archive = Archive::open(Cursor::new(bytes), decoders()[1]).unwrap();
    assert_eq!((archive.source(), archive.is_complete()), (Source::Safetensors, true));
    assert!(archive.tensors().map(|tensor| &tensor.name).eq(tensors.iter().map(|tensor| tensor.0)));
    let sizes: Vec<_> = archive
        .tensors()
        .map(|tensor| tensor.coded_bytes as f64 / tensor.decoded_bytes as f64)
        .collect();
    assert!(sizes[1] < 0.667 && sizes[3] < 0.835, "{sizes:?}");
    for (name, _, expected) in &tensors {
        match archive.read_tensor(name) {
            Err(error) => {
                assert!(*name == "weight" && error.to_string().starts_with("tensor \"weight\""))
            }
            Ok(bytes) => assert!(*name != "weight" && bytes == *expected),
        }
    }
    let coded = archive.read_coded(tensors[1].0).unwrap();
    assert!(
        coded
            .iter()
            .flat_map(|coded| l3_codec::tensor::decode(coded).unwrap())
            .eq(tensors[1].2.clone())
    );
    assert_eq!(archive.read_tensor("other").unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn npy_files_of_every_version_are_understood() {
    let data = gaussian(&mut Rng::with_seed(2), DType::F32, 60_000);
    for (version, header, shape, most) in [
        (1, "{'descr': '<f4', 'fortran_order': False, 'shape': (60000,), }", &[60_000][..], 0.84),
        (2, "{'shape': (100L, 300L), 'fortran_order': True, 'descr': '<c8'}", &[100, 300], 0.84),
        (3, "{'descr': '<U3', 'fortran_order': False, 'shape': (20000,)}", &[20_000], 1.0),
        (1, "{'descr': '<M8[ns]', 'fortran_order': False, 'shape': ()}", &[], 1.0),
    ] {
        let (bytes, _) = compressed(&npy(version, header, &data), &Default::default());
        assert!((bytes.len() as f64) < most * data.len() as f64, "{header}");
        let archive = Archive::open(Cursor::new(bytes), decoders()[1]).unwrap();
        let tensor = archive.tensors().next().unwrap();
        assert_eq!((&tensor.shape[..], tensor.fortran_order), (shape, version == 2));
    }
}

#[test]
fn a_file_that_only_looks_like_tensors_is_kept_with_a_note() {
    let whole = safetensors(&tensors(1000));
    let header =
        |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes(), &[0; 16]].concat();
    let entry =
        |offsets: &str| format!(r#"{{"dtype":"F32","shape":[1],"data_offsets":{offsets}}}"#);
    for file in [
        whole[..20].to_vec(),
        whole[..whole.len() - 1001].to_vec(),
        header("{not json"),
        header(&format!(r#"{{"a":{},"b":{}}}"#, entry("[0,8]"), entry("[4,12]"))),
        header(&format!(r#"{{"a":{}}}"#, entry("[8,0]"))),
        header(&format!(r#"{{"a":{}}}"#, entry("[0,18446744073709551615]"))),
        header(&format!(r#"{{"a":{}}}"#, entry("[99999999999,99999999999]"))),
        npy(1, "{'descr': '|O', 'fortran_order': False, 'shape': (3,)}", b"pickle"),
        npy(1, "{'descr': '<f8', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", b""),
        npy(1, "", b""),
    ] {
        let (bytes, summary) = compressed(&file, &Default::default());
        assert_eq!(summary.notes.len(), 1, "{}", file.escape_ascii());
        assert!(!Archive::open(Cursor::new(bytes), decoders()[1]).unwrap().is_complete());
    }
}

#[test]
fn raw_files_of_any_length_take_any_type() {
    let mut random = Rng::with_seed(3);
    let noise: Vec<u8> = (0..(4 << 20) + 3).map(|_| random.u8(..)).collect();
    for dtype in [DType::U8, DType::F16, DType::F64] {
        for length in [0, 1, 11, 12, 13, 4 << 20, noise.len()] {
            let (bytes, _) = compressed(&noise[..length], &CompressOptions::default().dtype(dtype));
            assert!(bytes.len() < length + (length / 1000).max(250));
        }
    }
}

#[test]
fn any_changed_or_missing_byte_is_an_error() {
    let (bytes, _) = compressed(&safetensors(&tensors(200)), &Default::default());
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        let cut_out = [&bytes[..at], &bytes[at + 1..]].concat();
        for damaged in [&changed[..], &bytes[..at], &cut_out] {
            assert!(restored(damaged, decoders()[1]).is_err(), "byte {at}");
        }
    }
}

#[test]
fn arrays_that_change_places_are_an_error() {
    let tensors: Tensors = vec![("a", "U8", (1..17).collect()), ("b", "U8", (21..37).collect())];
    let (mut bytes, _) = compressed(&safetensors(&tensors), &Default::default());
    let [a, b] = [0, 1].map(|at| bytes.windows(16).position(|run| run == tensors[at].2).unwrap());
    // A stored block, with its checksum.
    (0..20).for_each(|at| bytes.swap(a + at, b + at));
    let error = restored(&bytes, decoders()[1]).unwrap_err().to_string();
    assert!(error.ends_with("it is not what the directory lists"), "{error}");
}

#[test]
fn limits_apply_before_memory_is_taken() {
    let (bytes, _) = compressed(&safetensors(&tensors(1000)), &Default::default());
    let within = |limits| Decoder::new(Backend::Cpu).unwrap().with_limits(limits);
    let error = restored(&bytes, &within(Limits::default().max_metadata_bytes(100))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    let decoder = within(Limits::default().max_array_bytes(3000));
    let error =
        Archive::open(Cursor::new(bytes), &decoder).unwrap().read_tensor("weight").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}

#[test]
fn a_failure_of_the_system_is_the_source_of_the_error() {
    struct Refusing;
    impl io::Read for Refusing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::PermissionDenied.into())
        }
    }
    impl io::Seek for Refusing {
        fn seek(&mut self, _: io::SeekFrom) -> io::Result<u64> {
            Ok(100)
        }
    }
    let (options, decoder) = (&Default::default(), decoders()[1]);
    let (bytes, _) = compressed(b"some bytes", options);
    let mut archive = Archive::open(Cursor::new(bytes), decoder).unwrap();
    use io::ErrorKind::{PermissionDenied, WriteZero};
    for (error, expected) in [
        (archive::compress(Refusing, io::sink(), options).unwrap_err(), PermissionDenied),
        (archive::compress(io::empty(), &mut [0; 9][..], options).unwrap_err(), WriteZero),
        (Archive::open(Refusing, decoder).unwrap_err(), PermissionDenied),
        (archive.decompress(&mut [0; 9][..]).unwrap_err(), WriteZero),
    ] {
        let source = std::error::Error::source(&error).unwrap().downcast_ref::<io::Error>();
        assert_eq!((error.kind(), source.unwrap().kind()), (ErrorKind::Io, expected), "{error}");
    }
}

#[test]
fn the_version_is_kept_and_debug_is_short() {
    let (mut bytes, _) = compressed(&safetensors(&tensors(1000)), &Default::default());
    let archive = Archive::open(Cursor::new(&bytes), decoders()[1]).unwrap();
    assert!(archive.version() == 1 && format!("{archive:?}").len() < 100, "{archive:?}");
    bytes[4] = 3;
    assert_eq!(restored(&bytes, decoders()[1]).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn the_directory_is_written_in_one_way_and_read_in_many() {
    let file = npy(1, "{'descr': '<f4', 'fortran_order': True, 'shape': (0,)}", b"");
    let written = compressed(&file, &Default::default()).0.escape_ascii().to_string();
    let written = written.replace('\\', "");
    assert!(written.contains(r#"{"source":"npy","complete":true,"parts":[{"arrays":[[64,"#));
    let last = r#"{"arrays":[],"fortran_order":true,"name":"","shape":[0],"type":"<f4"}]}"#;
    assert!(written.contains(last), "{written}");

    let opens = |text: &str| {
        let (length, checksum) = (text.len() as u64, crc32fast::hash(text.as_bytes()));
        let footer = [&length.to_le_bytes()[..], &checksum.to_le_bytes(), b"\x89L3Z"].concat();
        let bytes = [b"\x89L3Z\x01\0\0\0", text.as_bytes(), &footer].concat();
        Archive::open(Cursor::new(bytes), decoders()[1]).is_ok()
    };
    assert!(opens(r#"{"source":null,"complete":0,"complete":true,"later":{},"parts":[]}"#));
    assert!(!opens(r#"["raw",true,[]]"#) && !opens(r#"{"complete":true,"parts":[]}"#));
    for (part, is_valid) in [
        (r#"{"arrays":1,"arrays":[],"type":7,"later":[]}"#, true),
        (r#"{"arrays":[],"name":"a","type":"U8","shape":[],"fortran_order":"no"}"#, true),
        (r#"{"arrays":[],"name":null,"type":"U8","shape":[]}"#, false),
        (r#"{"arrays":[],"name":"a","type":"U8","shape":[1.0]}"#, false),
        (r#"{"arrays":[],"name":"a"}"#, false),
        (r#"{"arrays":[[0,0,0]]}"#, false),
        ("[[]]", false),
    ] {
        let text = format!(r#"{{"source":"raw","complete":true,"parts":[{part}]}}"#);
        assert_eq!(opens(&text), is_valid, "{part}");
    }
}
