//! What a programmer sees of errors and of values that are printed with `{:?}`.

use crate::support::{decoders, random_image};
use l3_codec::{Layout, PixelType, View};

#[test]
fn debug_output_is_short_even_after_use() {
    let image = random_image(&mut fastrand::Rng::with_seed(1), 200, 200, PixelType::RGB8);
    let file = l3_codec::encode(&image, &Default::default()).unwrap();
    let (view, layout) =
        (View::new(&file).crop(1, 2, 30, 40), Layout::of(&l3_codec::info(&file).unwrap()));
    let mut texts = vec![format!("{image:?}"), format!("{view:?}"), format!("{layout:?}")];
    for decoder in decoders() {
        decoder.decode(&file).unwrap();
        texts.push(format!("{decoder:?}"));
    }
    assert!(texts[1].contains("(30, 40)"), "{}", texts[1]);
    for text in texts {
        assert!(text.len() < 240, "{text}");
    }
}

#[cfg(feature = "dataset")]
#[test]
fn an_error_of_the_system_is_the_source() {
    use std::error::Error;
    use std::io;

    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("missing");
    let error = l3_codec::dataset::Dataset::open(&missing).unwrap_err();
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::NotFound), "{error}");
    assert!(error.to_string().contains("missing"), "{error}");

    assert!(l3_codec::decode(b"not an image").unwrap_err().source().is_none());
}
