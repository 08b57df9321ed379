//! Compiles the Rust in the manuals, as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
mod embedding {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/recipes.md")]
mod recipes {}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/extensions.md")]
mod extensions {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/scaling.md")]
mod scaling {}
