//! The images that a benchmark works on, and measurements of them on the CPU.

use super::measurement::{Measurement, median_seconds};
use anyhow::{Result, ensure};
use l3_codec::convert::{self, Format};
use l3_codec::{Backend, Decoder, EncodeOptions, Image, Limits, Mode};
use rayon::prelude::*;

/// These modes encode so quickly that a measurement can encode its images again and again.
pub const QUICK_MODES: [Mode; 2] = [Mode::Dense, Mode::Paeth];

pub struct BenchImage {
    pub image: Image,
    /// If the image came from a PNG file, this is that file. PNG decoding is timed on the user's own bytes.
    pub png: Option<Vec<u8>>,
}

impl BenchImage {
    /// Reads an L3 file, or any format that [`convert::read`] takes.
    pub fn from_file(file: Vec<u8>, limits: &Limits) -> l3_codec::Result<Self> {
        if l3_codec::is_l3(&file) {
            let image = Decoder::new(Backend::Cpu)?.with_limits(*limits).decode(&file)?;
            return Ok(Self { image, png: None });
        }
        let image = convert::read(&file, limits)?;
        let is_png = Format::from_content(&file)? == Format::Png;
        Ok(Self { image, png: is_png.then_some(file) })
    }
}

/// Measures codecs on a set of images. Host work runs on the current rayon pool.
pub struct ImageBench<'a> {
    /// The images are repeated as needed to fill a batch, or to give each thread one.
    pub images: &'a [BenchImage],
    /// The number of images in one GPU call.
    pub batch: usize,
}

impl ImageBench<'_> {
    /// Measures decoding on a CPU backend, and then encoding.
    pub fn cpu(&self, backend: Backend, options: &EncodeOptions) -> Result<[Measurement; 2]> {
        let [decode, encode] = self.cpu_with(
            &Decoder::new(backend)?,
            |image| l3_codec::encode(image, options),
            options,
        )?;
        Ok([Measurement { backend, ..decode }, encode])
    }

    /// Does what [`Self::cpu`] does, with this decoder and this encoder.
    pub fn cpu_with(
        &self,
        decoder: &Decoder,
        encode: impl Fn(&Image) -> l3_codec::Result<Vec<u8>> + Sync,
        options: &EncodeOptions,
    ) -> Result<[Measurement; 2]> {
        let files = self.encode_all(options)?;
        let decode = self.cpu_decode(decoder, &files)?;
        let encode = self.on_threads(
            |index| Ok(encode(&self.images[index].image)?),
            |index, file| Ok(file == files[index]),
        )?;
        let encode = self.measurement(&decode.codec, "encode", &files, encode);
        Ok([decode, encode])
    }

    /// Measures decoding the images' files.
    pub fn cpu_decode(&self, decoder: &Decoder, files: &[Vec<u8>]) -> Result<Measurement> {
        let timing = self.decode_on_threads(
            |index, pixels| {
                let stride = pixels.len() / self.images[index].image.height() as usize;
                Ok(decoder.decode_into(&files[index], pixels, stride).map(drop)?)
            },
            |pixels, image| pixels == image.pixels(),
        )?;
        Ok(self.measurement(&l3_codec::info(&files[0])?.mode.to_string(), "decode", files, timing))
    }

    pub fn encode_all(&self, options: &EncodeOptions) -> l3_codec::Result<Vec<Vec<u8>>> {
        self.images.par_iter().map(|input| l3_codec::encode(&input.image, options)).collect()
    }

    /// Lists every image's index, and starts over until the length is a multiple of `group`.
    pub fn repeated(&self, group: usize) -> Vec<usize> {
        (0..self.images.len()).cycle().take(self.images.len().next_multiple_of(group)).collect()
    }

    pub fn raw_bytes(&self, indices: impl IntoIterator<Item = usize>) -> f64 {
        indices.into_iter().map(|index| self.images[index].image.pixels().len() as f64).sum()
    }

    /// Times `decode` on all images in parallel. Each has an output that is reused, and checked at the end.
    pub fn decode_on_threads(
        &self,
        decode: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
        is_right: impl Fn(&[u8], &Image) -> bool,
    ) -> Result<Timing> {
        let order = self.repeated(rayon::current_num_threads());
        let blank = |&index: &usize| (index, vec![0; self.images[index].image.pixels().len()]);
        let mut outputs: Vec<_> = order.iter().map(blank).collect();
        let seconds = median_seconds(|| {
            let tasks = outputs.par_iter_mut().with_max_len(1);
            tasks.try_for_each(|(index, pixels)| decode(*index, pixels))
        })?;
        for (index, pixels) in outputs {
            ensure!(is_right(&pixels, &self.images[index].image), "image {index} came out wrong");
        }
        Ok(Timing { batch: order.len(), bytes: self.raw_bytes(order), seconds })
    }

    /// Checks the output of `work`, then times it on all images in parallel. Threads get equal shares.
    pub fn on_threads<T: Send>(
        &self,
        work: impl Fn(usize) -> Result<T> + Sync,
        is_right: impl Fn(usize, T) -> Result<bool> + Sync,
    ) -> Result<Timing> {
        let order = self.repeated(rayon::current_num_threads());
        order.par_iter().try_for_each(|&index| {
            ensure!(is_right(index, work(index)?)?, "image {index} came out wrong");
            Ok(())
        })?;
        let seconds = median_seconds(|| {
            let tasks = order.par_iter().with_max_len(1);
            tasks
                .try_for_each(|&index| work(index).map(|output| drop(std::hint::black_box(output))))
        })?;
        Ok(Timing { batch: order.len(), bytes: self.raw_bytes(order), seconds })
    }

    pub fn measurement(
        &self,
        codec: &str,
        operation: &'static str,
        files: &[Vec<u8>],
        timing: Timing,
    ) -> Measurement {
        let coded_bytes: usize = files.iter().map(Vec::len).sum();
        Measurement {
            codec: codec.into(),
            operation,
            backend: Backend::Cpu,
            threads: rayon::current_num_threads(),
            batch: timing.batch,
            size: coded_bytes as f64 / self.raw_bytes(0..self.images.len()),
            bytes: timing.bytes,
            seconds: timing.seconds,
            clock: "wall",
        }
    }
}

/// The number of images in one call, their raw bytes, and the call's time.
pub struct Timing {
    pub batch: usize,
    pub bytes: f64,
    pub seconds: f64,
}
