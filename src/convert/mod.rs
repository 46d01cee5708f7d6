//! Reading and writing other image formats without changing a sample.
//!
//! What cannot be done without losing samples is refused, with the reason. [`import()`] and [`write()`] also
//! name whatever else they leave out.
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

mod bmp;
mod export;
mod format;
mod generic;
mod import;
mod inventory;
mod jpeg;
mod png;
mod pnm;
mod qoi;
mod shown;
mod tiff;
mod webp;

pub use export::write;
pub(crate) use format::foreign_format;
pub use format::{Format, Written};
pub use import::{Imported, import, read};
pub(crate) use import::{read_to_load, survey};
#[cfg(feature = "cli")]
pub(crate) use png::{encoder_for, pack_row};
pub(crate) use shown::{color_type, shown_type, widen};
