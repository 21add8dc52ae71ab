//! Which symbol an address belongs to.

use super::RangeIndex;
use super::elf::Symbol;

pub struct Functions(RangeIndex<Symbol>);

impl Functions {
    pub fn new(symbols: impl Iterator<Item = Symbol>) -> Self {
        Self(RangeIndex::new(
            symbols.map(|symbol| (symbol.address..symbol.address.saturating_add(symbol.size), symbol)),
        ))
    }

    /// Among aliases, Massif's choice: the shortest without its version, then a versioned one, then the
    /// first in the alphabet.
    pub fn at(&self, address: u64) -> Option<&Symbol> {
        let preference = |symbol: &&Symbol| {
            let name = symbol.name();
            let bare = name.iter().position(|&byte| byte == b'@');
            (std::cmp::Reverse(symbol.address), bare.unwrap_or(name.len()), bare.is_none(), name)
        };
        self.0.containing(address).map(|(_, symbol)| symbol).min_by_key(preference)
    }
}
