//! The syscalls on clocks and timers, and how much of each we provide.

use super::syntax::syscalls;
use crate::time::{calls as time, timers};

syscalls! {
    35 nanosleep => full(time::nanosleep),
    36 getitimer => full(timers::getitimer),
    37 alarm => full(timers::alarm),
    38 setitimer => full(timers::setitimer),
    96 gettimeofday => full(time::gettimeofday),
    100 times => full(time::times),
    164 settimeofday => refused(EPERM, "the clock cannot be set"),
    201 time => full(time::time),
    222 timer_create => full(timers::timer_create),
    223 timer_settime => full(timers::timer_settime),
    224 timer_gettime => full(timers::timer_gettime),
    225 timer_getoverrun => full(timers::timer_getoverrun),
    226 timer_delete => full(timers::timer_delete),
    227 clock_settime => refused(EPERM, "the clock cannot be set"),
    228 clock_gettime => full(time::clock_gettime),
    229 clock_getres => full(time::clock_getres),
    230 clock_nanosleep => partial(time::clock_nanosleep, "not on CPU-time clocks"),

    missing:
    159 adjtimex, 305 clock_adjtime,
}
