//! The loader on the CPU: order, ranks, crops, resuming and bad samples.

use crate::dataset::*;
use crate::oracle::{Case, Spec};
use l3_codec::dataset::{Batch, Dataset, Fit, Loader, LoaderOptions, State};
use l3_codec::{Channels, Element, ErrorKind, Layout};
use std::{fs, io};

type Summary = (Vec<usize>, Vec<u8>);

fn summary(batch: l3_codec::Result<Batch<Vec<u8>>>) -> Summary {
    let mut batch = batch.unwrap();
    (batch.samples, batch.images.remove("image").unwrap().data)
}

#[test]
fn a_sample_has_one_crop_and_flip_for_all_its_images() {
    let tree = Tree::of_streets(14);
    let datasets = [tree.pack(), Dataset::from_folder(tree.path("in"), &street_fields()).unwrap()];
    for (dataset, fit) in datasets.iter().flat_map(|dataset| {
        [Fit::RandomCrop, Fit::CenterCrop, Fit::Largest].map(|fit| (dataset, fit))
    }) {
        let spec = |(width, height), count| Spec {
            planar: true,
            ..Spec::plain(width, height, Channels::Stored(count), Element::F32)
        };
        let options = LoaderOptions::new(4)
            .image("image", spec((48, 40), 3).layout())
            .image("mask", spec((48, 40), 1).layout());
        let loader =
            Loader::new(dataset.clone(), options.bytes("label").fit(fit).flip(true)).unwrap();
        let (mut samples, mut flips, mut off_center) = (Vec::new(), 0, 0);
        for batch in loader.map(Result::unwrap) {
            for (field, (name, channels)) in [("image", 3), ("mask", 1)].into_iter().enumerate() {
                let case = |(&sample, at): (&usize, &l3_codec::dataset::Placement)| {
                    let crop = Some((at.x, at.y, at.width, at.height));
                    Case {
                        image: street(sample)[field].clone(),
                        file: Vec::new(),
                        crop,
                        flip: at.flip,
                    }
                };
                let cases: Vec<_> = batch.samples.iter().zip(&batch.placements).map(case).collect();
                let largest = cases.iter().fold((0, 0), |a, case| {
                    (case.image.width().max(a.0), case.image.height().max(a.1))
                });
                let size = if fit == Fit::Largest { largest } else { (48, 40) };
                assert_eq!(batch.images[name].layout.size(), size);
                assert!(
                    batch.images[name].data == spec(size, channels).expected(&cases),
                    "{fit:?}"
                );
            }
            for ((&sample, at), label) in
                batch.samples.iter().zip(&batch.placements).zip(&batch.bytes["label"])
            {
                assert_eq!(*label, format!("label {sample}").into_bytes());
                let spare = street(sample)[0].width() as i32 - at.width as i32;
                assert!((spare.min(0)..=spare.max(0)).contains(&at.x));
                (flips, off_center) =
                    (flips + u32::from(at.flip), off_center + u32::from(at.x != spare / 2));
            }
            samples.extend(batch.samples);
        }
        assert_eq!(samples, (0..14).collect::<Vec<_>>());
        assert!((2..12).contains(&flips) && (off_center > 0) == (fit == Fit::RandomCrop));
    }
}

#[test]
fn ranks_share_an_epoch_in_equally_many_batches() {
    let tree = Tree::of_streets(13);
    let dataset = tree.pack();
    for (world, size, drop_last) in (1..=15)
        .flat_map(|world| {
            [1, 2, 3, 6, 20].map(|size| [false, true].map(|drop| (world, size, drop)))
        })
        .flatten()
    {
        let options =
            LoaderOptions::new(size).bytes("label").shuffle(true).drop_last(drop_last).threads(1);
        let (mut seen, mut counts) = (Vec::new(), Vec::new());
        for rank in 0..world {
            let loader = Loader::new(dataset.clone(), options.clone().rank(rank, world)).unwrap();
            counts.push(loader.batches_per_epoch());
            let batches: Vec<_> = loader.map(|batch| batch.unwrap().samples).collect();
            assert!(
                batches
                    .iter()
                    .all(|batch| (if drop_last { size } else { 1 }..=size).contains(&batch.len()))
            );
            assert_eq!(batches.len(), counts[0]);
            seen.extend(batches.concat());
        }
        let count = seen.len();
        seen.sort();
        seen.dedup();
        let whole = 13 / (world * size) * world * size;
        let expected = if drop_last { (whole, whole) } else { (13, 13.max(world * counts[0])) };
        assert_eq!((seen.len(), count), expected, "{world} ranks, batches of {size}");
    }
}

