//! Finds the storages of a `torch.save` file, and names each after the tensors that cover it.

use super::super::directory::Tensor;
use super::LocatedTensor;
use super::pickle::{Id, Pickle, Value, number};
use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, Seek};
use std::ops::Range;

/// Before PyTorch 1.6, a file opened with the pickle of this number. Old protocols write it as text, and new ones in binary.
const LEGACY_NUMBER: [&[u8]; 2] =
    [b"L119547037146038801333356L", b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"];
/// The paths and shapes that are found in a pickle may take this many bytes.
const MOST_PATH_BYTES: usize = 64 << 20;
const NOT_UNDERSTOOD: &str = "its pickle is not understood or is too long";

/// Each entry has the name of a storage class or of a type, its name in a `.safetensors` file, and its size in bytes.
const TYPES: [(&str, &str, u64); 20] = [
    ("BoolStorage", "BOOL", 1),
    ("ByteStorage", "U8", 1),
    ("CharStorage", "I8", 1),
    ("ShortStorage", "I16", 2),
    ("IntStorage", "I32", 4),
    ("LongStorage", "I64", 8),
    ("HalfStorage", "F16", 2),
    ("BFloat16Storage", "BF16", 2),
    ("FloatStorage", "F32", 4),
    ("DoubleStorage", "F64", 8),
    ("ComplexFloatStorage", "C64", 8),
    ("ComplexDoubleStorage", "C128", 16),
    ("uint16", "U16", 2),
    ("uint32", "U32", 4),
    ("uint64", "U64", 8),
    ("float8_e4m3fn", "F8_E4M3", 1),
    ("float8_e4m3fnuz", "F8_E4M3FNUZ", 1),
    ("float8_e5m2", "F8_E5M2", 1),
    ("float8_e5m2fnuz", "F8_E5M2FNUZ", 1),
    ("float8_e8m0fnu", "F8_E8M0", 1),
];

pub(super) fn is_legacy(head: &[u8]) -> bool {
    // The protocol's number takes two bytes, and from protocol 4 on a frame's length takes nine more.
    [0, 2, 11]
        .iter()
        .filter_map(|&at| head.get(at..))
        .any(|rest| LEGACY_NUMBER.iter().any(|number| rest.starts_with(number)))
}

fn type_named(name: &str) -> Option<(&'static str, u64)> {
    TYPES.iter().find(|known| known.0 == name).map(|&(_, name, bytes)| (name, bytes))
}

/// A tensor whose elements lie in order from the start of its storage.
struct View {
    path: String,
    element: (&'static str, u64),
    shape: Vec<u64>,
}

struct Storage {
    /// This is the name and the size of its elements. Those of an untyped storage are bytes.
    element: (&'static str, u64),
    views: Vec<View>,
}

/// Gives the key and the type of the storage that a persistent value refers to.
fn storage_of(pickle: &Pickle, id: Id) -> Option<(&str, (&'static str, u64))> {
    let Value::Persistent(description) = pickle.values[id] else { return None };
    let &[_, class, key, ..] = pickle.items(description)? else { return None };
    Some((pickle.text(key)?, type_named(pickle.text(class)?).unwrap_or(("U8", 1))))
}

/// Reads the arguments from which a tensor is rebuilt: its storage, offset, shape and strides, and for the newer types
/// that type in the seventh place. Gives the storage's key too.
fn view_of<'a>(pickle: &'a Pickle, arguments: &[Id], path: &str) -> Option<(&'a str, View)> {
    let &[storage, offset, shape, strides, ..] = arguments else { return None };
    let (key, element) = storage_of(pickle, storage)?;
    // A dict after the hooks says that the values are the conjugates or the negatives of what is stored.
    if arguments
        .iter()
        .skip(6)
        .any(|&id| matches!(&pickle.values[id], Value::Mapping(flags) if !flags.pairs.is_empty()))
    {
        return None;
    }
    let element = arguments.get(6).and_then(|&id| type_named(pickle.text(id)?)).unwrap_or(element);
    let counts = |id| -> Option<Vec<_>> {
        pickle
            .items(id)
            .filter(|items| items.len() <= 64)?
            .iter()
            .map(|&item| pickle.count(item))
            .collect()
    };
    let (shape, strides) = (counts(shape)?, counts(strides)?);
    shape.iter().zip(strides).try_rfold(1, |expected: u64, (&length, stride)| {
        expected.checked_mul(length).filter(|_| length < 2 || stride == expected)
    })?;
    (pickle.count(offset)? == 0).then(|| (key, View { path: path.into(), element, shape }))
}

/// Gives every storage by its key. A tensor's path joins the keys and positions that lead to it with dots.
fn find_storages(pickle: &Pickle) -> Option<BTreeMap<&str, Storage>> {
    let referred = (0..pickle.values.len()).filter_map(|id| storage_of(pickle, id));
    let mut storages: BTreeMap<_, _> =
        referred.map(|(key, element)| (key, Storage { element, views: Vec::new() })).collect();
    let (mut waiting, mut seen, mut path_bytes) =
        (vec![(pickle.root, String::new())], HashSet::new(), 0);
    while let Some((id, path)) = waiting.pop() {
        let (first_child, mut charge) = (waiting.len(), |bytes| {
            path_bytes += bytes + size_of::<View>();
            (path_bytes <= MOST_PATH_BYTES).then_some(())
        });
        let mut add = |child, step: Option<&str>| {
            let path = Vec::from_iter(
                [Some(&path[..]).filter(|path| !path.is_empty()), step].into_iter().flatten(),
            )
            .join(".");
            charge(path.len()).map(|()| waiting.push((child, path)))
        };
        match &pickle.values[id] {
            Value::Sequence(items) if seen.insert(id) => {
                for (position, &item) in items.iter().enumerate() {
                    add(item, Some(&position.to_string()))?;
                }
            }
            Value::Mapping(mapping) => {
                // A subclass of `Tensor` has its arguments one level deeper.
                let arguments = mapping
                    .parts
                    .get(1)
                    .and_then(|&arguments| pickle.items(arguments))
                    .unwrap_or_default();
                let inner =
                    arguments.get(2).and_then(|&inner| pickle.items(inner)).unwrap_or_default();
                if let Some((key, view)) =
                    view_of(pickle, arguments, &path).or_else(|| view_of(pickle, inner, &path))
                {
                    charge(8 * view.shape.len())?;
                    storages.get_mut(key)?.views.push(view);
                } else if seen.insert(id) {
                    // What an object is made from, such as the tensor of a `Parameter`, has the object's own path.
                    for &part in arguments.iter().chain(mapping.parts.iter().skip(2)) {
                        add(part, None)?;
                    }
                    for &[key, value] in mapping.pairs.as_chunks().0 {
                        add(
                            value,
                            pickle
                                .text(key)
                                .or(pickle.count(key).map(|key| key.to_string()).as_deref()),
                        )?;
                    }
                }
            }
            _ => {}
        }
        waiting[first_child..].reverse();
    }
    Some(storages)
}

/// Describes each storage that `locate` finds. One that no tensor covers exactly is a flat tensor named `data/KEY`.
fn describe(
    storages: BTreeMap<&str, Storage>,
    locate: impl Fn(&str) -> Option<Range<u64>>,
) -> Vec<LocatedTensor> {
    let mut taken: HashSet<_> = storages.keys().map(|key| format!("data/{key}")).collect();
    let describe = |(key, Storage { element: (type_name, size), views }): (&str, Storage)| {
        let bytes = locate(key)?;
        let length = bytes.end - bytes.start;
        let covers = |view: &View| {
            view.shape.iter().try_fold(view.element.1, |bytes, &side| bytes.checked_mul(side))
                == Some(length)
        };
        let mut views =
            views.into_iter().filter(|view| covers(view) && taken.insert(view.path.clone()));
        let Some(View { path, element, shape }) = views.next() else {
            return Some(LocatedTensor {
                tensor: Tensor::new(&format!("data/{key}"), type_name, vec![length / size]),
                bytes,
            });
        };
        let aliases = views
            .filter(|view| view.element == element && view.shape == shape)
            .map(|view| view.path)
            .collect();
        Some(LocatedTensor {
            tensor: Tensor { aliases, ..Tensor::new(&path, element.0, shape) },
            bytes,
        })
    };
    storages.into_iter().filter_map(describe).collect()
}

/// Takes the pickle of a file that is a zip file, and a function that finds the member with a storage's key.
pub(super) fn find_tensors(
    pickle: &mut impl BufRead,
    locate: impl Fn(&str) -> Option<Range<u64>>,
) -> Result<Vec<LocatedTensor>, String> {
    let pickle = Pickle::read(pickle).ok_or(NOT_UNDERSTOOD)?;
    Ok(describe(find_storages(&pickle).ok_or(NOT_UNDERSTOOD)?, locate))
}

/// The older format has five pickles: three about the format, the object, and its storages' keys. Each storage follows in
/// that order, after its count of elements.
pub(super) fn find_legacy_tensors(
    file: &mut (impl BufRead + Seek),
) -> Result<Vec<LocatedTensor>, String> {
    let mut pickles = std::iter::from_fn(|| Pickle::read(file));
    let (object, keys) = pickles.nth(3).zip(pickles.next()).ok_or(NOT_UNDERSTOOD)?;
    let storages = find_storages(&object).ok_or(NOT_UNDERSTOOD)?;
    let mut locate = |&key| {
        let key = keys.text(key)?;
        let length = number(file, 8)?.checked_mul(storages.get(key)?.element.1)?;
        let start = file.stream_position().ok()?;
        file.seek_relative(length.try_into().ok()?).ok()?;
        Some((key, start..start + length))
    };
    let places = keys
        .items(keys.root)
        .and_then(|keys| keys.iter().map(&mut locate).collect::<Option<BTreeMap<_, _>>>());
    let places = places.ok_or("its storages are cut short or not understood")?;
    Ok(describe(storages, |key| places.get(key).cloned()))
}
