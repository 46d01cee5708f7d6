//! The application's buffer or texture, as slots.

use super::super::device::buffers::BufferTable;
use super::super::device::passes::TextureCopy;
use super::super::device::pipelines::{storage_format, view_dimension};
use super::super::wgpu::{self, TextureFormat as Format, TextureUsages};
use crate::error::{Error, Result};
use crate::gpu_plan::device::StorageTexture;
use crate::gpu_plan::image::dispatch::{GpuSlot, SlotStart};
use crate::gpu_plan::image::scratch::SlotPiece;
use crate::image::Element;
use crate::layout::{Channels, Layout, Route, Shape, View};
use std::fmt;

/// Where [`GpuDecoder::record`](super::super::GpuDecoder::record) puts a batch. Make it once, and use it for
/// every frame.
#[derive(Clone)]
pub struct Target {
    pub(crate) layout: Layout,
    pub(super) shape: Shape,
    kind: TargetKind,
}

/// A corner of a mip level.
type Corner = wgpu::TexelCopyTextureInfoBase<wgpu::Texture>;

#[derive(Clone)]
enum TargetKind {
    /// The first slot starts at this byte of the buffer.
    Buffer(wgpu::Buffer, u64),
    /// The texture has a view if shaders can write it.
    Texture(Corner, Option<(wgpu::TextureView, StorageTexture)>),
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
        let kind = TargetKind::Buffer(buffer.clone(), offset);
        Ok(Self { layout: layout.clone(), shape: layout.shape()?, kind })
    }

    /// A slot for each layer of a 2D texture's first mip level, or for each slice of a 3D texture's.
    ///
    /// A format has 1, 2 or 4 channels: 8 or 16 bits of `Unorm` or `Snorm`, 8 to 32 of `Uint` or `Sint`, or 16 or
    /// 32 of `Float`. A format of signed or 32-bit integers takes [`Channels::Stored`], and so does any with two
    /// channels or with one `Uint`. The others take [`Channels::Rgba`] or [`Channels::Gray`]. An sRGB format or
    /// view gets the same bytes as a plain one.
    ///
    /// Any texture can have the usage `COPY_DST`, and then gets a copy. With `STORAGE_BINDING`, the decode kernel
    /// itself writes a 2D texture of `Rgba8Unorm`, `Rgba8Uint`, `Rgba16Uint`, `Rgba16Float`, `Rgba32Float` or
    /// `R32Float`. It does that only for whole pixels that an [`Image`](crate::Image) can hold, because a shader's
    /// store may change a NaN or a subnormal number.
    pub fn texture(texture: &wgpu::Texture) -> Result<Self> {
        Self::mip_level(texture, 0)
    }

    fn mip_level(texture: &wgpu::Texture, mip_level: u32) -> Result<Self> {
        let (channels, element) = contents(texture.format())?;
        let size = texture.size().mip_level_size(mip_level, texture.dimension());
        let corner = wgpu::TexelCopyTextureInfo { mip_level, ..texture.as_image_copy() };
        Self::texture_region(corner, &Layout::new(size.width, size.height, channels, element))
    }

    /// Gives a target for each of a texture's mip levels.
    pub(super) fn mip_levels(texture: &wgpu::Texture) -> Result<Vec<Self>> {
        if texture.dimension() == wgpu::TextureDimension::D3 && texture.mip_level_count() > 1 {
            return Err(Error::unsupported(
                "the mip levels of a 3D texture halve its depth, and a file's overviews keep every page",
            ));
        }
        (0..texture.mip_level_count()).map(|level| Self::mip_level(texture, level)).collect()
    }

    /// As [`Self::texture`], but the first slot starts at a corner of any mip level and layer, and the
    /// others at that corner of the layers after it.
    ///
    /// The layout is interleaved, and has the format's element and number of channels. Its strides
    /// play no part.
    pub fn texture_region(corner: wgpu::TexelCopyTextureInfo, layout: &Layout) -> Result<Self> {
        let wgpu::TexelCopyTextureInfo { texture, mip_level, origin, .. } = corner;
        let format = texture.format();
        let shape = layout.shape()?;
        let (channels, element) = contents(format)?;
        if texture.dimension() == wgpu::TextureDimension::D1 || texture.sample_count() != 1 {
            return Err(Error::unsupported(
                "images decode only to 2D and 3D textures with one sample a pixel",
            ));
        }
        if (layout.channels().bands(), layout.element()) != (channels.bands(), element)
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
        let level = texture.size().mip_level_size(mip_level, texture.dimension());
        if origin.x.saturating_add(shape.width) > level.width
            || origin.y.saturating_add(shape.height) > level.height
        {
            return Err(Error::invalid(format!(
                "{}x{} pixels at {},{} pass the edge of a {}x{} texture",
                shape.width, shape.height, origin.x, origin.y, level.width, level.height
            )));
        }
        let storage = storage_kind(texture).map(|kind| {
            let view = texture.create_view(&wgpu::TextureViewDescriptor {
                label: Some("l3"),
                dimension: Some(view_dimension(kind)),
                usage: Some(TextureUsages::STORAGE_BINDING),
                base_mip_level: mip_level,
                mip_level_count: Some(1),
                ..Default::default()
            });
            (view, kind)
        });
        if storage.is_none() && !texture.usage().contains(TextureUsages::COPY_DST) {
            let is_flat = texture.dimension() == wgpu::TextureDimension::D2;
            let other = if is_flat && storage_format(format).is_some() {
                " or STORAGE_BINDING"
            } else {
                ""
            };
            return Err(Error::invalid(format!(
                "a {format:?} texture needs the usage COPY_DST{other}"
            )));
        }
        let aspect = wgpu::TextureAspect::All;
        let corner = Corner { texture: texture.clone(), mip_level, origin, aspect };
        Ok(Self { layout: layout.clone(), shape, kind: TargetKind::Texture(corner, storage) })
    }

    /// Fails if the target lacks the slot of any of these views.
    pub(crate) fn check_slots_of<T>(&self, views: &[View<T>]) -> Result<()> {
        let slots = views
            .iter()
            .enumerate()
            .map(|(number, view)| view.place.map_or(number, |[.., slot]| slot as usize));
        self.check_room_for(slots.max().map_or(0, |last| last.saturating_add(1)))
    }

    /// Fails if the target has fewer slots than this.
    pub(super) fn check_room_for(&self, images: usize) -> Result<()> {
        let (what, end, size) = match &self.kind {
            // Shaders write whole words.
            TargetKind::Buffer(buffer, offset) => {
                let end = u128::from(*offset) + u128::from(self.shape.bytes_for(images)?);
                ("bytes of the buffer", end.next_multiple_of(4), buffer.size())
            }
            TargetKind::Texture(Corner { texture, origin, mip_level, .. }, _) => {
                let size = texture.size().mip_level_size(*mip_level, texture.dimension());
                let end = u128::from(origin.z) + images as u128;
                ("layers of the texture", end, size.depth_or_array_layers.into())
            }
        };
        if end > size.into() {
            return Err(Error::invalid(format!("the batch needs {end} {what}, which has {size}")));
        }
        Ok(())
    }

    /// Gives the slot with this number, in a target that shaders can write.
    pub(super) fn slot(&self, image: u32, buffers: &mut BufferTable) -> GpuSlot<'_> {
        let start = match &self.kind {
            TargetKind::Buffer(buffer, offset) => SlotStart::Buffer(
                buffers.id(buffer),
                offset + u64::from(image) * self.shape.image_stride,
            ),
            TargetKind::Texture(Corner { origin, .. }, storage) => SlotStart::Texture(
                storage.as_ref().expect("any other texture gets a copy").1,
                [origin.x, origin.y, origin.z + image],
            ),
        };
        GpuSlot { shape: &self.shape, is_bgr: false, start }
    }

    /// Gives the view through which shaders write the texture, if they can.
    pub(super) fn storage_view(&self) -> Option<&wgpu::TextureView> {
        match &self.kind {
            TargetKind::Texture(_, Some((view, _))) => Some(view),
            _ => None,
        }
    }

    /// Gives the texture if the kernels of this route cannot write it, so that it needs a copy.
    pub(super) fn copied(&self, route: &Route) -> Result<Option<CopiedTexture<'_>>> {
        match (&self.kind, route) {
            (TargetKind::Buffer(..), _) | (TargetKind::Texture(_, Some(_)), Route::Direct(_)) => {
                Ok(None)
            }
            (TargetKind::Texture(corner, _), _)
                if corner.texture.usage().contains(TextureUsages::COPY_DST) =>
            {
                Ok(Some(CopiedTexture(corner)))
            }
            _ => Err(Error::invalid(
                "the texture needs the usage COPY_DST for signed, float or 32-bit samples, or a choice of bands",
            )),
        }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Target")
            .field("width", &self.shape.width)
            .field("height", &self.shape.height)
            .field("channels", &self.layout.channels())
            .field("element", &self.layout.element())
            .field("is_texture", &matches!(self.kind, TargetKind::Texture(..)))
            .finish_non_exhaustive()
    }
}

