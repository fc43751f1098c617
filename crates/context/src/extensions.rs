//! The extensions of source files, for each language that a repository's index parses.

pub(crate) const C: &[&str] =
    &["c", "h", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "h++", "inl", "ipp", "cu", "cuh"];
pub(crate) const GO: &[&str] = &["go"];
pub(crate) const JAVA: &[&str] = &["java"];
pub(crate) const JAVASCRIPT: &[&str] = &["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"];
pub(crate) const PYTHON: &[&str] = &["py", "pyi", "pyw"];
pub(crate) const RUST: &[&str] = &["rs"];

pub(crate) fn is_source(extension: &str) -> bool {
    [C, GO, JAVA, JAVASCRIPT, PYTHON, RUST].iter().any(|language| language.contains(&extension))
}
