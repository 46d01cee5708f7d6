//! Pixels on the GPU that are to be encoded.

use super::super::wgpu;
use crate::error::{Error, Result};
use crate::gpu_plan::device::ALIGNMENT;
use crate::image::{Metadata, PixelType};
use crate::limits::Limits;
use std::fmt;
use wgpu::TextureFormat as Format;

#[derive(Clone, Copy)]
pub(super) enum FrameSource<'a> {
    Buffer { buffer: &'a wgpu::Buffer, offset: u64, row_stride: u64 },
    Texture { texture: &'a wgpu::Texture, layer: u32 },
}

/// An image in a buffer or a texture, for a [`GpuEncoder`](super::super::GpuEncoder) on the same device.
#[derive(Clone)]
pub struct Frame<'a> {
    pub(super) source: FrameSource<'a>,
    pub(super) width: u32,
    pub(super) height: u32,
    /// The frame is coded as this type, which may lack the source's alpha.
    pub(super) pixel_type: PixelType,
    /// A pixel takes this many bytes in the source.
    pub(super) pixel_stride: u32,
    pub(super) is_bgr: bool,
    pub(super) metadata: Metadata,
}

impl<'a> Frame<'a> {
    /// Pixels of 8 or 16 bits, laid out as in an [`Image`](crate::Image), in a buffer with the usage
    /// `STORAGE`. The first is at byte `offset`, and rows start `row_stride` bytes apart; neither
    /// need be aligned.
    pub fn from_buffer(
        buffer: &'a wgpu::Buffer,
        offset: u64,
        row_stride: u64,
        (width, height): (u32, u32),
        pixel_type: PixelType,
    ) -> Result<Self> {
        let frame = Self::new(
            FrameSource::Buffer { buffer, offset, row_stride },
            width,
            height,
            pixel_type,
        )?;
        if pixel_type.depth() < 8 {
            return Err(Error::unsupported("the GPU encodes only samples of 8 or 16 bits"));
        }
        if !buffer.usage().contains(wgpu::BufferUsages::STORAGE) {
            return Err(Error::invalid("the buffer lacks the usage STORAGE"));
        }
        let row_bytes = frame.row_bytes();
        if row_stride < row_bytes {
            return Err(Error::invalid(format!(
                "a row takes {row_bytes} bytes, and the stride is {row_stride}"
            )));
        }
        // A shader reads whole words.
        let end = (u128::from(offset)
            + u128::from(row_stride) * u128::from(height - 1)
            + u128::from(row_bytes))
        .next_multiple_of(4);
        if end > buffer.size().into() {
            return Err(Error::invalid(format!(
                "the frame needs {end} bytes, and the buffer has {}",
                buffer.size()
            )));
        }
        Ok(frame)
    }

    /// The first mip level of one layer of a 2D texture.
    ///
    /// With the usage `TEXTURE_BINDING` it is read in place; an sRGB texture must then list the
    /// plain format among its `view_formats`. Otherwise it needs `COPY_SRC`, and a slower copy.
    ///
    /// Its format has 1, 2 or 4 channels of 8 or 16 bits, `Unorm` or `Uint`. Samples are taken as
    /// they are stored, so sRGB is not converted; BGRA is put in RGBA order.
    pub fn from_texture(texture: &'a wgpu::Texture, layer: u32) -> Result<Self> {
        let format = texture.format().remove_srgb_suffix();
        let pixel_type = match format {
            Format::R8Unorm | Format::R8Uint => PixelType::GRAY8,
            Format::Rg8Unorm | Format::Rg8Uint => PixelType::GRAY_ALPHA8,
            Format::Rgba8Unorm | Format::Rgba8Uint | Format::Bgra8Unorm => PixelType::RGBA8,
            Format::R16Unorm | Format::R16Uint => PixelType::GRAY16,
            Format::Rg16Unorm | Format::Rg16Uint => PixelType::GRAY_ALPHA16,
            Format::Rgba16Unorm | Format::Rgba16Uint => PixelType::RGBA16,
            other => {
                return Err(Error::unsupported(format!("{other:?} textures cannot be encoded")));
            }
        };
        if texture.dimension() != wgpu::TextureDimension::D2 || texture.sample_count() != 1 {
            return Err(Error::unsupported(
                "only 2D textures with one sample a pixel can be encoded",
            ));
        }
        if layer >= texture.depth_or_array_layers() {
            return Err(Error::invalid(format!("the texture has no layer {layer}")));
        }
        let frame = Self::new(
            FrameSource::Texture { texture, layer },
            texture.width(),
            texture.height(),
            pixel_type,
        )?;
        Ok(Self { is_bgr: format == Format::Bgra8Unorm, ..frame })
    }

    fn new(
        source: FrameSource<'a>,
        width: u32,
        height: u32,
        pixel_type: PixelType,
    ) -> Result<Self> {
        Limits::default().max_image_bytes(u64::MAX).check_image(width, height, pixel_type)?;
        let pixel_stride = pixel_type.bytes_per_pixel() as u32;
        Ok(Self {
            source,
            width,
            height,
            pixel_type,
            pixel_stride,
            is_bgr: false,
            metadata: Metadata::default(),
        })
    }

    /// Leaves out the alpha channel, if there is one, so that an RGBA frame is stored as RGB.
    #[must_use]
    pub fn without_alpha(mut self) -> Self {
        let channels = if self.pixel_type.channels() < 3 { 1 } else { 3 };
        self.pixel_type = PixelType::new(channels, self.pixel_type.depth()).expect("a valid type");
        self
    }

    /// Attaches metadata, which must suit the pixel type when the frame is encoded.
    #[must_use]
    pub fn with_metadata(mut self, metadata: Metadata) -> Self {
        self.metadata = metadata;
        self
    }

    /// Gives the bytes of a row in the source, without padding.
    pub(super) fn row_bytes(&self) -> u64 {
        u64::from(self.width) * u64::from(self.pixel_stride)
    }

    /// Gives the bytes from row to row in the buffer that a shader reads. For a texture, that is its copy.
    pub(super) fn row_stride(&self) -> u64 {
        match self.source {
            FrameSource::Buffer { row_stride, .. } => row_stride,
            FrameSource::Texture { .. } => self.row_bytes().next_multiple_of(ALIGNMENT),
        }
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Frame")
            .field("width", &self.width)
            .field("height", &self.height)
            .field("pixel_type", &self.pixel_type)
            .finish_non_exhaustive()
    }
}
