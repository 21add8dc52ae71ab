//! Functions of the guest's libraries that the profiler needs, and that are no allocator's.

use std::ops::Range;

use emumassif_syscalls::Addr;

use super::survey::functions_within;
use crate::symbols::Module;

#[derive(Clone, Copy, PartialEq)]
pub enum Helper {
    ErrnoLocation,
    /// A leak check needs to know when this is entered.
    Exit,
    FreeCxxResources,
    FreeLibcResources,
}

impl Helper {
    fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"__errno_location" => Some(Self::ErrnoLocation),
            b"exit" => Some(Self::Exit),
            b"_ZN9__gnu_cxx9__freeresEv" => Some(Self::FreeCxxResources),
            b"__libc_freeres" => Some(Self::FreeLibcResources),
            _ => None,
        }
    }
}

/// The helpers that a process has, in the order in which it loaded them.
#[derive(Clone, Default)]
pub struct Helpers(Vec<(Helper, Addr)>);

impl Helpers {
    pub fn add(&mut self, module: Module, range: &Range<Addr>) {
        let Some(elf) = module.object.elf() else { return };
        let exported = elf.functions().filter(|symbol| symbol.is_exported);
        for (address, symbol) in functions_within(module, range, exported) {
            if let Some(helper) = Helper::named(symbol.name()) {
                self.0.push((helper, address));
            }
        }
    }

    pub fn remove(&mut self, range: &Range<Addr>) {
        self.0.retain(|(_, address)| !range.contains(address));
    }

    pub fn address_of(&self, wanted: Helper) -> Option<Addr> {
        self.0.iter().find(|(helper, _)| *helper == wanted).map(|&(_, address)| address)
    }
}
