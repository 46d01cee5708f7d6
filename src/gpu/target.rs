//! The application's buffer or texture, as slots.

use super::launch::TextureCopy;
use super::pieces::Piece;
use super::plan::{Output, Place};
use super::texel::{self, Texels};
use super::wgpu::{self, TextureFormat as Format, TextureUsages};
use crate::error::{Error, Result};
use crate::layout::{Channels, Element, Layout, Shape};

/// Where [`GpuDecoder::record`](super::GpuDecoder::record) puts a batch. Make it once, and use it for
/// every frame.
#[derive(Clone, Debug)]
pub struct Target {
    pub(super) layout: Layout,
    pub(super) shape: Shape,
    kind: Kind,
}

/// A corner of a mip level.
type Corner = wgpu::TexelCopyTextureInfoBase<wgpu::Texture>;

#[derive(Clone, Debug)]
enum Kind {
    Buffer(wgpu::Buffer, u64),
    /// With a view, if shaders can write it.
    Texture(Corner, Option<(wgpu::TextureView, Texels)>),
}

impl Target {
    /// The slots of a layout, from byte `offset` of a buffer with the usage `STORAGE`.
    ///
    /// The buffer must reach to a multiple of 4 bytes at or past the last slot's end.
    /// Nothing else need be aligned, but it is fastest when the offset, the strides, and the bytes of a row
    /// that are shown and cropped off to their left are all multiples of 16.
    pub fn buffer(buffer: &wgpu::Buffer, offset: u64, layout: &Layout) -> Result<Self> {
        if !buffer.usage().contains(wgpu::BufferUsages::STORAGE) {
            return Err(Error::invalid("the buffer lacks the usage STORAGE"));
        }
        let kind = Kind::Buffer(buffer.clone(), offset);
        Ok(Self { layout: layout.clone(), shape: layout.shape()?, kind })
    }

    /// A slot for each layer of a 2D texture's first mip level.
    ///
    /// A format has 1, 2 or 4 channels: 8 or 16 bits of `Unorm` or `Uint`, or 16 or 32 of `Float`.
    /// With four it takes [`Channels::Rgba`]; with two, or one `Uint`, [`Channels::Stored`]; and else
    /// [`Channels::Gray`]. An sRGB format or view gets the same bytes as a plain one.
    ///
    /// With the usage `STORAGE_BINDING`, the decode kernel itself writes `Rgba8Unorm`, `Rgba8Uint`,
    /// `Rgba16Uint`, `Rgba16Float`, `Rgba32Float` and `R32Float`. Any other texture needs `COPY_DST`,
    /// and gets a copy.
    pub fn texture(texture: &wgpu::Texture) -> Result<Self> {
        let (channels, element) = contents(texture.format())?;
        let layout = Layout::new(texture.width(), texture.height(), channels, element);
        Self::texture_region(texture.as_image_copy(), &layout)
    }

