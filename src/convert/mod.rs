//! Reading and writing other image formats without changing a sample.
//!
//! What cannot be done without losing samples is refused, with the reason. Readers and writers also name
//! whatever else they leave out.
//!
//! [`read`] and [`write()`] work on an [`Image`](crate::Image) in memory:
//!
//! ```
//! use l3_codec::convert::{self, Format};
//!
//! let image = convert::read(b"P5 2 1 255\n\x07\x09", &Default::default())?;
//! let file = l3_codec::encode(&image, &Default::default())?;
//! let png = convert::write(&l3_codec::decode(&file)?, Format::Png)?.bytes;
//! assert_eq!(convert::read(&png, &Default::default())?.pixels(), [7, 9]);
//! # Ok::<(), l3_codec::Error>(())
//! ```
//!
//! [`open()`] and [`write_rows`] work on any raster, some rows at a time:
//!
//! ```
//! use l3_codec::convert::{self, Format};
//! use std::io::Cursor;
//!
//! let mut depths = convert::open(Cursor::new(b"Pf\n1 1\n-1\n\0\0\x80\x3f"), &Default::default())?;
//! let mut tiff = Cursor::new(Vec::new());
//! let notes = convert::write_rows(&mut depths, Format::Tiff, &mut tiff)?;
//! assert!(depths.left_out().is_empty() && notes.is_empty());
//! # Ok::<(), l3_codec::Error>(())
//! ```

mod bmp;
mod carried;
mod examples;
mod export;
mod exr;
mod format;
mod generic;
mod gif;
mod import;
mod input;
mod inventory;
mod jpeg;
mod npy;
mod open;
mod pfm;
mod png;
mod pnm;
mod qoi;
mod rows;
mod samples;
mod shown;
mod tiff;
mod webp;

#[doc(hidden)]
pub use examples::{fit_to_files, spread_over};
pub use export::{usual_format, write, write_rows};
pub use exr::band_names;
pub use format::{Format, Written};
pub(crate) use format::{HEAD_BYTES, foreign_format};
pub(crate) use import::raster_to_load;
pub use import::read;
#[doc(hidden)]
pub use import::unusual_colors;
pub(crate) use npy::holds_picture;
pub(crate) use open::survey;
pub use open::{Opened, open};
#[cfg(feature = "cli")]
pub(crate) use png::{encoder_for, pack_row};
pub(crate) use shown::{color_type, shown_type, widen};
