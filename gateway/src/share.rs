//! Divides a limited number of things among tokens, so that no token can take them all from the others.
//!
//! A token gets one more only while it holds fewer than are free. So the greediest gets half, the next half of
//! the rest, and a token that holds none is served while any is left.

use crate::refusal::Refusal;
use hyper::StatusCode;
use std::cell::Cell;
use std::rc::Rc;

/// One token's part of a pool.
pub struct Share {
    /// In the plural.
    what: &'static str,
    free: Rc<Cell<usize>>,
    held: Cell<usize>,
    has_rivals: bool,
}

/// Dropping it gives one thing back.
pub struct Permit(Rc<Share>);

impl Share {
    /// A share for each of `tokens`.
    pub fn divide(what: &'static str, total: usize, tokens: usize) -> impl Iterator<Item = Rc<Share>> {
        let free = Rc::new(Cell::new(total));
        (0..tokens)
            .map(move |_| Rc::new(Share { what, free: free.clone(), held: Cell::new(0), has_rivals: tokens > 1 }))
    }

    pub fn take(self: &Rc<Self>) -> Result<Permit, Refusal> {
        let (free, held, what) = (self.free.get(), self.held.get(), self.what);
        if free == 0 {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("The gateway has its limit of {what}")));
        } else if self.has_rivals && held >= free {
            let reason = format!("This token has its share of {what}: {held}");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
        }
        self.free.set(free - 1);
        self.held.set(held + 1);
        Ok(Permit(self.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.free.update(|free| free + 1);
        self.0.held.update(|held| held - 1);
    }
}
