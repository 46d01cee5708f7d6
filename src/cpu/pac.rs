//! Codes learned blocks on the CPU.

use crate::codec::pac::Progress;
use crate::codec::pac::range::RangeCoder;
use crate::codec::pac::simd::{self, Parts};
use crate::codec::pac::syntax::{CodedBlock, Shape};
use crate::codec::simd::Level;
use crate::error::Result;

/// These are the instruction set, the most threads to use, and the parts of the model.
pub(crate) type Setting = (Level, usize, Parts);

/// `plain` is the padded block. It is left as it is.
pub(crate) fn encode(
    setting: Setting,
    shape: &Shape,
    plain: &mut [u8],
    progress: Progress,
) -> Result<Vec<u8>> {
    let mut coders = RangeCoder::encoders(shape);
    simd::run(setting, shape, plain, &mut coders, progress)?;
    shape.write(plain, &Vec::from_iter(coders.into_iter().map(RangeCoder::finish)))
}

/// `plain` has the block's stored bytes, and gets the others.
pub(crate) fn decode(
    setting: Setting,
    block: &CodedBlock,
    plain: &mut [u8],
    progress: Progress,
) -> Result<()> {
    simd::run(setting, &block.shape, plain, &mut RangeCoder::decoders(block), progress)
}
