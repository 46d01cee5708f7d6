//! What damage to a shard costs: never a wrong file, and no more than the files that it touches.

use crate::dataset::shards::{heard, unpack};
use crate::dataset::*;
use l3_codec::dataset::{self, Dataset, Fields, PackOptions, UnpackOptions};
use std::fs;
use std::path::Path;

const SHARD: &str = "shards/shard-000000-of-000001.tar";

fn position_of(part: &[u8], bytes: &[u8]) -> usize {
    bytes.windows(part.len()).position(|found| found == part).unwrap()
}

/// Packs a dataset that holds an earlier shard of itself, of which `keep` gives the part to use.
fn with_shard_inside(keep: impl Fn(&[u8]) -> &[u8]) -> (Tree, Vec<u8>) {
    let (tree, options) =
        (Tree::new(), PackOptions::default().fields(Fields::default().field("text", "*.txt")));
    for name in ["a", "b", "deleted"] {
        tree.write(&format!("old/{name}.txt"), &b"old ".repeat(400));
    }
    dataset::pack(tree.path("old"), tree.path("earlier"), &options, go_on).unwrap();
    tree.write(
        "in/backup.tar",
        keep(&fs::read(tree.path("earlier/shard-000000-of-000001.tar")).unwrap()),
    );
    for name in ["a.txt", "b.txt", "y.md", "z.md"] {
        tree.write(&format!("in/{name}"), b"new");
    }
    dataset::pack(tree.path("in"), tree.path("shards"), &options, go_on).unwrap();
    let shard = fs::read(tree.path(SHARD)).unwrap();
    (tree, shard)
}

/// Unpacks a damaged shard, and gives the number of files that it cost.
fn files_lost(tree: &Tree, damaged: &[u8]) -> usize {
    tree.write(SHARD, damaged);
    fs::remove_dir_all(tree.path("out")).ok();
    let force = UnpackOptions::default().force(true).threads(1);
    let report = dataset::unpack(tree.path("shards"), tree.path("out"), &force, go_on).unwrap();
    let (valid, restored) = (tree.contents("in"), tree.contents("out"));
    assert!(
        restored.iter().all(|(name, bytes)| valid.get(name) == Some(bytes)),
        "{:?}",
        restored.keys()
    );
    assert!(report.failed > 0 || restored.len() == valid.len());
    valid.len() - restored.len()
}

#[test]
fn no_damaged_byte_of_the_manifest_costs_a_file() {
    let (tree, shard) = with_shard_inside(|_| &[]);
    let manifest = 512..512 + position_of(b"}", &shard[512..]) + 1;
    for (at, bit) in manifest.chain([0, 124, 135, 156]).flat_map(|at| [(at, 1), (at, 2)]) {
        let mut damaged = shard.clone();
        damaged[at] ^= bit;
        assert_eq!(files_lost(&tree, &damaged), 0, "byte {at}");
    }
}

#[test]
fn a_shard_within_a_shard_is_never_taken_for_its_members() {
    // The inner shard is whole, lacks its manifest, lacks its end, or is cut within a member.
    type Part = fn(&[u8]) -> &[u8];
    let parts: [Part; 4] = [
        |all| all,
        |all| &all[1024..],
        |all| &all[..all.len() - 1024],
        |all| &all[..all.len() - 2500],
    ];
    for (number, keep) in parts.into_iter().enumerate() {
        let (tree, shard) = with_shard_inside(keep);
        let header = position_of(b"__other__/backup%2Etar\0", &shard);
        // These lie in the name, the size, the checksum, the extended header, and its comment.
        for at in [header + 3, header + 131, header + 150, header - 1024 + 5, header - 512 + 22] {
            let mut damaged = shard.clone();
            damaged[at] ^= 1;
            assert!(files_lost(&tree, &damaged) <= 1, "part {number}, byte {at}");
        }
        let mut damaged = shard.clone();
        damaged[header..header + 512].fill(0);
        assert_eq!(files_lost(&tree, &damaged), 1, "part {number}");
    }
}

#[test]
fn a_lost_sector_costs_only_the_member_that_it_begins() {
    let (tree, shard) = with_shard_inside(|all| all);
    let headers = position_of(b"__other__/backup%2Etar\0", &shard) - 1024;
    // The longer ones take the inner shard's manifest too, and then its first member.
    for (length, fill) in [(1536, 0), (1536, 0xff), (2560, 0), (4096, 0), (4096, 0x55)] {
        let mut damaged = shard.clone();
        damaged[headers..headers + length].fill(fill);
        assert_eq!(files_lost(&tree, &damaged), 1, "{length} bytes of {fill}");
    }
}

#[test]
fn packing_again_replaces_a_shard_whose_files_all_survive_its_damage() {
    let (tree, shard) = with_shard_inside(|all| all);
    let mut damaged = shard.clone();
    damaged[position_of(b"__other__/y%2Emd\0", &shard) + 131] ^= 1;
    assert_eq!(files_lost(&tree, &damaged), 0);
    let options = PackOptions::default().fields(Fields::default().field("text", "*.txt"));
    assert_eq!(
        dataset::pack(tree.path("in"), tree.path("shards"), &options, go_on).unwrap().resumed,
        0
    );
    assert_eq!(fs::read(tree.path(SHARD)).unwrap(), shard);
}

#[test]
fn a_field_that_is_taken_as_bytes_is_checked_even_if_it_is_an_l3_image() {
    let tree = Tree::of_streets(1);
    let dataset: Dataset = tree.pack();
    let (image, mut shard) =
        (dataset.read(0, "image").unwrap(), fs::read(tree.path(SHARD)).unwrap());
    let at = position_of(&image, &shard) + image.len() / 2;
    shard[at] ^= 1;
    tree.write(SHARD, &shard);
    assert!(dataset.read(0, "image").unwrap_err().to_string().contains("checksum mismatch"));
}

#[test]
fn verify_judges_again_what_an_earlier_version_called_damaged() {
    let tree = Tree::new();
    tree.write("in/a.pgm", b"P5 9 9 255 x");
    dataset::pack(tree.path("in"), tree.path("shards"), &Default::default(), go_on).unwrap();
    let verify =
        || heard(|listener| dataset::verify(tree.path("shards"), &Default::default(), listener)).1;
    assert!(verify()[0].contains("damaged when it was packed"));

    // This makes the member a valid image, with checksums to match, that is still marked as damaged.
    let mut shard = fs::read(tree.path(SHARD)).unwrap();
    let (content, comment) = (position_of(b"P5 9 9", &shard), position_of(b"comment=", &shard) + 8);
    shard[content..content + 6].copy_from_slice(b"P5 1 1");
    let text = format!("{:08x} damaged a.pgm", crc32fast::hash(b"P5 1 1 255 x"));
    let text = format!("{:08x} {text}", crc32fast::hash(format!("a.image.pgm {text}").as_bytes()));
    shard[comment..comment + text.len()].copy_from_slice(text.as_bytes());
    tree.write(SHARD, &shard);
    dataset::reindex(tree.path("shards")).unwrap();
    assert_eq!(verify(), [""; 0]);
    unpack(&tree, "out");
    assert_eq!(tree.contents("out")[Path::new("a.pgm")], b"P5 1 1 255 x");
}
