//! Decides which pixels of which level are on screen. Every pair of numbers is a horizontal and a vertical one.

use std::fmt;

/// A pixel of the picture is shown at most this many pixels wide.
const LARGEST_ZOOM: f64 = 64.0;

pub struct Camera {
    /// This pixel of the full size lies in the middle of the window.
    center: [f64; 2],
    /// A pixel of the full size is this many of the window's pixels wide.
    zoom: f64,
}

/// The pixels to decode, and where they are drawn.
pub struct Region {
    pub level: u32,
    pub corner: [u32; 2],
    pub size: [u32; 2],
    /// The window's pixel `p` shows the place `p * step + offset`, counted from the corner.
    pub step: [f64; 2],
    pub offset: [f64; 2],
    /// Whether the camera had to zoom in, because a texture cannot hold more of the smallest level.
    lacks_overviews: bool,
}

fn both<T>(of_axis: impl FnMut(usize) -> T) -> [T; 2] {
    std::array::from_fn(of_axis)
}

impl Camera {
    /// Shows all of a picture, whose levels have these sizes.
    pub fn fitting(levels: &[[u32; 2]], window: [f64; 2]) -> Self {
        let full = levels[0].map(f64::from);
        let zoom = (window[0] / full[0]).min(window[1] / full[1]);
        Self { center: full.map(|side| side / 2.0), zoom }
    }

    pub fn pan(&mut self, from: [f64; 2], to: [f64; 2]) {
        self.center = both(|axis| self.center[axis] - (to[axis] - from[axis]) / self.zoom);
    }

    /// Zooms so that what lies under the pointer stays there.
    pub fn zoom(&mut self, factor: f64, pointer: [f64; 2], window: [f64; 2]) {
        let middle = window.map(|side| side / 2.0);
        self.pan(pointer, middle);
        self.zoom = (self.zoom * factor).min(LARGEST_ZOOM.max(self.zoom));
        self.pan(middle, pointer);
    }

    /// Keeps the picture in sight, and finds what to decode into a texture whose sides are at most `largest`.
    pub fn region(&mut self, levels: &[[u32; 2]], window: [f64; 2], largest: u32) -> Region {
        let full = levels[0].map(f64::from);
        self.center = both(|axis| self.center[axis].clamp(0.0, full[axis]));
        self.zoom = self.zoom.max(Self::fitting(levels, window).zoom / 4.0);

        // A sampler blends up to two pixels well, so this takes the first level that needs no more.
        let is_small_enough = |size: &[u32; 2]| f64::from(size[0]) / full[0] < 2.0 * self.zoom;
        let level = levels.iter().position(is_small_enough).unwrap_or(levels.len() - 1);
        let sides = levels[level];
        let scale = both(|axis| f64::from(sides[axis]) / full[axis]);
        let mut lacks_overviews = false;
        for axis in (0..2).filter(|&axis| sides[axis] > largest) {
            let least = window[axis] * scale[axis] / f64::from(largest - 2);
            lacks_overviews |= self.zoom <= least;
            self.zoom = self.zoom.max(least);
        }

        let step = scale.map(|scale| scale / self.zoom);
        let start = both(|axis| self.center[axis] * scale[axis] - window[axis] / 2.0 * step[axis]);
        let corner = both(|axis| (start[axis] as u32).min(sides[axis] - 1));
        let end = both(|axis| (start[axis] + window[axis] * step[axis]).ceil() as u32);
        Region {
            level: level as u32,
            corner,
            size: both(|axis| end[axis].clamp(corner[axis] + 1, sides[axis]) - corner[axis]),
            step,
            offset: both(|axis| start[axis] - f64::from(corner[axis])),
            lacks_overviews,
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { level, corner: [x, y], size: [width, height], .. } = self;
        write!(formatter, "level {level}, {width}x{height} pixels at {x},{y}")?;
        if self.lacks_overviews {
            write!(formatter, "; to zoom out further, use `l3 encode --overviews`")?;
        }
        Ok(())
    }
}
