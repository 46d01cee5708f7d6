// This file holds what the `paeth` encoder and decoder share.
// #use BITS, BLOCK_ROWS

// A channel's head, which holds its widths and bases for one block, takes this many words.
const HEAD_WORDS = 1u + BLOCK_ROWS * BITS / 32u;

// Of the three samples above, gives the one nearest to left + right - top, and the larger of two as near.
//
// With x = left - top and y = right - top, the lines x + 2y = 0, 2x + y = 0 and x = y cut the plane
// into six sectors, each with one winner. So three signs decide, with no absolute values.
fn nearest_wide(left: vec4<u32>, top: vec4<u32>, right: vec4<u32>) -> vec4<u32> {
    let sum = left + right - 3u * top;
    let side = select(left, right, bitcast<vec4<i32>>((left - right) ^ (sum + right)) < vec4(0));
    return select(side, top, bitcast<vec4<i32>>((sum + left) ^ (sum + right)) < vec4(0));
}
