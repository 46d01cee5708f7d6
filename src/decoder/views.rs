//! Decodes images, or parts of them, into the caller's memory.

use super::backend::{Decoder, Engine};
use crate::codec::simd::Level;
use crate::cpu;
use crate::error::{Error, Result};
use crate::image::Image;
use crate::info::Info;
use crate::layout::{Layout, Shape, View};
use crate::reader::{Reader, Source};
use rayon::prelude::*;

impl Decoder {
    /// Verifies one file and decodes it into `pixels`, laid out as in an [`Image`] but with rows that
    /// start `row_stride` bytes apart. Bytes between and after the rows are left alone.
    ///
    /// [`info`](crate::info()) tells the size beforehand. The CPU backend allocates no image. A file that fails its
    /// checksums leaves `pixels` untouched; one that passes them and is still malformed may leave
    /// some rows written.
    ///
    /// ```
    /// # use l3_codec::{Backend, Decoder, Image, PixelType};
    /// # let file = l3_codec::encode(&Image::new(3, 2, PixelType::GRAY8, vec![9; 6])?, &Default::default())?;
    /// let mut pixels = [0; 8];
    /// let info = Decoder::new(Backend::Cpu)?.decode_into(&file, &mut pixels, 4)?;
    /// assert_eq!((info.width, pixels), (3, [9, 9, 9, 0, 9, 9, 9, 0]));
    /// # Ok::<(), l3_codec::Error>(())
    /// ```
    pub fn decode_into(&self, file: &[u8], pixels: &mut [u8], row_stride: usize) -> Result<Info> {
        let reader = Reader::of_bytes(file, &self.limits)?;
        let info = reader.info();
        self.limits.check_image(info.width, info.height, reader.spec().page_type()?)?;
        if let (Some(coded), Engine::Cpu { level, .. }) = (reader.only_image()?, &self.engine) {
            cpu::verify(&coded)?;
            cpu::decode_into(*level, &coded, rows_of(&info, pixels, row_stride)?, row_stride)?;
            return Ok(info);
        }
        let layout = Layout::of(&info).row_stride(row_stride as u64);
        let pixels = rows_of(&info, pixels, row_stride)?;
        self.decode_batch_into(&[View::new(&reader)], &layout, pixels)?.remove(0)?;
        Ok(info)
    }

    /// Decodes `width` by `height` pixels from column `x` and row `y`, which must lie within the
    /// image. Only the patches under them are verified and decoded. The metadata is kept, as far as it is true of the
    /// crop: [`Self::rows`] says more.
    pub fn decode_crop(
        &self,
        file: &[u8],
        x: u32,
        y: u32,
        width: u32,
        height: u32,
    ) -> Result<Image> {
        let reader = Reader::of_bytes(file, &self.limits)?;
        reader.spec().page_type()?;
        self.decode_part(
            &reader,
            &View::new(()).level(0),
            Some([x.into(), y.into(), width.into(), height.into()]),
        )?
        .into_image()
    }

    /// Decodes each view into its slot of `output`, with the same bytes on every backend.
    ///
    /// It fails as a whole, with nothing written, if the layout is invalid or `output` is too short.
    /// Otherwise it gives a result for each view in order. A view that fails its checksums or does not
    /// suit the layout leaves its slot untouched; one that passes them and is still malformed may
    /// leave it partly written.
    ///
    /// ```
    /// # use l3_codec::{Backend, Channels, Decoder, Element, Image, Layout, PixelType, View};
    /// # let file = l3_codec::encode(&Image::new(3, 1, PixelType::GRAY8, vec![1, 2, 3])?, &Default::default())?;
    /// // The file holds one row of gray: 1, 2, 3.
    /// let views = [View::new(&file).flip(true), View::new(&file).crop(1, 0, 3, 1)];
    /// let layout = Layout::new(3, 1, Channels::Gray, Element::U8).pad(&[9.0]);
    /// let mut output = [0; 6];
    /// for result in Decoder::new(Backend::Cpu)?.decode_batch_into(&views, &layout, &mut output)? {
    ///     result?;
    /// }
    /// assert_eq!(output, [3, 2, 1, 2, 3, 9]);
    /// # Ok::<(), l3_codec::Error>(())
    /// ```
    pub fn decode_batch_into(
        &self,
        views: &[View<impl Source + Sync>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        let level = match &self.engine {
            #[cfg(feature = "wgpu-31-bare")]
            Engine::Gpu { gpu, .. } => {
                let results = gpu.decode_batch_into(views, layout, output)?;
                return self.retry_views(results, views, layout, output);
            }
            Engine::Cpu { .. } | Engine::Reference => self.cpu_level(),
        };
        let shape = layout.shape()?;
        let slots = views.par_iter().zip(shape.slots(views.len(), output)?);
        Ok(slots.map(|(view, slot)| self.decode_view(level, view, layout, &shape, slot)).collect())
    }

    /// [`Self::decode_batch_into`] for async code.
    pub async fn decode_batch_into_async(
        &self,
        views: &[View<impl Source + Sync>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        #[cfg(feature = "wgpu-31-bare")]
        if let Engine::Gpu { gpu, .. } = &self.engine {
            let results = gpu.decode_batch_into_async(views, layout, output).await?;
            return self.retry_views(results, views, layout, output);
        }
        self.decode_batch_into(views, layout, output)
    }

    /// Lets the fallback, if there is one, retry the views that the GPU failed on.
    #[cfg(feature = "wgpu-31-bare")]
    fn retry_views(
        &self,
        on_gpu: Vec<Result<()>>,
        views: &[View<impl Source>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        let Engine::Gpu { fallback: Some(fallback), .. } = &self.engine else { return Ok(on_gpu) };
        let shape = layout.shape()?;
        let slots = shape.slots(views.len(), output)?;
        let mut results = Vec::new();
        for ((result, view), slot) in on_gpu.into_iter().zip(views).zip(slots) {
            let on_cpu = || self.decode_view(Level::best(), view, layout, &shape, slot);
            results.push(fallback.retry(result, on_cpu));
        }
        Ok(results)
    }

    fn decode_view(
        &self,
        level: Level,
        view: &View<impl Source>,
        layout: &Layout,
        shape: &Shape,
        slot: &mut [u8],
    ) -> Result<()> {
        let reader = view.source.reader(&self.limits)?;
        cpu::decode_view(level, &reader.open_view(view, layout, &self.limits)?, shape, slot)
    }
}

/// Checks that an image's rows fit `pixels`, and gives the part of it that ends with the last row.
fn rows_of<'a>(info: &Info, pixels: &'a mut [u8], stride: usize) -> Result<&'a mut [u8]> {
    let row_bytes = info.width as usize * info.pixel_type.bytes_per_pixel();
    if stride < row_bytes {
        return Err(Error::invalid(format!(
            "a row takes {row_bytes} bytes, and the stride is {stride}"
        )));
    }
    let needed = stride.saturating_mul(info.height as usize - 1).saturating_add(row_bytes);
    let length = pixels.len();
    pixels.get_mut(..needed).ok_or_else(|| {
        Error::invalid(format!(
            "the image takes {needed} bytes at this stride, and the slice has {length}"
        ))
    })
}