/// A texture that gets its pixels from the scratch buffer.
pub(super) struct CopiedTexture<'a>(&'a Corner);

impl CopiedTexture<'_> {
    pub fn is_bgr(&self) -> bool {
        self.0.texture.format().remove_srgb_suffix() == Format::Bgra8Unorm
    }

    /// Copies a piece of a view that starts at this column, row and layer, counted from the corner.
    pub fn copy(
        &self,
        piece: &SlotPiece,
        [x, y, layer]: [u32; 3],
        scratch: &wgpu::Buffer,
    ) -> TextureCopy {
        let Shape { width, height, row_stride, .. } = piece.shape;
        let layout = wgpu::TexelCopyBufferLayout {
            offset: piece.at,
            bytes_per_row: Some(row_stride as u32),
            rows_per_image: None,
        };
        let mut to = self.0.clone();
        to.origin.x += x;
        to.origin.y += y + piece.rows.start;
        to.origin.z += layer;
        TextureCopy {
            from: wgpu::TexelCopyBufferInfoBase { buffer: scratch.clone(), layout },
            to,
            size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
        }
    }
}

/// Gives the kind of storage texture that it is, unless a shader cannot write it.
fn storage_kind(texture: &wgpu::Texture) -> Option<StorageTexture> {
    if !texture.usage().contains(TextureUsages::STORAGE_BINDING)
        || texture.dimension() != wgpu::TextureDimension::D2
    {
        return None;
    }
    let is_array = texture.depth_or_array_layers() > 1;
    Some(StorageTexture { format: storage_format(texture.format())?, is_array })
}

