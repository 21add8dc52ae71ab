//! Calls that wait on a semaphore set or for a message.
//!
//! Whoever makes such a call possible carries it out at once, as on Linux. If the waiter tried again in its own
//! turn, it would miss a semaphore that was zero for a moment, or a message whose queue was removed since.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use crate::abi::{Errno, Nanos};
use crate::tasks::Wait;
use crate::{Kernel, Sys};

pub struct IpcWaiter<Request, Reply> {
    pub request: Request,
    reply: RefCell<Option<Result<Reply, Errno>>>,
}

impl<Request: 'static, Reply: 'static> IpcWaiter<Request, Reply> {
    /// The waiter that an earlier attempt at the current call made.
    pub fn of_call(k: &mut Kernel) -> Option<Rc<Self>> {
        k.call().held.clone()?.downcast().ok()
    }

    pub fn answer(&self, reply: Result<Reply, Errno>) {
        self.reply.replace(Some(reply));
    }

    fn is_answered(&self) -> bool {
        self.reply.borrow().is_some()
    }

    /// Gives the current call its reply, or has it wait for one. These waits never restart after a signal.
    pub fn reply_or_wait(self: Rc<Self>, k: &mut Kernel, deadline: Option<Nanos>) -> Sys<Reply> {
        if let Some(reply) = self.reply.take() {
            return Ok(reply?);
        }
        if k.has_passed(deadline) {
            return Err(Errno::EAGAIN.into());
        }
        k.call().held = Some(self.clone());
        Err(Wait::until(move |_, _| self.is_answered()).or_until(deadline).into())
    }
}

/// Only its call keeps a waiter alive, so one that is interrupted, timed out or killed leaves the line.
pub struct WaitingLine<Request, Reply>(Vec<Weak<IpcWaiter<Request, Reply>>>);

impl<Request: 'static, Reply: 'static> WaitingLine<Request, Reply> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn join(&mut self, request: Request) -> Rc<IpcWaiter<Request, Reply>> {
        let waiter = Rc::new(IpcWaiter { request, reply: RefCell::new(None) });
        self.0.retain(|waiter| waiter.strong_count() > 0);
        self.0.push(Rc::downgrade(&waiter));
        waiter
    }

    /// Those that have no reply yet, in order of arrival.
    pub fn unanswered(&self) -> Vec<Rc<IpcWaiter<Request, Reply>>> {
        self.0.iter().filter_map(Weak::upgrade).filter(|waiter| !waiter.is_answered()).collect()
    }

    /// Tells everyone that the object has been removed.
    pub fn dismiss(self) {
        for waiter in self.unanswered() {
            waiter.answer(Err(Errno::EIDRM));
        }
    }
}
