//! Decides for `Object` which variable's symbol an address belongs to.

use std::cmp::Reverse;

use super::{ElfFile, Storage, Symbol};

/// The symbols are sorted by storage and address.
pub struct VariableSymbols(Vec<(Storage, Symbol)>);

impl VariableSymbols {
    pub fn new<'a>(files: impl Iterator<Item = &'a ElfFile>) -> Self {
        let mut symbols = Vec::new();
        for file in files {
            for storage in [Storage::Static, Storage::ThreadLocal] {
                let sized = file.variables(storage).filter(|symbol| symbol.size > 0);
                symbols.extend(sized.map(|symbol| (storage, symbol)));
            }
        }
        // Of aliases the last is found, which is the one with the shortest name.
        symbols
            .sort_by_cached_key(|(storage, symbol)| (*storage, symbol.address, Reverse(symbol.name().len())));
        Self(symbols)
    }

    pub fn at(&self, storage: Storage, address: u64) -> Option<&Symbol> {
        let started = self.0.partition_point(|(kind, symbol)| (*kind, symbol.address) <= (storage, address));
        let (kind, symbol) = self.0[..started].last()?;
        (*kind == storage && symbol.range().contains(&address)).then_some(symbol)
    }
}
