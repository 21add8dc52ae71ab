//! The notation in which each area's file lists its syscalls.

/// Turns `full(handler)`, `partial(handler, "gap")` or `refused(ERRNO, "reason")` into a `Support`.
macro_rules! support {
    (full($function:expr)) => {
        super::Support::Full(super::syntax::support!($function))
    };
    (partial($function:expr, $gap:literal)) => {
        super::Support::Partial(super::syntax::support!($function), $gap)
    };
    (refused($errno:ident, $reason:literal)) => {
        super::Support::Refused(crate::abi::Errno::$errno, $reason)
    };
    ($function:expr) => {{
        use super::arguments::HandlerFunction;
        super::Handler {
            run: |k, registers| $function.run(k, registers),
            show: |k, registers| $function.show(k, registers),
        }
    }};
}

/// Defines an area's `TABLE`: a line for each call that has an answer, then the calls that are missing.
macro_rules! syscalls {
    ($($number:literal $name:ident => $level:ident $details:tt,)* missing: $($absent:literal $label:ident,)*) => {
        pub(super) static TABLE: &[super::Syscall] = &[
            $(super::Syscall {
                number: $number,
                name: stringify!($name),
                support: super::syntax::support!($level $details),
            },)*
            $(super::Syscall { number: $absent, name: stringify!($label), support: super::Support::Missing },)*
        ];
    };
}

pub(super) use {support, syscalls};
