//! The `l3` program's flags for `learned` mode.

use crate::cli::Folder;
use crate::learned::{network_of, photo};
use crate::support::*;
use l3_codec::convert::{self, Format};
use l3_codec::{Mode, PixelType, info};

/// Makes a folder of three frames, each with a mask.
fn frames_and_masks() -> Folder {
    let folder = Folder::with(&[]);
    for number in 0..3 {
        let mask = image_from(150, 90, PixelType::GRAY8, |x, _, _| x / 40 + number);
        for (kind, image) in
            [("frames", photo(number.into(), 150, 90, PixelType::RGB8)), ("masks", mask)]
        {
            let png = convert::write(&image, Format::Png).unwrap().bytes;
            folder.write(&format!("in/{kind}/{number}.png"), &png);
        }
    }
    folder
}

fn assert_restored(folder: &Folder) {
    for name in folder.files().iter().filter_map(|name| name.strip_prefix("in/")) {
        assert_eq!(folder.image(&format!("out/{name}")), folder.image(&format!("in/{name}")));
    }
}

#[test]
fn a_folder_shares_one_network_only_if_it_is_asked_to() {
    let folder = frames_and_masks();
    for (flag, are_same) in [("", false), (" --reuse-fit --backend cpu", true)] {
        folder.succeed(&format!("encode in -o coded -f --mode learned --effort 1{flag}"));
        let [first, last] = [0, 2].map(|number| folder.read(&format!("coded/frames/{number}.l3")));
        assert_eq!(network_of(&first) == network_of(&last), are_same);
        let mask = folder.read("coded/masks/0.l3");
        assert_eq!(
            [first, mask].map(|file| info(&file).unwrap().mode),
            [Mode::Learned, Mode::Dense]
        );
    }
    folder.succeed("decode coded -o out");
    assert_restored(&folder);
}

#[test]
fn shards_are_the_same_from_every_backend_and_smaller_than_dense_ones() {
    let folder = frames_and_masks();
    let pack = |output: &str, flags: &str| {
        folder.succeed(&format!(
            "pack in -o {output} --field image=frames/*.png --field mask=masks/*.png {flags}"
        ));
        folder.read(&format!("{output}/shard-000000-of-000001.tar"))
    };
    let on = |backend| {
        pack(backend, &format!("--mode learned --effort 1 --reuse-fit --backend {backend}"))
    };
    let shard = on("cpu");
    assert!(shard.len() < pack("dense", "--mode dense").len());
    assert!(gpu_decoder().is_none() || on("gpu") == shard);
    folder.succeed("unpack cpu -o out");
    assert_restored(&folder);
}

#[test]
fn flags_that_would_do_nothing_are_wrong_usage() {
    let folder = Folder::with(&["a.png"]);
    for line in [
        "encode a.png --effort 3",
        "encode a.png --mode paeth --reuse-fit",
        "encode a.png --mode learned --backend gpu",
        "encode a.png --mode learned --effort 10",
        "pack . -o out --effort 3",
    ] {
        assert_eq!(folder.run(line).status, 2, "l3 {line}");
    }
    assert_eq!(folder.files(), ["a.png"]);
}