    /// As [`Self::texture`], but the first slot starts at a corner of any mip level and layer, and the
    /// others at that corner of the layers after it.
    ///
    /// The layout is interleaved, and has the format's element and number of channels. Its strides
    /// play no part.
    pub fn texture_region(corner: wgpu::TexelCopyTextureInfo, layout: &Layout) -> Result<Self> {
        let wgpu::TexelCopyTextureInfo { texture, mip_level, origin, .. } = corner;
        let (format, shape) = (texture.format(), layout.shape()?);
        let (channels, element) = contents(format)?;
        if texture.dimension() != wgpu::TextureDimension::D2 || texture.sample_count() != 1 {
            return Err(Error::unsupported(
                "images decode only to 2D textures with one sample a pixel",
            ));
        }
        if (layout.channels().count(), layout.element()) != (channels.count(), element)
            || shape.pixel.planar
        {
            return Err(Error::invalid(format!(
                "{format:?} needs an interleaved layout of {} {element:?} channels",
                channels.count()
            )));
        }
        if mip_level >= texture.mip_level_count() {
            return Err(Error::invalid(format!("the texture has no mip level {mip_level}")));
        }
        let level = texture.size().mip_level_size(mip_level, wgpu::TextureDimension::D2);
        if origin.x.saturating_add(shape.width) > level.width
            || origin.y.saturating_add(shape.height) > level.height
        {
            return Err(Error::invalid(format!(
                "{}x{} pixels at {},{} pass the edge of a {}x{} texture",
                shape.width, shape.height, origin.x, origin.y, level.width, level.height
            )));
        }
        let storage = Texels::of(texture).map(|texels| {
            let view = texture.create_view(&wgpu::TextureViewDescriptor {
                label: Some("l3"),
                dimension: Some(texels.dimension()),
                usage: Some(TextureUsages::STORAGE_BINDING),
                base_mip_level: mip_level,
                mip_level_count: Some(1),
                ..Default::default()
            });
            (view, texels)
        });
        if storage.is_none() && !texture.usage().contains(TextureUsages::COPY_DST) {
            let is_storable = Texels::all().any(|texels| texels.format == format);
            let other = if is_storable { " or STORAGE_BINDING" } else { "" };
            return Err(Error::invalid(format!(
                "a {format:?} texture needs the usage COPY_DST{other}"
            )));
        }
        let aspect = wgpu::TextureAspect::All;
        let corner = Corner { texture: texture.clone(), mip_level, origin, aspect };
        Ok(Self { layout: layout.clone(), shape, kind: Kind::Texture(corner, storage) })
    }

    pub(super) fn check_room_for(&self, images: usize) -> Result<()> {
        let (what, end, size) = match &self.kind {
            // Shaders write whole words.
            Kind::Buffer(buffer, offset) => {
                let end = u128::from(*offset) + u128::from(self.shape.bytes_for(images)?);
                ("bytes of the buffer", end.next_multiple_of(4), buffer.size())
            }
            Kind::Texture(Corner { texture, origin, .. }, _) => {
                let end = u128::from(origin.z) + images as u128;
                ("layers of the texture", end, texture.depth_or_array_layers().into())
            }
        };
        if end > size.into() {
            return Err(Error::invalid(format!("the batch needs {end} {what}, which has {size}")));
        }
        Ok(())
    }

    /// Nothing if shaders cannot write the target.
    pub(super) fn place(&self, image: usize) -> Option<Place<'_>> {
        let output = match &self.kind {
            Kind::Buffer(buffer, offset) => {
                Output::Buffer(buffer, offset + image as u64 * self.shape.image_stride)
            }
            Kind::Texture(Corner { origin, .. }, storage) => {
                let (view, texels) = storage.as_ref()?;
                Output::Texture(
                    view,
                    *texels,
                    wgpu::Origin3d { z: origin.z + image as u32, ..*origin },
                )
            }
        };
        Some(Place { shape: &self.shape, is_bgr: false, output })
    }

    /// The texture, if shaders cannot write it.
    pub(super) fn copied(&self) -> Option<Copied<'_>> {
        match &self.kind {
            Kind::Texture(corner, None) => Some(Copied(corner)),
            _ => None,
        }
    }
}

/// A texture that gets its pixels from the scratch buffer.
pub(super) struct Copied<'a>(&'a Corner);

impl Copied<'_> {
    pub fn is_bgr(&self) -> bool {
        self.0.texture.format().remove_srgb_suffix() == Format::Bgra8Unorm
    }

    pub fn copy(&self, piece: &Piece, scratch: &wgpu::Buffer) -> TextureCopy {
        let Shape { width, height, row_stride, .. } = piece.shape;
        let layout = wgpu::TexelCopyBufferLayout {
            offset: piece.at,
            bytes_per_row: Some(row_stride as u32),
            rows_per_image: None,
        };
        let mut to = self.0.clone();
        to.origin.y += piece.rows.start;
        to.origin.z += piece.image as u32;
        TextureCopy {
            from: wgpu::TexelCopyBufferInfoBase { buffer: scratch.clone(), layout },
            to,
            size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
        }
    }
}

fn contents(format: Format) -> Result<(Channels, Element)> {
    texel::contents(format)
        .ok_or_else(|| Error::unsupported(format!("images do not decode to {format:?} textures")))
}
