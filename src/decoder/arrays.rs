//! Decodes arrays to host memory.

use super::backend::Decoder;
#[cfg(feature = "wgpu-31-bare")]
use super::backend::Engine;
use crate::codec::delta::syntax::CodedDelta;
use crate::codec::rans::syntax::CodedArray;
use crate::cpu;
use crate::error::Result;
use crate::memory::zeroed_bytes;
use rayon::prelude::*;

/// Arrays that [`tensor::encode`](crate::tensor::encode) or a GPU has coded. Under
/// [`Backend::Auto`](crate::Backend::Auto) they are decoded on the CPU, which is sooner than copying them to a
/// GPU and back.
impl Decoder {
    /// Verifies and decodes one array.
    pub fn decode_array(&self, coded: &[u8]) -> Result<Vec<u8>> {
        self.decode_arrays(&[coded]).remove(0)
    }

    /// Verifies and decodes arrays of any mix of lengths and types, giving a result for each in
    /// order. A bad one does not affect the others.
    pub fn decode_arrays(&self, arrays: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<Vec<u8>>> {
        let open = |coded| {
            let coded = CodedArray::parse(coded, &self.limits)?;
            Ok((zeroed_bytes(coded.decoded_bytes())?, coded))
        };
        let mut opened: Vec<Result<_>> =
            arrays.par_iter().map(|coded| open(coded.as_ref())).collect();
        let reads = opened.iter_mut().flatten().map(|(raw, coded)| (&*coded, 0, &mut raw[..]));
        let mut read_results = self.read_arrays(reads.collect()).into_iter();
        let finish = |opened: Result<_>| {
            let (raw, _) = opened?;
            read_results.next().expect("each array that opened was read")?;
            Ok(raw)
        };
        opened.into_iter().map(finish).collect()
    }

    /// Fills `raw` with the elements from number `first` on, which must lie within the array.
    ///
    /// Only the blocks that hold those elements, 8,192 to a block, are verified and decoded. On a
    /// failure `raw` may be partly written.
    ///
    /// ```
    /// # use l3_codec::{Backend, Decoder, tensor};
    /// let coded = tensor::encode(b"a few bytes", tensor::DType::U8)?;
    /// let mut part = [0; 3];
    /// Decoder::new(Backend::Cpu)?.decode_array_into(&coded, 2, &mut part)?;
    /// assert_eq!(&part, b"few");
    /// # Ok::<(), l3_codec::Error>(())
    /// ```
    pub fn decode_array_into(&self, coded: &[u8], first: u64, raw: &mut [u8]) -> Result<()> {
        let coded = CodedArray::parse(coded, &self.limits)?;
        self.read_arrays(vec![(&coded, first, raw)]).remove(0)
    }

    /// Does what [`tensor::apply_delta`](crate::tensor::apply_delta) does, on this decoder's backend.
    pub(crate) fn apply_delta(&self, delta: &[u8], array: &mut [u8]) -> Result<()> {
        let delta = CodedDelta::parse(delta)?;
        #[cfg(feature = "wgpu-31-bare")]
        if let Engine::Gpu { gpu, fallback: None } = &self.engine {
            return crate::gpu::array::host::apply_delta(&gpu.context, &delta, array);
        }
        cpu::delta::apply(self.cpu_level(), &delta, array)
    }

    fn read_arrays(&self, reads: Vec<(&CodedArray, u64, &mut [u8])>) -> Vec<Result<()>> {
        #[cfg(feature = "wgpu-31-bare")]
        if let Engine::Gpu { gpu, fallback: None } = &self.engine {
            return gpu.read_arrays(reads);
        }
        let level = self.cpu_level();
        let read = |(coded, first, raw)| cpu::array::decode_into(level, coded, first, raw);
        reads.into_par_iter().map(read).collect()
    }
}
