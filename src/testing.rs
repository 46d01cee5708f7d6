//! Lets the tests and the fuzzers reach what a user cannot choose. Not part of the public API.

use crate::codec::pac::syntax::CodedBlock;
use crate::codec::simd::Level;
use crate::container::Header;
use crate::cpu;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::image::{Image, RowSource};
use crate::options::EncodeOptions;
use crate::tensor::DType;

/// An instruction set that the CPU codecs are compiled for.
#[derive(Clone, Copy, Debug)]
pub struct CpuLevel(Level);

/// Every level that this CPU has, best first. The last is the scalar reference on threads.
pub fn cpu_levels() -> Vec<CpuLevel> {
    Level::available().map(CpuLevel).collect()
}

/// The level whose name starts with `name`, such as `Avx2`, if this CPU has it.
pub fn cpu_level(name: &str) -> Option<CpuLevel> {
    Level::available().find(|level| format!("{level:?}").starts_with(name)).map(CpuLevel)
}

impl CpuLevel {
    /// A CPU decoder that uses this level.
    pub fn decoder(self) -> Decoder {
        Decoder::on_cpu(self.0, Some(format!("{:?}", self.0)))
    }

    /// [`crate::encode`] with this level.
    pub fn encode(self, image: &Image, options: &EncodeOptions) -> Result<Vec<u8>> {
        crate::encoder::encode_on(self.0, &image.lent(), options)
    }

    /// [`Self::encode`] without a look through the image first, so with no value table. A GPU gives these bytes.
    pub fn encode_in_one_pass(self, image: &Image, options: &EncodeOptions) -> Result<Vec<u8>> {
        let header = Header::new(options, image.width(), image.height(), image.pixel_type())?;
        let encoder = header.codec().encoder(self.0, header.grid, options, None)?;
        cpu::finish(cpu::encode_patches_with(encoder, &image.lent(), &header, None)?)
    }

    /// [`crate::encode_raster`] with this level, holding about `strip_bytes` of rows at once.
    pub fn encode_in_strips(
        self,
        source: &mut dyn RowSource,
        options: &EncodeOptions,
        strip_bytes: u64,
    ) -> Result<Vec<u8>> {
        let mut file = crate::memory::MemoryFile::default();
        crate::encoder::encode_rows_on(self.0, strip_bytes, source, options, &mut file)?;
        file.into_bytes()
    }

    /// [`crate::tensor::encode`] with this level.
    pub fn encode_array(self, raw: &[u8], dtype: DType) -> Result<Vec<u8>> {
        cpu::array::encode(self.0, dtype, raw)
    }

    /// [`crate::tensor::encode_delta`] with this level.
    pub fn encode_delta(self, new: &[u8], base: &[u8], dtype: DType) -> Result<Vec<u8>> {
        cpu::delta::encode(self.0, dtype, new, base)
    }
}

/// [`crate::tensor::apply_delta`] on a decoder's backend.
pub fn apply_delta(decoder: &Decoder, delta: &[u8], array: &mut [u8]) -> Result<()> {
    decoder.apply_delta(delta, array)
}

pub use crate::codec::pac::simd::Parts;
pub use crate::codec::pac::syntax::Shape;

/// Encodes a learned block of this shape on a decoder's backend.
pub fn encode_block(decoder: &Decoder, shape: &Shape, plain: &[u8]) -> Result<Vec<u8>> {
    assert!(shape.is_valid() && shape.bytes == plain.len());
    decoder.encode_block(shape, &mut plain.to_vec(), None)
}

/// Decodes a learned block, and also gives its shape.
pub fn decode_block(decoder: &Decoder, block: &[u8]) -> Result<(Shape, Vec<u8>)> {
    let block = CodedBlock::parse(block)?;
    Ok((block.shape, decoder.decode_block(&block, rayon::current_num_threads(), None)?))
}

/// Encodes a learned block on the CPU with only some parts of the model. Gives its size, and what it decodes to.
pub fn round_trip_with(parts: Parts, plain: &[u8]) -> Result<(usize, Vec<u8>)> {
    let (shape, mut padded) = (Shape::suiting(plain), plain.to_vec());
    let setting = (Level::best(), rayon::current_num_threads(), parts);
    shape.pad(&mut padded)?;
    let coded = cpu::pac::encode(setting, &shape, &mut padded, &mut |_| Ok(()))?;
    let block = CodedBlock::parse(&coded)?;
    let mut decoded = block.stored_bytes()?;
    cpu::pac::decode(setting, &block, &mut decoded, &mut |_| Ok(()))?;
    decoded.truncate(shape.bytes);
    Ok((coded.len(), decoded))
}

/// Makes the options code every image in `learned` mode, with a network that is made up from the seed and not fitted.
pub fn with_arbitrary_network(options: EncodeOptions, seed: u64) -> EncodeOptions {
    options.arbitrary_network(seed)
}

/// What [`Backend::Auto`](crate::Backend::Auto) opens where it picks this GPU.
#[cfg(feature = "wgpu-31-bare")]
pub fn auto_on(gpu: crate::gpu::GpuDecoder) -> Decoder {
    Decoder::on_gpu(gpu, true)
}

/// What [`Backend::Gpu`](crate::Backend::Gpu) opens where it picks this GPU.
#[cfg(feature = "wgpu-31-bare")]
pub fn only_on(gpu: crate::gpu::GpuDecoder) -> Decoder {
    Decoder::on_gpu(gpu, false)
}

#[cfg(feature = "cli")]
pub use crate::gpu_plan::catalog::{KernelSource, kernel_sources};

/// Parses an index of shards, and reads every part of it.
#[cfg(feature = "dataset")]
pub fn read_index(bytes: Vec<u8>) -> Result<()> {
    let index = crate::dataset::shard::index::Index::parse(bytes)?;
    for sample in 0..index.samples {
        let spans: Vec<_> =
            (0..index.fields.len()).map(|field| index.span(sample, field)).collect();
        std::hint::black_box((
            index.key(sample),
            index.shard_name(sample),
            index.manifest(sample),
            spans,
        ));
    }
    Ok(())
}
