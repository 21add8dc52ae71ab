//! What a pointer is known to lead to. The graph carries this for us as a `Shape`.

use crate::heap::graph::objects::Shape;
use crate::symbols::GoTypeId;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// The search wants only to know what is live, and no names.
    Unasked,
    /// No type says.
    Untyped,
    /// It is part of its holder, and has nothing to be named in it.
    Plain,
    /// It is a string of this length.
    Text(u64),
    /// It starts with the address of its code.
    Closure,
    Value(GoTypeId),
    /// The count is `None` if they may fill the block.
    Elements(GoTypeId, Option<u64>),
    /// This and the next two have the map's own type.
    Map(GoTypeId),
    MapDirectory(GoTypeId),
    MapTable(GoTypeId),
    /// This has the type of a group.
    MapGroups(GoTypeId),
    /// This has the type of an element.
    Channel(GoTypeId),
}

/// A shape's kind is the variant's number, then a bit for the source of the type, and then the type's own number.
const VARIANT_BITS: u32 = 4;
const UNCOUNTED: u64 = u64::MAX;

impl From<Form> for Shape {
    fn from(form: Form) -> Self {
        let (variant, id) = match form {
            Form::Unasked => (0, None),
            Form::Untyped => (1, None),
            Form::Plain => (2, None),
            Form::Closure => (3, None),
            Form::Value(id) => (4, Some(id)),
            Form::Elements(id, _) => (5, Some(id)),
            Form::Map(id) => (6, Some(id)),
            Form::MapDirectory(id) => (7, Some(id)),
            Form::MapTable(id) => (8, Some(id)),
            Form::MapGroups(id) => (9, Some(id)),
            Form::Channel(id) => (10, Some(id)),
            Form::Text(_) => (11, None),
        };
        let number = id.map_or(0, |id| match id {
            GoTypeId::Declared(offset) => offset << 1,
            GoTypeId::Described(address) => address << 1 | 1,
        });
        let count = match form {
            Form::Elements(_, count) => count.unwrap_or(UNCOUNTED),
            Form::Text(length) => length,
            _ => 0,
        };
        Self { kind: number << VARIANT_BITS | variant, count }
    }
}

impl From<Shape> for Form {
    fn from(Shape { kind, count }: Shape) -> Self {
        let number = kind >> VARIANT_BITS;
        let id =
            if number & 1 == 0 { GoTypeId::Declared(number >> 1) } else { GoTypeId::Described(number >> 1) };
        match kind % (1 << VARIANT_BITS) {
            1 => Self::Untyped,
            2 => Self::Plain,
            3 => Self::Closure,
            4 => Self::Value(id),
            5 => Self::Elements(id, (count != UNCOUNTED).then_some(count)),
            6 => Self::Map(id),
            7 => Self::MapDirectory(id),
            8 => Self::MapTable(id),
            9 => Self::MapGroups(id),
            10 => Self::Channel(id),
            11 => Self::Text(count),
            _ => Self::Unasked,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_comes_back_from_its_shape() {
        for id in [GoTypeId::Declared(77), GoTypeId::Described((1 << 47) - 8)] {
            let typed =
                [Form::Value, Form::Map, Form::MapDirectory, Form::MapTable, Form::MapGroups, Form::Channel];
            let others = [
                Form::Untyped,
                Form::Plain,
                Form::Closure,
                Form::Text(5),
                Form::Elements(id, None),
                Form::Elements(id, Some(0)),
            ];
            for form in typed.map(|make| make(id)).into_iter().chain(others) {
                assert!(Form::from(Shape::from(form)) == form && Shape::from(form) != Shape::UNKNOWN);
            }
        }
        assert!(Shape::from(Form::Unasked) == Shape::UNKNOWN);
    }
}
