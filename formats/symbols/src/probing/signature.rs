//! How many integers a function takes and what it returns, from DWARF.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, UnitRef};

use super::Shape;
use crate::binary::data::Reader;

type Entry = DebuggingInformationEntry<Reader>;
type Unit<'a> = UnitRef<'a, Reader>;

/// Damaged references could form a circle.
const MOST_STEPS: usize = 32;
/// It may take several registers, or none.
const STRUCTURE: Shape = Shape::Unknown;

/// The arguments that are in the first integer registers, and the result. `None` if that is not known.
pub(super) fn of(unit: Unit<'_>, address: u64) -> Option<(Vec<Shape>, Shape)> {
    let mut entries = unit.entries();
    let begins_here = |entry: &Entry| {
        unit.die_ranges(entry)
            .is_ok_and(|mut ranges| ranges.next().is_ok_and(|first| first.is_some_and(|it| it.begin == address)))
    };
    let function = loop {
        let entry = entries.next_dfs().ok()??;
        if entry.tag() == gimli::DW_TAG_subprogram && begins_here(entry) {
            break entry.clone();
        }
    };
    // A structure may be returned through a hidden first argument.
    let result = shape_of(unit, &function)?;
    if result == STRUCTURE {
        return Some((Vec::new(), Shape::Missing));
    }
    let (mut tree, mut arguments) = (unit.entries_tree(Some(function.offset())).ok()?, Vec::new());
    let mut children = tree.root().ok()?.children();
    while let Some(child) = children.next().ok()? {
        match (child.entry().tag() == gimli::DW_TAG_formal_parameter).then(|| shape_of(unit, child.entry())) {
            // Floating-point numbers have registers of their own.
            None | Some(Some(Shape::Missing)) => {}
            Some(None | Some(STRUCTURE)) => break,
            Some(Some(shape)) => arguments.push(shape),
        }
    }
    Some((arguments, result))
}

/// Of the type that an entry has or inherits. `None` for what is not understood.
fn shape_of(unit: Unit<'_>, entry: &Entry) -> Option<Shape> {
    let mut entry = entry.clone();
    for _ in 0..MOST_STEPS {
        let size = || {
            u8::try_from(entry.attr_value(gimli::DW_AT_byte_size)?.udata_value()?)
                .ok()
                .filter(|it| (1..=8).contains(it))
        };
        match (entry.tag(), entry.attr_value(gimli::DW_AT_encoding)) {
            (gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type, _) => {
                return Some(Shape::Address);
            }
            (_, Some(AttributeValue::Encoding(gimli::DW_ATE_float))) => return Some(Shape::Missing),
            (_, Some(AttributeValue::Encoding(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char))) => {
                return size().map(Shape::Signed);
            }
            (_, Some(_)) => return size().map(Shape::Unsigned),
            (
                gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_array_type,
                _,
            ) => return Some(STRUCTURE),
            _ => {}
        }
        let links: [DwAt; 3] = [gimli::DW_AT_type, gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        entry = match links.into_iter().find_map(|link| entry.attr_value(link)) {
            Some(AttributeValue::UnitRef(offset)) => unit.entry(offset).ok()?,
            Some(_) => return None,
            None => return Some(Shape::Missing),
        };
    }
    None
}
