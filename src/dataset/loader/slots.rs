//! Works out how one image of a sample gets into its slots, and reads the patches that they show.

use super::field::{ImageField, Pages};
use crate::container::{CodedImage, Head};
use crate::error::Result;
use crate::image::RasterSpec;
use crate::layout::{Layout, Resampling, Selection, Transform, View};
use crate::limits::Limits;
use crate::reader::Reader;
use std::sync::Arc;

/// An image whose header has been read.
pub(super) struct OpenImage {
    pub head: Arc<Head>,
    /// It is there if the file is read in ranges. Otherwise the file is in memory whole, or resident in the engine.
    pub reader: Option<Reader<'static>>,
}

/// One page of an image, on its way to a slot.
pub(crate) struct Slot {
    /// This is decoded straight to the slot, unless there is a recipe.
    pub view: View<()>,
    pub recipe: Option<Resampling>,
    /// These are the patches under the view, if the file is read in ranges.
    pub excerpt: Option<Selection<CodedImage<'static>>>,
}

impl Slot {
    /// Gives the layout that the view is decoded in, if its field has this one.
    pub fn layout<'a>(&'a self, of_field: &'a Layout) -> &'a Layout {
        self.recipe.as_ref().map_or(of_field, |recipe| &recipe.scratch)
    }
}

pub(super) struct ImageSlots {
    /// The width and height of what they show.
    pub size: (u32, u32),
    pub pages: Vec<Slot>,
    /// This fills the slots of pages that only other samples of the batch have.
    pub padding: Option<Slot>,
}

impl OpenImage {
    pub fn size(&self) -> (u32, u32) {
        self.head.spec.size_of(0)
    }

    /// `is_cropped` says whether the field's layout has its final size. Otherwise that depends on the whole batch.
    pub fn slots(
        &self,
        field: &ImageField,
        transform: &Transform,
        is_cropped: bool,
        limits: &Limits,
    ) -> Result<ImageSlots> {
        let (spec, size) = (&self.head.spec, transform.size());
        let pages = field.slots_for(spec.pages)?;
        // The batch is allocated before its decoder checks the limits. One slot of the caller's size is always allowed.
        if !is_cropped || pages > 1 {
            let bands = spec.bands.min(field.layout.channels().bands().into());
            limits.check_raster(&RasterSpec {
                pages,
                ..RasterSpec::new(size.0, size.1, bands, spec.element)
            })?;
        }
        let layout = field.layout.packed(size);
        let slot = |page: u32, transform: &Transform| {
            // An excerpt is tied to its layout's size, and a recipe has a layout of its own.
            let plain =
                transform.as_view(self.size()).filter(|_| is_cropped || self.reader.is_none());
            let mut slot = match plain {
                Some(view) => Slot { view: view.page(page), recipe: None, excerpt: None },
                None => {
                    let recipe = layout.resampling(spec, page, transform, field.blends())?;
                    Slot { view: recipe.view, recipe: Some(recipe), excerpt: None }
                }
            };
            if let Some(reader) = &self.reader {
                slot.excerpt = Some(reader.open_view(&slot.view, slot.layout(&layout), limits)?);
            }
            Ok(slot)
        };
        Ok(ImageSlots {
            size,
            pages: (0..pages)
                .map(|at| slot(field.page_in(at), transform))
                .collect::<Result<_>>()?,
            padding: (field.pages == Pages::All)
                .then(|| slot(0, &Transform::OF_NOTHING))
                .transpose()?,
        })
    }
}
