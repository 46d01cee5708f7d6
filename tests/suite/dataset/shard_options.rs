//! Packing only samples, with fixed class names, and in parts.

use crate::dataset::*;
use l3_codec::dataset::{self, Dataset, Fields, PackOptions, Report};

fn pack(tree: &Tree, output: &str, options: &PackOptions) -> l3_codec::Result<Report> {
    dataset::pack(tree.path("in"), tree.path(output), options, go_on)
}

#[test]
fn splits_with_the_same_class_names_agree_on_the_numbers() {
    let tree = Tree::new();
    for name in ["train/cat/1.txt", "train/dog/2.txt", "val/cat/3.txt", "notes.md"] {
        tree.write(&format!("in/{name}"), name.as_bytes());
    }
    let options = |split: &str, names: &[&str]| {
        let fields = Fields::default().field("text", &format!("{split}/*.txt")).class_names(names);
        PackOptions::default().fields(fields).only_samples(true).shard_bytes(1)
    };
    for (split, classes, left_out) in [("train", &[2, 0][..], 2), ("val", &[2], 3)] {
        let report = pack(&tree, split, &options(split, &["dog", "owl", "cat"])).unwrap();
        assert_eq!((report.files, report.left_out), (classes.len(), left_out));
        dataset::reindex(tree.path(split)).unwrap();
        let dataset = Dataset::open(tree.path(split)).unwrap();
        assert_eq!(dataset.classes(), ["dog", "owl", "cat"]);
        assert_eq!(
            Vec::from_iter((0..dataset.len()).filter_map(|sample| dataset.class(sample))),
            classes
        );
        assert_eq!(
            dataset::verify(tree.path(split), &Default::default(), go_on).unwrap().failed,
            0
        );
    }
    for (names, cause) in
        [(&["cat"][..], "\"dog\" is not among"), (&["cat", "cat"], "twice"), (&[], "empty")]
    {
        let error = pack(&tree, "other", &options("train", names)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }

    let (name, whole) = ("val/shard-000000-of-000001.tar", tree.contents("val"));
    let mut shard = std::fs::read(tree.path(name)).unwrap();
    let at = shard.windows(3).position(|bytes| bytes == b"owl").unwrap();
    shard[at] = b'a';
    tree.write(name, &shard);
    assert!(dataset::reindex(tree.path("val")).unwrap_err().to_string().contains("class names"));
    pack(&tree, "val", &options("val", &["dog", "owl", "cat"])).unwrap();
    assert!(tree.contents("val") == whole);
}

#[test]
fn parts_give_the_bytes_that_one_pack_does() {
    let tree = Tree::of_streets(20);
    let options = PackOptions::default().fields(street_fields()).shard_bytes(30_000);
    let whole = pack(&tree, "whole", &options).unwrap();
    for (output, parts) in [("from-0", 0..3), ("from-1", 1..4), ("many", 0..12)] {
        let count = parts.len();
        let reports: Vec<_> = std::thread::scope(|scope| {
            let (tree, options) = (&tree, &options);
            let start = |part| {
                scope.spawn(move || pack(tree, output, &options.clone().part(part, count)).unwrap())
            };
            Vec::from_iter(parts.map(start)).into_iter().map(|part| part.join().unwrap()).collect()
        });
        assert_eq!(reports.iter().map(|report| report.samples).sum::<usize>(), 20);
        assert!(tree.contents(output) == tree.contents("whole"), "{output}");
    }

    let first = pack(&tree, "half", &options.clone().part(0, 2)).unwrap();
    assert_eq!(first.shards + first.awaited, whole.shards);
    assert!(Dataset::open(tree.path("half")).unwrap_err().to_string().contains("shard-000001-of"));
    let other = pack(&tree, "half", &options.clone().shard_bytes(1).part(1, 2).force(true));
    assert!(other.unwrap_err().to_string().contains("without other shards"));
    assert!(pack(&tree, "half", &options.part(3, 2)).is_err());
}