#[test]
fn a_saved_state_resumes_exactly() {
    let tree = Tree::of_streets(10);
    let dataset = tree.pack();
    let open = |options| Loader::new(dataset.clone(), options).unwrap();
    let mut loader = open(street_options(3).seed(7));
    let steps: Vec<(State, Option<Summary>)> =
        (0..12).map(|_| (loader.state(), loader.next().map(summary))).collect();
    let order = |epoch: usize| {
        steps[5 * epoch..][..4]
            .iter()
            .flat_map(|step| step.1.clone().unwrap().0)
            .collect::<Vec<_>>()
    };
    // States that are saved today depend on this order.
    assert_eq!(order(0), [4, 1, 9, 2, 5, 8, 0, 7, 3, 6]);
    assert!(order(1) != order(0) && steps[4].1.is_none() && steps[5].0.epoch == 1);

    for (first, (state, _)) in steps.iter().enumerate() {
        let mut resumed = open(street_options(3).seed(7).prefetch(1).threads(1));
        resumed.restore(State::new(state.epoch, state.batch, state.settings)).unwrap();
        assert!(
            steps[first..].iter().all(|(_, expected)| resumed.next().map(summary) == *expected)
        );
    }
    assert!(open(street_options(3).seed(8)).restore(steps[1].0).is_err());
    assert!(open(street_options(3).seed(8)).next().map(summary) != steps[0].1);
    loader.start_epoch(0);
    assert!(loader.next().map(summary) == steps[0].1);
}

#[test]
fn a_bad_sample_is_named_and_raised_or_skipped() {
    let tree = Tree::of_streets(6).with_bad_samples();
    let dataset = tree.pack();
    let open =
        |options: LoaderOptions| Loader::new(dataset.clone(), options.shuffle(false)).unwrap();
    let errors: Vec<_> =
        open(street_options(2)).map(|batch| batch.err().map(|error| error.to_string())).collect();
    assert!(errors[0].as_ref().unwrap().contains(".tar: mask of 01: not a PNG"), "{errors:?}");
    assert!(errors[1].as_ref().unwrap().contains(".tar: image of 02: patch"), "{errors:?}");
    assert_eq!(errors[2], None);

    let batch = open(street_options(6).skip_bad(true)).next().unwrap().unwrap();
    assert_eq!((&batch.samples[..], batch.skipped.len()), (&[0, 3, 4, 5][..], 2));
    let alone: Vec<_> = open(street_options(1).skip_bad(true)).map(summary).collect();
    assert!(alone[1].0.is_empty() && alone[2].0.is_empty());
    assert!(
        batch.images["image"].data
            == alone.into_iter().flat_map(|batch| batch.1).collect::<Vec<_>>()
    );

    let in_step =
        open(street_options(1).skip_bad(true).rank(1, 2)).map(|batch| batch.unwrap().samples);
    assert_eq!(in_step.collect::<Vec<_>>(), [[3], [3], [5]]);
}

#[test]
fn a_file_that_cannot_be_read_fails_its_batch_and_is_never_skipped() {
    let tree = Tree::of_streets(3);
    let folder = Dataset::from_folder(tree.path("in"), &street_fields()).unwrap();
    for (dataset, name) in [
        (tree.pack(), "shards/shard-000000-of-000001.tar"),
        (folder.clone(), "in/masks/01_ids.png"),
        (folder, "in/labels/02.txt"),
    ] {
        let mut loader = Loader::new(dataset, street_options(3).skip_bad(true)).unwrap();
        let mut epoch = || loader.by_ref().last().unwrap();
        fs::rename(tree.path(name), tree.path("away")).unwrap();
        let error = epoch().unwrap_err();
        assert_eq!((error.kind(), io_kind(&error)), (ErrorKind::Io, Some(io::ErrorKind::NotFound)));

        // A folder in the file's place opens on some systems, and then fails to be read.
        fs::create_dir(tree.path(name)).unwrap();
        tree.write(&format!("{name}/file"), b"");
        assert_eq!(epoch().unwrap_err().kind(), ErrorKind::Io, "{name}");

        fs::remove_dir_all(tree.path(name)).unwrap();
        fs::rename(tree.path("away"), tree.path(name)).unwrap();
        assert_eq!(epoch().unwrap().samples.len(), 3);
    }
}

#[test]
fn a_shard_that_changes_during_a_run_is_never_skipped() {
    let tree = Tree::of_streets(3);
    let mut loader = Loader::new(tree.pack(), street_options(3).skip_bad(true)).unwrap();
    let path = tree.path("shards/shard-000000-of-000001.tar");
    let shard = fs::read(&path).unwrap();
    for changed in [shard[..shard.len() / 2].to_vec(), vec![0; shard.len()]] {
        fs::write(&path, changed).unwrap();
        let error = loader.by_ref().last().unwrap().unwrap_err();
        assert!(error.to_string().contains("shard-000000"), "{error}");
    }
    fs::write(&path, shard).unwrap();
    assert_eq!(loader.last().unwrap().unwrap().samples.len(), 3);
}

