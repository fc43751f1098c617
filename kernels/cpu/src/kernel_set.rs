//! The choice of instruction set, made at run time.

use std::{fmt, str::FromStr};

/// An instruction set that the kernels are compiled for. All give the same bits, at different speeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelSet {
    /// Intel since Cascade Lake and Ice Lake where AVX-512 is on, AMD since Zen 4.
    Avx512Vnni,
    /// Intel since Alder Lake.
    AvxVnni,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// Arm with dot products: Apple silicon, Graviton 2, Raspberry Pi 5 and later.
    Neon,
    /// Any processor.
    Portable,
}

impl KernelSet {
    /// The set that is `wanted` if this processor can run it, or else the fastest.
    pub(crate) fn choose(wanted: Option<Self>) -> skipfill_backend::Result<Self> {
        let available = Self::available();
        let kernels = wanted.unwrap_or(available[0]);
        if available.contains(&kernels) {
            return Ok(kernels);
        }
        let problem = format!("this processor cannot run {kernels} kernels, only {}", Self::list(&available));
        Err(skipfill_backend::Error::Unsupported(problem))
    }

    const FASTEST_FIRST: [Self; 5] = [Self::Avx512Vnni, Self::AvxVnni, Self::Avx2, Self::Neon, Self::Portable];

    /// The sets that this processor runs, fastest first.
    pub fn available() -> Vec<Self> {
        Self::FASTEST_FIRST.into_iter().filter(|set| set.is_available()).collect()
    }

    fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => crate::simd::avx512::Avx512Vnni::is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => crate::simd::avx2::Avx2::<true>::is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => crate::simd::avx2::Avx2::<false>::is_available(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => crate::simd::neon::Neon::is_available(),
            other => other == Self::Portable,
        }
    }

    pub(crate) fn list(sets: &[Self]) -> String {
        sets.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for KernelSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Avx512Vnni => "avx512-vnni",
            Self::AvxVnni => "avx-vnni",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
        })
    }
}

impl FromStr for KernelSet {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::FASTEST_FIRST.into_iter().find(|set| set.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("the kernel sets are {}", Self::list(&Self::FASTEST_FIRST)))
    }
}

/// Evaluates `$body` with `$simd` naming the implementation of `$set`, which must be available.
macro_rules! with_simd {
    ($set:expr, $simd:ident => $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::KernelSet::Avx512Vnni => {
                type $simd = $crate::simd::avx512::Avx512Vnni;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::KernelSet::AvxVnni => {
                type $simd = $crate::simd::avx2::Avx2<true>;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::KernelSet::Avx2 => {
                type $simd = $crate::simd::avx2::Avx2<false>;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::KernelSet::Neon => {
                type $simd = $crate::simd::neon::Neon;
                $body
            }
            _ => {
                type $simd = $crate::simd::portable::Portable;
                $body
            }
        }
    };
}
pub(crate) use with_simd;
