//! Decides for `Object` which symbol an address belongs to.

use std::cmp::Reverse;

use super::{RangeIndex, Symbol};

pub struct FunctionIndex(RangeIndex<Symbol>);

impl FunctionIndex {
    pub fn new(symbols: impl Iterator<Item = Symbol>) -> Self {
        Self(RangeIndex::new(symbols.map(|symbol| (symbol.range(), symbol))))
    }

    pub fn at(&self, address: u64) -> Option<&Symbol> {
        self.0.containing(address).min_by_key(|symbol| rank(symbol))
    }
}

/// The symbol that starts last comes first. Among aliases the order is Massif's: the shortest without its
/// version, then a versioned one, then the first in the alphabet.
fn rank(symbol: &Symbol) -> impl Ord + use<> {
    let name = symbol.name();
    let version_start = name.iter().position(|&byte| byte == b'@');
    (Reverse(symbol.address), version_start.unwrap_or(name.len()), version_start.is_none(), name)
}
