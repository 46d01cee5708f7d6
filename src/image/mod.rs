//! Images and rasters in host memory, their types, and their metadata.

mod buffer;
pub(crate) mod digits;
mod element;
mod metadata;
mod part;
mod pixel;
mod raster;
mod rows;
mod spec;
pub(crate) mod tags;

pub use buffer::Image;
pub(crate) use buffer::{MAX_SIDE, check_depth, check_sides, image_bytes};
pub use element::Element;
pub use metadata::Metadata;
pub(crate) use part::RasterPart;
pub use pixel::PixelType;
pub use raster::Raster;
pub use rows::{BorrowedRows, RowPosition, RowSource};
pub(crate) use spec::MAX_OVERVIEWS;
pub use spec::RasterSpec;
pub use tags::{ExrAttribute, TiffTag};
