// This file holds what the encoder and the decoder of deltas share. src/codec/delta/syntax.rs has the same names.
// #use DeltaJob, BLOCK_UNITS, UNIT_BYTES

const UNIT_BITS = 8u * UNIT_BYTES;
const BLOCK_WORDS = BLOCK_UNITS * UNIT_BYTES / 4u;
// `order_of` gives this for a quiet unit.
const QUIET = 32u;

struct Parameters {
    scale: u32,
    is_sloped: bool,
    shift: u32,
    gap_order: u32,
    jump: u32,
}

fn parameters_from(word: u32) -> Parameters {
    return Parameters(word & 511u, (word & 512u) != 0u, (word >> 10u) & 31u, (word >> 15u) & 15u, (word >> 19u) & 31u);
}

fn word_from(parameters: Parameters) -> u32 {
    return parameters.scale | (u32(parameters.is_sloped) << 9u) | (parameters.shift << 10u)
        | (parameters.gap_order << 15u) | (parameters.jump << 19u);
}

fn order_of(parameters: Parameters, exponent: u32) -> u32 {
    let slope = select(0u, exponent, parameters.is_sloped);
    let is_quiet = parameters.scale <= slope || (parameters.is_sloped && exponent == 0u);
    return select(min(parameters.scale - 1u - slope, UNIT_BITS - 1u), QUIET, is_quiet);
}

fn exponent_of(job: DeltaJob, unit: u32, position: u32) -> u32 {
    return ((unit >> job.exponent_shift) & job.exponent_mask) | extractBits(job.half_exponents, 8u * (position % 2u), 8u);
}

// Gives the bit of its word at which a block's unit starts.
fn place_of(position: u32) -> u32 {
    return position * UNIT_BITS % 32u;
}

fn units_in(job: DeltaJob, block: u32) -> u32 {
    return min(job.bytes / UNIT_BYTES - block * BLOCK_UNITS, BLOCK_UNITS);
}

// Gives the words of a plain array that a block covers.
fn words_in(job: DeltaJob, block: u32) -> u32 {
    return (units_in(job, block) * UNIT_BYTES + 3u) / 4u;
}

// Clears what lies past the array's end in word `at` of a block.
fn within_array(job: DeltaJob, block: u32, at: u32, word: u32) -> u32 {
    return extractBits(word, 0u, min(8u * (units_in(job, block) * UNIT_BYTES - 4u * at), 32u));
}

// Gives the CRC-32 of a head that opens with the job's fixed words and states this length.
fn head_checksum(job: DeltaJob, length: u32) -> u32 {
    var sum = job.head_checksum_start ^ length;
    for (var bit = 0u; bit < 32u; bit++) {
        sum = (sum >> 1u) ^ (0xedb88320u * (sum & 1u));
    }
    return ~sum;
}
