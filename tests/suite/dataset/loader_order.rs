//! Chosen samples, joined datasets, repeats, and resuming with other ranks.

use crate::dataset::*;
use fastrand::Rng;
use l3_codec::dataset::{Dataset, Fields, Loader, LoaderOptions, Placement, SavedState};

/// Runs all ranks from a state, for at most so many batches. It gives what they saw without the marked repeats, and
/// the state that they end in.
fn run(
    dataset: &Dataset,
    options: &LoaderOptions,
    (list, world): (&[usize], usize),
    state: Option<&SavedState>,
    batches: usize,
) -> (Vec<(usize, Placement)>, SavedState) {
    let (mut seen, mut states) = (Vec::new(), Vec::new());
    for rank in 0..world {
        let mut loader =
            Loader::new(dataset.clone(), options.clone().rank(rank, world).threads(1)).unwrap();
        loader.set_samples(list.into()).unwrap();
        state.inspect(|state| loader.load_state(state).unwrap());
        for batch in loader.by_ref().take(batches).map(Result::unwrap) {
            let all = batch.samples.into_iter().zip(batch.placements).zip(batch.repeats);
            seen.extend(all.filter(|(_, is_repeat)| !is_repeat).map(|(draw, _)| draw));
        }
        states.push(loader.save_state());
    }
    assert!(states.iter().all(|state| *state == states[0]));
    (seen, states.remove(0))
}

#[test]
fn an_epoch_has_each_draw_once_however_often_its_ranks_and_batches_change() {
    let (tree, mut random) = (Tree::of_streets(6), Rng::with_seed(320));
    let dataset = tree.pack();
    for _ in 0..60 {
        let list: Vec<_> = (0..random.usize(1..30)).map(|_| random.usize(..6)).collect();
        let are_equal = random.bool();
        let options = |size| street_options(size).equal_shares(are_equal);
        let (mut expected, _) = run(&dataset, &options(30), (&list, 1), None, 1);
        let (mut seen, mut state) = (Vec::new(), None::<SavedState>);
        while state.as_ref().is_none_or(|state| state["epoch"] == 0) {
            let (size, world, batches) =
                (random.usize(1..5), random.usize(1..5), random.usize(..3));
            let (more, next) =
                run(&dataset, &options(size), (&list, world), state.as_ref(), batches);
            seen.extend(more);
            state = Some(next);
        }
        for draws in [&mut seen, &mut expected] {
            draws.sort_by_key(|(sample, at)| (*sample, at.x, at.y, at.flip));
        }
        assert_eq!((seen.len(), &seen), (list.len(), &expected));
    }
}

#[test]
fn a_refused_state_names_the_setting_that_differs() {
    let tree = Tree::of_streets(6);
    let dataset = tree.pack();
    let mut saver = Loader::new(dataset.clone(), street_options(2)).unwrap();
    saver.next();
    let loader = |options| Loader::new(dataset.clone(), options).unwrap();
    let mut with_list = loader(street_options(2));
    with_list.set_samples(vec![5, 4, 3, 2, 1, 0]).unwrap();
    for (mut other, cause) in [
        (loader(street_options(2).seed(9)), "the seed 0, and this loader's seed is 9"),
        (loader(street_options(2).shuffle(false)), "with shuffle,"),
        (loader(street_options(2).drop_last(true)), "without drop_last,"),
        (loader(street_options(2).scale(1.0, 2.0)), "without scale,"),
        (with_list, "without sampler,"),
        (
            Loader::new(
                Dataset::concat(&[dataset.clone(), dataset.clone()]).unwrap(),
                street_options(2),
            )
            .unwrap(),
            "length 6",
        ),
    ] {
        for refusal in [other.load_state(&saver.save_state()), other.restore(saver.state())] {
            assert!(refusal.clone().unwrap_err().to_string().contains(cause), "{refusal:?}");
        }
    }
    let refusal = loader(street_options(3)).restore(saver.state()).unwrap_err();
    assert!(refusal.to_string().contains("batch size 2"), "{refusal}");
    for name in saver.save_state().keys() {
        for value in [0, u64::MAX] {
            let (mut state, mut other) = (saver.save_state(), loader(street_options(4)));
            state.insert(name.clone(), value);
            assert!(other.load_state(&state).is_err() || other.all(|batch| batch.is_ok()));
        }
    }
}

#[test]
fn a_substitute_comes_from_the_chosen_samples_and_is_marked() {
    let tree = Tree::of_streets(6).with_bad_samples();
    let options = street_options(1).shuffle(false).skip_bad(true).rank(0, 2);
    let mut loader = Loader::new(tree.pack(), options).unwrap();
    assert!(loader.set_samples(vec![6]).is_err() && loader.set_samples(Vec::new()).is_err());
    loader.set_samples(vec![1, 5]).unwrap();
    let batch = loader.next().unwrap().unwrap();
    assert_eq!((batch.samples, batch.repeats), (vec![5], vec![true]));
}

#[test]
fn joined_datasets_share_their_fields_and_merge_their_classes() {
    let tree = Tree::new();
    for name in
        ["a/dog/1.txt", "a/fox/2.txt", "a/dog/1.md", "a/fox/2.md", "b/cat/3.txt", "b/dog/4.txt"]
    {
        tree.write(name, name.as_bytes());
    }
    let text = Fields::default().field("text", "*.txt");
    let open = |folder, fields: Fields| Dataset::from_folder(tree.path(folder), &fields).unwrap();
    let first = open("a", text.clone().field("note", "*.md").classes(true));
    let both = Dataset::concat(&[first.clone(), open("b", text.clone().classes(true))]).unwrap();
    assert_eq!((both.fields(), both.warnings().len()), (&["text".to_owned()][..], 2));
    assert_eq!(both.classes(), ["cat", "dog", "fox"]);
    assert_eq!(
        [0, 1, 2, 3, 4].map(|sample| both.class(sample)),
        [Some(1), Some(2), Some(0), Some(1), None]
    );
    let batch =
        Loader::new(both, LoaderOptions::new(4).bytes("text")).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.bytes["text"].concat(), b"a/dog/1.txta/fox/2.txtb/cat/3.txtb/dog/4.txt");
    for (other, cause) in
        [(text.clone(), "no classes"), (text.class_names(&["dog", "cat"]), "are fixed")]
    {
        let error = Dataset::concat(&[first.clone(), open("b", other)]).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
