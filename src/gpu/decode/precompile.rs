//! Compiles kernels ahead of their first use, by preparing decodes of a made-up file and dropping them.

use super::super::device::context::DeviceContext;
use super::record::prepare_views;
use super::target::Target;
use crate::codec::learned::SIZES;
use crate::encoder::encode_raster;
use crate::error::Result;
use crate::image::{Raster, RasterSpec};
use crate::layout::View;
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use crate::reader::Reader;

/// This many pixels of any type fill whole vectors of 16 bytes, for which there are faster kernels.
const ALIGNED_PIXELS: u32 = 16;

pub(crate) fn precompile(
    context: &DeviceContext,
    like: &RasterSpec,
    mode: Mode,
    target: &Target,
) -> Result<()> {
    let options = EncodeOptions::default();
    if mode != Mode::Learned {
        return precompile_for(context, like, &options.mode(mode), target);
    }
    // An image that was meant to be `learned` may have turned out `dense`. The first seeds give each size of network.
    precompile(context, like, Mode::Dense, target)?;
    (0..SIZES.count() as u64).try_for_each(|seed| {
        precompile_for(context, like, &options.clone().arbitrary_network(seed), target)
    })
}

fn precompile_for(
    context: &DeviceContext,
    like: &RasterSpec,
    options: &EncodeOptions,
    target: &Target,
) -> Result<()> {
    let width = target.layout.size().0;
    let spec = RasterSpec { width, height: 1, pages: 1, overviews: Vec::new(), ..like.clone() };
    Limits::default().check_raster(&spec)?;
    let samples = zeroed_bytes(spec.decoded_bytes() as usize)?;
    let file = encode_raster(&mut Raster::new(spec, samples)?.rows(), options)?;
    let reader = Reader::of_bytes(&file, &Limits::NONE)?;
    // A kernel depends on whether a view is flipped, and on whether it and the padding beside it are aligned.
    for (x, width) in [(0, width), (0, width.min(ALIGNED_PIXELS)), (1, width), (0, 1)] {
        for flip in [false, true] {
            let view = View::new(()).crop(x, 0, width, 1).flip(flip);
            let opened = reader.open_view(&view, &target.layout, &Limits::NONE)?;
            prepare_views(context, &[Ok(opened)], target)?.batch.results.remove(0)?;
        }
    }
    Ok(())
}
