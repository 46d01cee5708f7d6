//! What a view takes from a file: which parts, which of their pixels, and where those go in its slot.

use super::description::Layout;
use super::route::Route;
use super::shape::Shape;
use super::view::{View, VisibleArea};
use crate::container::{HEADER_BYTES, Head, PartId};
use crate::error::{Error, Result};
use crate::limits::Limits;
use std::ops::Range;

/// `P` stands for a part: first its name, and later its bytes in memory or on a GPU.
pub(crate) struct Selection<P> {
    pub route: Route,
    /// The view fills this width and height, from its own place if it has one.
    pub size: (u32, u32),
    pub place: Option<[u32; 3]>,
    /// These follow one another, and cover all of that height.
    pub slices: Vec<Slice<P>>,
}

/// Rows of a slot that show pixels of one strip, and padding.
pub(crate) struct Slice<P> {
    pub rows: Range<u32>,
    /// It counts the source's pixels within a part, and the slot's rows from the first of `rows`.
    pub visible: VisibleArea,
    /// There are none if nothing is visible.
    pub parts: Vec<P>,
}

impl Layout {
    /// Works out what a view takes from a file, and checks that against the limits. [`Self::shape`] must have
    /// succeeded.
    pub(crate) fn select<T>(
        &self,
        view: &View<T>,
        head: &Head,
        limits: &Limits,
    ) -> Result<Selection<PartId>> {
        let spec = &head.spec;
        limits.check_metadata(head.bytes - HEADER_BYTES as u64)?;
        let level = view.checked_level(spec)?;
        if view.page.is_none() && spec.pages > 1 {
            return Err(Error::invalid(format!(
                "the file has {} pages, and a slot holds one; name it with `View::page`",
                spec.pages
            )));
        }
        let route = self.route(head)?;
        let size = view.filled_size(spec.size_of(level), self.size())?;
        let visible = view.visible_area(spec.size_of(level), size)?;
        let groups = match &route {
            Route::Direct(_) => &[0],
            Route::Assembled(assembly) => &assembly.groups[..],
        };
        let source = &visible.source;
        let bands = groups.iter().map(|&group| head.bands_of(group).len()).sum();
        limits.check_pixels(
            (source.columns.len() as u32, source.rows.len() as u32),
            bands,
            spec,
        )?;

        let mut slices = Vec::new();
        let strips = source.rows.start / head.strip_rows..source.rows.end.div_ceil(head.strip_rows);
        let mut start = 0;
        for strip in strips.clone() {
            let held = head.rows_of(level, strip);
            let end = if strip + 1 == strips.end {
                size.1
            } else {
                visible.top + held.end - source.rows.start
            };
            let first = PartId { level, page: view.page.unwrap_or(0), strip, ..PartId::default() };
            slices.push(Slice {
                rows: start..end,
                visible: visible.in_rows(start..end).counted_from(0, held.start),
                parts: head.parts_beside(first, groups.iter().copied()).collect(),
            });
            start = end;
        }
        if slices.is_empty() {
            slices.push(Slice { rows: 0..size.1, visible, parts: Vec::new() });
        }
        Ok(Selection { route, size, place: view.place, slices })
    }
}

impl<P> Selection<P> {
    /// Gives the geometry of what the view fills in a slot of this shape.
    pub fn shape_in(&self, slot: &Shape) -> Shape {
        Shape { width: self.size.0, height: self.size.1, ..*slot }
    }

    /// Fails if the view has a place of its own, which a slot in host memory cannot give it.
    pub fn check_unplaced(&self) -> Result<()> {
        if self.place.is_some() {
            return Err(Error::unsupported(
                "a view with a place of its own needs a target on the GPU",
            ));
        }
        Ok(())
    }

    /// Gives each part, and the area of it that is visible.
    pub fn parts(&self) -> impl Iterator<Item = (&P, &VisibleArea)> {
        self.slices.iter().flat_map(|slice| slice.parts.iter().map(|part| (part, &slice.visible)))
    }

    /// Gives the same selection with something else in place of each part, in the order of [`Self::parts`].
    pub fn map<'a, Q>(
        &'a self,
        mut change: impl FnMut(&'a P, &VisibleArea) -> Result<Q>,
    ) -> Result<Selection<Q>> {
        let mut slices = Vec::with_capacity(self.slices.len());
        for Slice { rows, visible, parts } in &self.slices {
            let parts = parts.iter().map(|part| change(part, visible)).collect::<Result<_>>()?;
            slices.push(Slice { rows: rows.clone(), visible: visible.clone(), parts });
        }
        Ok(Selection { route: self.route.clone(), size: self.size, place: self.place, slices })
    }

    /// Narrows this to some rows of the slot, which then count as a slot of their own.
    pub fn in_rows(&self, rows: Range<u32>) -> Selection<&P> {
        let mut slices = Vec::new();
        for slice in &self.slices {
            let (start, end) = (slice.rows.start.max(rows.start), slice.rows.end.min(rows.end));
            if start < end {
                let visible =
                    slice.visible.in_rows(start - slice.rows.start..end - slice.rows.start);
                let parts = if visible.source.is_empty() {
                    Vec::new()
                } else {
                    slice.parts.iter().collect()
                };
                slices.push(Slice { rows: start - rows.start..end - rows.start, visible, parts });
            }
        }
        Selection {
            route: self.route.clone(),
            size: (self.size.0, rows.len() as u32),
            place: self.place,
            slices,
        }
    }

    /// Adds the rows of another selection, which has the same width and route, below those of this one.
    pub fn stack(&mut self, below: Self) -> Result<()> {
        let top = self.size.1;
        self.size.1 = top
            .checked_add(below.size.1)
            .ok_or_else(|| Error::too_large("the pages have more than 2^32 rows"))?;
        let moved =
            |slice: Slice<P>| Slice { rows: top + slice.rows.start..top + slice.rows.end, ..slice };
        self.slices.extend(below.slices.into_iter().map(moved));
        Ok(())
    }
}