/// Gives what a format's texels hold, unless the caller's layout says otherwise.
fn contents(format: Format) -> Result<(Channels, Element)> {
    let element = match format.remove_srgb_suffix() {
        Format::R8Unorm | Format::Rg8Unorm | Format::Rgba8Unorm | Format::Bgra8Unorm => Element::U8,
        Format::R8Uint | Format::Rg8Uint | Format::Rgba8Uint => Element::U8,
        Format::R16Unorm | Format::Rg16Unorm | Format::Rgba16Unorm => Element::U16,
        Format::R16Uint | Format::Rg16Uint | Format::Rgba16Uint => Element::U16,
        Format::R16Float | Format::Rg16Float | Format::Rgba16Float => Element::F16,
        Format::R32Float | Format::Rg32Float | Format::Rgba32Float => Element::F32,
        Format::R8Snorm | Format::Rg8Snorm | Format::Rgba8Snorm => Element::I8,
        Format::R8Sint | Format::Rg8Sint | Format::Rgba8Sint => Element::I8,
        Format::R16Snorm | Format::Rg16Snorm | Format::Rgba16Snorm => Element::I16,
        Format::R16Sint | Format::Rg16Sint | Format::Rgba16Sint => Element::I16,
        Format::R32Sint | Format::Rg32Sint | Format::Rgba32Sint => Element::I32,
        Format::R32Uint | Format::Rg32Uint | Format::Rgba32Uint => Element::U32,
        _ => {
            return Err(Error::unsupported(format!("images do not decode to {format:?} textures")));
        }
    };
    let channels = match format.components() {
        count if element.is_signed_integer() || element == Element::U32 => Channels::Stored(count),
        4 => Channels::Rgba,
        1 if !matches!(format, Format::R8Uint | Format::R16Uint) => Channels::Gray,
        count => Channels::Stored(count),
    };
    Ok((channels, element))
}
