//! Turns linker names into those of the source.

use std::borrow::Cow;

/// Demangles a Rust or C++ name. Rust names lose their hash. Any other name stays as it is.
///
/// ```
/// use hiprofiler_symbols::demangle;
/// assert_eq!(demangle("_ZN5shape4areaEii"), "shape::area(int, int)");
/// assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
/// assert_eq!(demangle("_ZN5shape4areaEii@plt"), "shape::area(int, int)@plt");
/// assert_eq!(demangle("f"), "f");
/// ```
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into();
    }
    let (mangled, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    let rust = || Some(format!("{:#}", rustc_demangle::try_demangle(mangled).ok()?));
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let cpp = || cpp_demangle::Symbol::new(mangled.as_bytes()).ok()?.demangle_with_options(&options).ok();
    rust().or_else(cpp).map_or(name.into(), |plain| (plain + suffix).into())
}

/// The same without a C++ function's parameters, and without the suffix of a copy that the compiler has specialised.
pub(crate) fn bare_name(name: &str) -> Cow<'_, str> {
    let clone = [".isra.", ".constprop.", ".lto_priv.", ".llvm."].iter().filter_map(|mark| name.find(mark)).min();
    let name = &name[..clone.unwrap_or(name.len())];
    let options = cpp_demangle::DemangleOptions::new().no_return_type().no_params();
    let is_cpp = name.starts_with("_Z") && rustc_demangle::try_demangle(name).is_err();
    let cpp = || cpp_demangle::Symbol::new(name.as_bytes()).ok()?.demangle_with_options(&options).ok();
    is_cpp.then(cpp).flatten().map_or_else(|| demangle(name), Cow::Owned)
}
