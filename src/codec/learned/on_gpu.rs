//! The host's share of `learned` on a GPU: it lays a network out for the shaders, and makes pieces of packed patches.

use super::Learned;
use super::context::SIDE;
use super::mixture::{ALL_MASS, REACH, SCALES, SEGMENT, logistic_entry};
use super::network::{Network, Unit};
use super::reference::{FARTHEST_MEAN, LARGEST_RESIDUAL};
use super::stream::{self, STRIP_COLUMNS, STRIPS};
use crate::bytes::word_at;
use crate::codec::grid::Grid;
use crate::codec::interface::{ShaderConstants, ShaderEncoder, SharedParts};
use crate::codec::payload::Pieces;
use crate::codec::value_table::ValueTable;
use crate::codec::wgsl::{Library, add_files};
use crate::error::Result;
use crate::options::EncodeOptions;

pub(super) fn add_shared_parts(library: &mut Library) {
    add_files!(library, "shaders/", ["context.wgsl", "mixture.wgsl", "network.wgsl"]);
    for (name, value) in [
        ("SIDE", SIDE as u32),
        ("STRIPS", STRIPS as u32),
        ("ALL_MASS", ALL_MASS),
        ("SEGMENT", SEGMENT as u32),
        ("REACH", REACH as u32),
        ("WIDEST_SCALE", SCALES[1] as u32),
        ("FARTHEST_MEAN", FARTHEST_MEAN as u32),
        ("LARGEST_RESIDUAL", LARGEST_RESIDUAL as u32),
    ] {
        library.number(name, value);
    }
}

/// Packs four weights from number `first` on, with zeros for those that the unit lacks.
fn packed(weights: &[i32], first: usize) -> u32 {
    u32::from_le_bytes([0, 1, 2, 3].map(|byte| *weights.get(first + byte).unwrap_or(&0) as u8))
}

/// Gives a vector with a word for each of up to four units.
fn vector(units: &[Unit], word: impl Fn(&Unit) -> u32) -> [u32; 4] {
    [0, 1, 2, 3].map(|unit| units.get(unit).map_or(0, &word))
}

/// A shader holds an activation as a signed byte, which is 128 less. A unit's bias makes up for that in its first
/// `activations` inputs.
fn bias_of(unit: &Unit, activations: usize) -> i32 {
    32 * unit.bias + 128 * unit.weights[..activations].iter().sum::<i32>()
}

/// Gives the biases of four hidden units, which also round their sums and take 128 from their activations.
fn hidden_biases(units: &[Unit], activations: usize) -> [u32; 4] {
    vector(units, |unit| (bias_of(unit, activations) + 16 - 32 * 128) as u32)
}

/// Gives each unit's four weights from number `first` on.
fn weights_at(units: &[Unit], first: usize) -> [u32; 4] {
    vector(units, |unit| packed(&unit.weights, first))
}

/// Gives the words that `load_network` in `shaders/network.wgsl` describes. The variant is the network's size.
pub(super) fn constants_of(network: &Network) -> ShaderConstants {
    let shape = network.shape;
    let mut vectors = Vec::new();
    for first in (0..shape.taps()).step_by(4) {
        for part in [|weight| weight >> 7, |weight: i32| weight & 127] {
            let word =
                |unit: &Unit| packed(&[0, 1, 2, 3].map(|tap| part(unit.weights[first + tap])), 0);
            vectors.push(vector(network.linear(), word));
        }
    }
    for units in network.trunk().chunks(4).rev() {
        vectors.push(hidden_biases(units, 0));
        vectors.extend(
            (0..shape.taps() + shape.hints()).step_by(4).map(|first| weights_at(units, first)),
        );
    }
    let heads = || (0..shape.channels).map(|channel| network.head(channel));
    for units in heads().flat_map(|(_, outputs)| outputs.chunks(4)) {
        vectors.extend([
            vector(units, |unit| bias_of(unit, shape.head()) as u32),
            weights_at(units, shape.head()),
        ]);
    }
    for (hidden, outputs) in heads() {
        for (group, units) in hidden.chunks(4).enumerate() {
            vectors.extend([hidden_biases(units, shape.trunk()), weights_at(units, shape.trunk())]);
            vectors.extend(outputs.chunks(4).map(|units| weights_at(units, 4 * group)));
            vectors.extend((0..shape.trunk()).step_by(4).map(|first| weights_at(units, first)));
        }
    }
    let mut words = vec![network.subtracts_green.into(), 0, 0, 0];
    for entry in 0..32 {
        let slope = logistic_entry(entry + 1) - logistic_entry(entry);
        let at_start = logistic_entry(entry) as i32 - slope as i32 * entry as i32;
        words.extend([(at_start * SEGMENT) as u32, slope]);
    }
    words.extend(vectors.into_flattened());
    ShaderConstants { words: words.into(), variant: shape.size as u32 }
}

/// A packed patch has four words for the strips' numbers of halves. Then come the halves, as the encoder gave them, with
/// the strips taking turns word by word.
impl ShaderEncoder for Learned {
    fn shader_parts(&self, library: &mut Library) {
        add_files!(library, "shaders/", ["encode.wgsl"]);
        add_shared_parts(library);
    }

    /// A byte gives at most one half, and the last state gives two.
    fn longest_patch(&self, grid: &Grid) -> usize {
        STRIPS * (8 + 2 * STRIP_COLUMNS * SIDE * grid.pixel_type.bytes_per_pixel())
    }

    fn shared(&self, options: &EncodeOptions, grid: &Grid) -> Result<SharedParts> {
        let network = options.given_network(grid.pixel_type)?;
        Ok(SharedParts {
            pieces: network.shared_pieces(&ValueTable::default()),
            constants: Some(constants_of(&network)),
        })
    }

    fn write_row(&self, patches: &[&[u8]], pieces: &mut Pieces) {
        let mut strips: [Vec<u16>; STRIPS] = Default::default();
        for patch in patches {
            let turns = patch[4 * STRIPS..].as_chunks::<{ 4 * STRIPS }>().0;
            for (strip, halves) in strips.iter_mut().enumerate() {
                halves.clear();
                let words = turns.iter().map(|turn| word_at(turn, 4 * strip));
                halves.extend(words.flat_map(|word| [word as u16, (word >> 16) as u16]));
                halves.truncate(word_at(patch, 4 * strip) as usize);
            }
            pieces.push(|piece| stream::write_patch(strips.each_ref().map(Vec::as_slice), piece));
        }
    }
}
