//! The instruction sets that the codecs are compiled for.
//!
//! Each costs most of a minute of compile time, so x86 gets three of fearless_simd's four: CPUs
//! without SSE4.2, which lack a byte shuffle, run the reference.

#[derive(Clone, Copy, Debug)]
pub(crate) enum Level {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    Avx512(fearless_simd::Avx512),
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    Avx2(fearless_simd::Avx2),
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    Sse4_2(fearless_simd::Sse4_2),
    /// NEON, WebAssembly's vectors, or plain loops for the compiler to vectorise.
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    Native(fearless_simd::Level),
    Scalar,
}

impl Level {
    /// Lists the levels that this CPU has, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        let detected = fearless_simd::Level::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let levels = [
            detected.as_avx512().map(Self::Avx512),
            detected.as_avx2().map(Self::Avx2),
            detected.as_sse4_2().map(Self::Sse4_2),
        ];
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        let levels = [Some(Self::Native(detected))];
        levels.into_iter().flatten().chain([Self::Scalar])
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::Scalar)
    }
}

/// Evaluates `$vector` with a level's token as `$simd`, or else `$scalar`.
macro_rules! on_level {
    ($level:expr, $simd:ident => $vector:expr, $scalar:expr) => {
        match $level {
            // The unit tests are about shaders, and compile minutes sooner without the vector code. The integration
            // tests, which compare every level with the reference, are not affected.
            _ if cfg!(test) => $scalar,
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx512($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $vector),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx2($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $vector),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Sse4_2($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $vector),
            #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
            Level::Native(level) => fearless_simd::dispatch!(level, $simd => $vector),
            Level::Scalar => $scalar,
        }
    };
}
pub(crate) use on_level;
