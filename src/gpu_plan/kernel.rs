//! The key by which a compiled shader is found, whatever it does.

use super::array::kernel::ArrayKernel;
use super::device::Binding;
use super::frame::FrameKernel;
use super::image::assemble::AssemblyKernel;
use super::image::kernel::DecodeKernel;
use super::image::resample::ResampleKernel;
use crate::codec::pac;
use crate::codec::wgsl::Library;

/// One shader, with all that is fixed when it is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    DecodeImage(DecodeKernel),
    Assemble(AssemblyKernel),
    Resample(ResampleKernel),
    EncodeFrame(FrameKernel),
    Array(ArrayKernel),
    /// It encodes and decodes learned blocks.
    Pac,
}

impl Kernel {
    /// Gives the parts that the shader may use, and the names of the files that hold its entry points.
    pub fn library(self) -> (Library, &'static [&'static str]) {
        match self {
            Self::DecodeImage(kernel) => kernel.library(),
            Self::Assemble(kernel) => kernel.library(),
            Self::Resample(kernel) => kernel.library(),
            Self::EncodeFrame(kernel) => kernel.library(),
            Self::Array(kernel) => kernel.library(),
            Self::Pac => pac::wgsl::library(),
        }
    }

    pub fn source(self) -> String {
        let (library, roots) = self.library();
        library.assemble(roots)
    }

    /// Gives the shader's bindings, in the order of their numbers.
    pub fn bindings(self) -> Vec<Binding> {
        match self {
            Self::DecodeImage(kernel) => kernel.bindings(),
            Self::Assemble(kernel) => kernel.bindings(),
            Self::Resample(kernel) => kernel.bindings(),
            Self::EncodeFrame(kernel) => kernel.bindings(),
            Self::Array(kernel) => kernel.bindings(),
            Self::Pac => super::pac::bindings(),
        }
    }

    /// Gives the shader's entry points, in the order in which they run. They share one bind group.
    pub fn steps(self) -> &'static [&'static str] {
        match self {
            Self::EncodeFrame(_) => &["pack", "sum", "gather"],
            Self::Array(kernel) => kernel.steps(),
            Self::Pac => pac::wgsl::STEPS,
            Self::DecodeImage(_) | Self::Assemble(_) | Self::Resample(_) => &["main"],
        }
    }
}
