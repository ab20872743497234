//! Making values: by a template from others, or at random. Nothing here does I/O.

pub(crate) mod generate;
pub(crate) mod template;
