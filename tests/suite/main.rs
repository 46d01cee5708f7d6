//! The integration tests, as one program: they share a GPU device, and link once.

#[cfg(feature = "archive")]
mod archive;
mod arrays;
mod blocks;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "image")]
mod convert;
#[cfg(feature = "image")]
mod corpus;
mod damage;
#[cfg(feature = "dataset")]
mod dataset;
mod deltas;
mod dense;
mod diagnostics;
#[cfg(all(feature = "archive", feature = "dataset"))]
mod fuzzed;
mod golden;
#[cfg(feature = "image")]
mod image_rs;
mod layouts;
mod learned;
mod lll;
mod oracle;
mod random_streams;
mod raster_oracle;
mod rasters;
mod reader;
mod round_trip;
mod support;

/// Defines `TEXTURE`, which the tests' textures start from. Its fields differ between wgpu's versions.
#[cfg(any(feature = "gpu", feature = "wgpu-30"))]
macro_rules! plain_texture {
    ($($unset:ident)?) => {
        const TEXTURE: api::wgpu::TextureDescriptor = api::wgpu::TextureDescriptor {
            label: None,
            size: api::wgpu::Extent3d { width: 1, height: 1, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: api::wgpu::TextureDimension::D2,
            format: api::wgpu::TextureFormat::Rgba8Unorm,
            usage: api::wgpu::TextureUsages::empty(),
            view_formats: &[],
            $($unset: None,)?
        };
    };
}

#[cfg(feature = "gpu")]
#[path = "."]
mod wgpu_31 {
    use l3_codec::gpu31 as api;
    mod gpu;
    plain_texture!(texture_binding_view_dimension);
}

#[cfg(feature = "wgpu-30")]
#[path = "."]
#[allow(clippy::duplicate_mod)]
mod wgpu_30 {
    use l3_codec::gpu30 as api;
    mod gpu;
    plain_texture!();
}
