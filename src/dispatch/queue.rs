//! Holds messages until their turn, or until a deadline lets them go out of turn.

use std::collections::BTreeMap;
use std::time::Instant;

const MAX_BYTES: usize = 64 << 20;

pub struct Queue<T> {
    /// By order of arrival, each with its size.
    entries: BTreeMap<u64, (T, usize)>,
    deadlines: BTreeMap<u64, Instant>,
    arrivals: u64,
    bytes: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Queue { entries: BTreeMap::new(), deadlines: BTreeMap::new(), arrivals: 0, bytes: 0 }
    }
}

impl<T> Queue<T> {
    /// A later entry may not have an earlier deadline.
    pub fn push(&mut self, entry: T, bytes: usize, deadline: Option<Instant>) {
        self.arrivals += 1;
        self.bytes += bytes;
        self.deadlines.extend(deadline.map(|deadline| (self.arrivals, deadline)));
        self.entries.insert(self.arrivals, (entry, bytes));
    }

    pub fn pop(&mut self) -> Option<T> {
        self.remove(*self.entries.keys().next()?)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.values().next().copied()
    }

    pub fn pop_overdue(&mut self, now: Instant) -> Option<T> {
        self.remove(*self.deadlines.first_key_value().filter(|(_, deadline)| **deadline <= now)?.0)
    }

    /// Takes out the oldest entry that matches.
    pub fn withdraw(&mut self, matches: impl Fn(&T) -> bool) -> Option<T> {
        self.remove(*self.entries.iter().find(|(_, (entry, _))| matches(entry))?.0)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    fn remove(&mut self, arrival: u64) -> Option<T> {
        self.deadlines.remove(&arrival);
        let (entry, bytes) = self.entries.remove(&arrival)?;
        self.bytes -= bytes;
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn only_a_deadline_or_a_withdrawal_changes_the_order() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (name, deadline) in [("call", None), ("ping", Some(at(3))), ("other", None), ("list", Some(at(4)))] {
            queue.push(name, MAX_BYTES / 3, deadline);
        }
        assert!(queue.is_full());
        assert_eq!([at(2), at(3), at(3)].map(|now| queue.pop_overdue(now)), [None, Some("ping"), None]);
        assert_eq!((queue.is_full(), queue.next_deadline()), (false, Some(at(4))));
        assert_eq!((queue.withdraw(|name| *name == "list"), queue.next_deadline()), (Some("list"), None));
        assert_eq!([queue.pop(), queue.pop(), queue.pop()], [Some("call"), Some("other"), None]);
    }
}
