//! Turns registers into a handler's parameter types, so that handlers read like their man pages.

use crate::abi::{Addr, Fd, OpenFlags, Pid, Prot, Ptr};
use crate::files::attributes::LinkPtr;
use crate::files::{AtFlags, PathPtr};
use crate::memory::calls::MapFlags;
use crate::net::messages::MessageFlags;
use crate::tasks::Resource;
use crate::tasks::children::WaitFlags;
use crate::tasks::clone::CloneFlags;
use crate::{Kernel, Sys};

/// RDI, RSI, RDX, R10, R8 and R9, which hold a syscall's arguments.
pub type ArgumentRegisters = [u64; 6];

/// A type that a handler's parameter can have.
pub trait Argument: Copy {
    fn decode(register: u64) -> Self;
    fn show(self, k: &mut Kernel) -> String;
}

macro_rules! arguments {
    ($($type:ty: |$register:ident| $decode:expr, |$value:ident, $k:pat_param| $show:expr;)*) => {$(
        impl Argument for $type {
            fn decode($register: u64) -> Self {
                $decode
            }

            fn show(self, $k: &mut Kernel) -> String {
                let $value = self;
                $show
            }
        }
    )*};
}

arguments! {
    i32: |register| register as i32, |value, _| value.to_string();
    u32: |register| register as u32, |value, _| value.to_string();
    i64: |register| register as i64, |value, _| value.to_string();
    u64: |register| register, |value, _| if value < 1 << 32 { value.to_string() } else { format!("{value:#x}") };
    usize: |register| register as usize, |value, _| value.to_string();
    Addr: |register| Addr(register), |value, _| format!("{:#x}", value.0);
    Pid: |register| Pid(register as i32), |value, _| value.to_string();
    Resource: |register| Resource(register as u32), |value, _| value.0.to_string();
    Fd: |register| Fd(register as i32), |fd, _| if fd == Fd::CWD { "AT_FDCWD".into() } else { fd.0.to_string() };
    LinkPtr: |register| LinkPtr(PathPtr::decode(register)), |link, k| link.0.show(k);
    PathPtr: |register| PathPtr(Addr(register)), |path, k| match path.read(k) {
        Ok(text) => format!("\"{}\"", text.escape_ascii()),
        Err(_) => path.0.show(k),
    };
}

macro_rules! flag_arguments {
    ($($type:ty),*) => {
        arguments! {$(
            $type: |register| Self::from_bits_retain(register as _), |flags, _| {
                let mut text = String::new();
                let _ = bitflags::parser::to_writer(&flags, &mut text);
                if text.is_empty() { "0".into() } else { text.replace(' ', "") }
            };
        )*}
    };
}

flag_arguments!(AtFlags, CloneFlags, MapFlags, MessageFlags, OpenFlags, Prot, WaitFlags);

impl<T> Argument for Ptr<T> {
    fn decode(register: u64) -> Self {
        Addr(register).into()
    }

    fn show(self, k: &mut Kernel) -> String {
        self.addr.show(k)
    }
}

/// What a handler can return in RAX.
pub trait ReturnValue {
    fn encode(self) -> u64;
}

macro_rules! return_values {
    ($($type:ty: |$value:pat_param| $encode:expr;)*) => {$(
        impl ReturnValue for $type {
            fn encode(self) -> u64 {
                let $value = self;
                $encode
            }
        }
    )*};
}

return_values! {
    (): |()| 0;
    u32: |value| value.into();
    u64: |value| value;
    usize: |value| value as u64;
    Addr: |address| address.0;
    Fd: |fd| fd.0 as u64;
    Pid: |pid| pid.0 as u64;
}

/// A handler of any arity. `Parameters` only tells the implementations apart.
pub trait HandlerFunction<Parameters> {
    fn run(self, k: &mut Kernel, registers: ArgumentRegisters) -> Sys<u64>;
    fn show(self, k: &mut Kernel, registers: ArgumentRegisters) -> String;
}

macro_rules! functions {
    ($(($($parameter:ident $index:literal),*))*) => {$(
        #[allow(unused_variables, reason = "a handler may take no arguments")]
        impl<H, R: ReturnValue, $($parameter: Argument),*> HandlerFunction<($($parameter,)*)> for H
        where
            H: Fn(&mut Kernel, $($parameter),*) -> Sys<R>,
        {
            fn run(self, k: &mut Kernel, registers: ArgumentRegisters) -> Sys<u64> {
                self(k, $($parameter::decode(registers[$index])),*).map(R::encode)
            }

            fn show(self, k: &mut Kernel, registers: ArgumentRegisters) -> String {
                <[String]>::join(&[$($parameter::decode(registers[$index]).show(k)),*], ", ")
            }
        }
    )*};
}

functions! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
