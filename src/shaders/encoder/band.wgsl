// This file holds what all steps of an image encoder share. A band is some whole rows of patches.
//
// The codec's step `pack` writes each patch to a place in `scratch` that has room for the longest. Then `sum` turns
// their lengths into an index, and `gather` closes the gaps. The part `input` declares binding 1 and `read_pixel`: it
// is read_buffer.wgsl, read_unorm.wgsl or read_uint.wgsl.
// #use EncodeBand, BITS

const SAMPLE_MASK = (1u << BITS) - 1u;
const HALF_RANGE = 1u << (BITS - 1u);
// The steps `pack` and `gather` have a workgroup of this many lanes for each patch.
const LANES = 64u;

// src/gpu_plan/frame.rs describes the fields.
@group(0) @binding(0) var<uniform> band: EncodeBand;
@group(0) @binding(2) var<storage, read_write> scratch: array<u32>;
// It holds the index, which has a word for each patch and one more, and then the patches.
@group(0) @binding(3) var<storage, read_write> body: array<u32>;
// It starts as 0, and each workgroup of each step adds the band's token as its last act. That proves that they all ran.
@group(0) @binding(4) var<storage, read_write> finished: atomic<u32>;

fn patch_number(workgroup: vec3<u32>) -> u32 {
    return workgroup.y * band.patches_across + workgroup.x;
}

fn report_finished(lane: u32) {
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&finished, band.token);
    }
}

// Ends the step `pack`, which has written this many words of the patch's place in `scratch`.
fn report_packed(number: u32, words: u32, lane: u32) {
    if lane == 0u {
        body[number + 1u] = words;
    }
    report_finished(lane);
}
