//! Shards in an object store, which a local folder stands in for.

use crate::dataset::*;
use crate::support::*;
use fastrand::Rng;
use l3_codec::dataset::{self, Dataset, Loader, LoaderOptions, RemoteOptions, Store};
use l3_codec::{Channels, Element, EncodeOptions, Image, Layout, Mode, PixelType, ReadAt};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, io};

#[derive(Default)]
struct Traffic {
    reads: AtomicUsize,
    bytes: AtomicUsize,
    /// This many of the next reads fail.
    faults: AtomicUsize,
}

struct Bucket(PathBuf, Arc<Traffic>);

impl Store for Bucket {
    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.0.join(name).metadata()?.len())
    }

    fn read_exact_at(&self, name: &str, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.1.reads.fetch_add(1, Relaxed);
        self.1.bytes.fetch_add(bytes.len(), Relaxed);
        if self.1.faults.try_update(Relaxed, Relaxed, |faults| faults.checked_sub(1)).is_ok() {
            bytes.fill(9);
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        File::open(self.0.join(name))?.read_exact_at(offset, bytes)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("bucket://shards")
    }
}

fn open(tree: &Tree, options: RemoteOptions) -> (Dataset, Arc<Traffic>) {
    let traffic = Arc::<Traffic>::default();
    let dataset =
        Dataset::open_remote(Bucket(tree.path("shards"), traffic.clone()), &options).unwrap();
    traffic.reads.store(0, Relaxed);
    (dataset, traffic)
}

fn pixels(dataset: &Dataset, options: LoaderOptions) -> Vec<Vec<u8>> {
    let batches = Loader::new(dataset.clone(), options).unwrap();
    batches.map(|batch| batch.unwrap().images.remove("image").unwrap().data).collect()
}

#[test]
fn neighbours_share_a_request_and_passing_faults_lose_nothing() {
    let tree = Tree::of_streets(20);
    let expected = pixels(&tree.pack(), street_options(20));
    let (remote, traffic) = open(&tree, RemoteOptions::default());
    traffic.faults.store(3, Relaxed);
    assert!(pixels(&remote, street_options(20)) == expected);
    let shards = tree.contents("shards").len() - 1;
    assert_eq!(traffic.reads.load(Relaxed), shards + 3);
}

#[test]
fn a_lasting_fault_is_named_and_never_skipped() {
    let tree = Tree::of_streets(3);
    tree.pack();
    let (remote, traffic) = open(&tree, RemoteOptions::default().attempts(2));
    let failure = || {
        let mut loader = Loader::new(remote.clone(), street_options(3).skip_bad(true)).unwrap();
        loader.next().unwrap().unwrap_err().to_string()
    };
    traffic.faults.store(2, Relaxed);
    let error = failure();
    assert!(
        error.starts_with("bucket://shards/shard-000000") && error.ends_with("(attempts: 2)"),
        "{error}"
    );

    let shard = "shards/shard-000000-of-000001.tar";
    tree.write(shard, &vec![0; fs::read(tree.path(shard)).unwrap().len()]);
    assert!(failure().contains("has been replaced"));
    fs::remove_file(tree.path("shards/index.l3i")).unwrap();
    let error = Dataset::open_remote(Bucket(tree.path("shards"), traffic), &Default::default())
        .unwrap_err();
    assert_eq!(io_kind(&error), Some(io::ErrorKind::NotFound));
}

#[test]
fn a_cache_spares_requests_and_is_never_trusted() {
    let tree = Tree::of_streets(12);
    let expected = pixels(&tree.pack(), street_options(1));
    let (remote, traffic) =
        open(&tree, RemoteOptions::default().cache(tree.path("cache"), 1 << 30));
    let requests_of_epoch = || {
        assert!(pixels(&remote, street_options(1)) == expected);
        traffic.reads.swap(0, Relaxed)
    };
    assert_eq!([requests_of_epoch(), requests_of_epoch()], [12, 0]);
    for (name, bytes) in tree.contents("cache") {
        tree.write(&format!("cache/{}", name.display()), &vec![1; bytes.len()]);
    }
    assert_eq!([requests_of_epoch(), requests_of_epoch()], [12, 0]);
}

#[test]
fn a_small_cache_stays_within_its_bound_and_gives_way_to_another_dataset() {
    const BOUND: u64 = 40 * 4096;
    let (cache, trees) = (Tree::new(), [30, 5].map(Tree::of_streets));
    cache.write("notes.txt", b"the user's own");
    for tree in trees {
        let samples = tree.pack().len();
        // The clock of a file's times may be coarser than the system's.
        std::thread::sleep(std::time::Duration::from_millis(50));
        let (remote, traffic) =
            open(&tree, RemoteOptions::default().in_flight(1).cache(cache.path(""), BOUND));
        for _epoch in 0..2 {
            traffic.reads.store(0, Relaxed);
            pixels(&remote, street_options(1).prefetch(1));
            let files = cache.contents("l3-cache").into_values();
            assert!(files.map(|file| file.len() as u64).sum::<u64>() <= BOUND);
        }
        assert!(traffic.reads.load(Relaxed) <= samples.saturating_sub(8));
    }
    assert!(cache.path("notes.txt").exists());
}

#[test]
fn a_crop_of_a_large_image_reads_only_a_small_part_of_it() {
    let (tree, mut random) = (Tree::new(), Rng::with_seed(330));
    let mut noise = vec![0; 3000 * 3000];
    random.fill(&mut noise);
    let image = Image::new(3000, 3000, PixelType::GRAY8, noise).unwrap();
    tree.write("in/a.l3", &encode_everywhere(&image, &EncodeOptions::default().mode(Mode::Paeth)));
    dataset::pack(tree.path("in"), tree.path("shards"), &Default::default(), go_on).unwrap();
    let (remote, traffic) = open(&tree, RemoteOptions::default());
    let options =
        LoaderOptions::new(1).image("image", Layout::new(100, 100, Channels::Gray, Element::U8));
    let rows = image.pixels().chunks(3000).skip(1450).take(100);
    assert!(
        pixels(&remote, options) == [Vec::from_iter(rows.flat_map(|row| row[1450..1550].to_vec()))]
    );
    assert!(traffic.bytes.load(Relaxed) < 900_000 && traffic.reads.load(Relaxed) < 8);
}