#[test]
fn io_failures_keep_their_cause() {
    use l3_codec::dataset::{pack, reindex, unpack, verify};
    let tree = Tree::of_streets(1);
    let dataset = tree.pack();
    let (missing, out) = (tree.path("missing"), tree.path("out"));
    let mut errors = vec![
        Dataset::open(&missing).unwrap_err(),
        pack(&missing, &out, &Default::default(), go_on).unwrap_err(),
        unpack(&missing, &out, &Default::default(), go_on).unwrap_err(),
        verify(&missing, &Default::default(), go_on).unwrap_err(),
        reindex(&missing).unwrap_err(),
    ];
    fs::remove_file(tree.path("shards/index.l3i")).unwrap();
    errors.push(Dataset::open(tree.path("shards")).unwrap_err());
    fs::remove_dir_all(tree.path("shards")).unwrap();
    errors.push(dataset.read(0, "label").unwrap_err());
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&missing, tree.path("in/link")).unwrap();
        errors.push(Dataset::open(tree.path("in")).unwrap_err());
    }
    for error in errors {
        assert_eq!(io_kind(&error), Some(io::ErrorKind::NotFound), "{error}");
    }
}

/// On Unix an open file outlives its name, so only a second `open` would fail.
#[cfg(unix)]
#[test]
fn a_samples_shard_is_opened_once_for_all_its_fields() {
    let tree = Tree::of_streets(1);
    let dataset = tree.pack();
    let mut reader = dataset.sample(0).unwrap();
    reader.read("image").unwrap();
    fs::remove_dir_all(tree.path("shards")).unwrap();
    assert_eq!(reader.read("label").unwrap(), b"label 0");
}

#[test]
fn a_samples_images_differ_in_size_only_if_that_is_meant() {
    let tree = Tree::of_streets(2);
    std::fs::copy(tree.path("in/masks/01_ids.png"), tree.path("in/masks/00_ids.png")).unwrap();
    let first = |options| Loader::new(tree.pack(), options).unwrap().next().unwrap();
    let whole = street_options(1).shuffle(false).fit(Fit::Largest);
    for options in [whole.clone(), whole.clone().fit(Fit::CenterCrop)] {
        assert!(first(options).unwrap_err().to_string().contains("mask of 00: it is 67x48"));
    }
    let images = first(whole.same_size(false)).unwrap().images;
    assert_eq!(["image", "mask"].map(|name| images[name].layout.size()), [(30, 25), (67, 48)]);
}

#[test]
fn options_that_do_not_suit_are_refused() {
    let tree = Tree::of_streets(1);
    let dataset = tree.pack();
    let small = Layout::new(1, 1, Channels::Rgb, Element::U8);
    let refusals = [
        (street_options(0), "batch size"),
        (street_options(1).rank(2, 2), "rank 2"),
        (street_options(1).same_size(false), "same_size"),
        (street_options(1).prefetch(0), "prefetch"),
        (street_options(1).bytes("depth"), "no field \"depth\""),
        (street_options(1).bytes("mask"), "twice"),
        (street_options(1).image("other", small.clone()), "same size"),
        (LoaderOptions::new(1).image("image", small.pad(&[0.5])), "image: U8 cannot"),
        (LoaderOptions::new(1), "no field"),
    ];
    for (options, cause) in refusals {
        let error = Loader::new(dataset.clone(), options).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn depths_that_do_not_suit_a_field_get_a_warning_and_infinite_samples_an_error() {
    let tree = Tree::new();
    tree.write("in/0.pgm", b"P5 1 1 255 \x07");
    tree.write("in/1.pgm", b"P5 1 1 65535 \x08\x01");
    tree.write("in/2.pgm", b"P5 1 1 65535 \xff\xf0");
    let load = |channels, element| {
        let options = LoaderOptions::new(1).image("image", Layout::new(1, 1, channels, element));
        let mut loader = Loader::new(Dataset::open(tree.path("in")).unwrap(), options).unwrap();
        let errors: Vec<_> =
            loader.by_ref().filter_map(Result::err).map(|error| error.to_string()).collect();
        let mut warnings = loader.take_warnings();
        warnings.sort();
        assert_eq!((loader.by_ref().count(), loader.take_warnings().len()), (3, 0));
        (warnings, errors)
    };
    assert_eq!(load(Channels::Gray, Element::F16), (vec![], vec![]));
    let (warnings, errors) = load(Channels::Stored(1), Element::F32);
    assert!(
        errors.is_empty() && warnings.len() == 1 && warnings[0].contains("mixes 8-bit and 16-bit")
    );
    let (warnings, errors) = load(Channels::Stored(1), Element::F16);
    assert!(warnings.len() == 2 && warnings[0].contains("float16 cannot hold those above 2048"));
    assert!(errors.len() == 1 && errors[0].contains("2.pgm: float16 cannot hold the sample 65520"));
}
