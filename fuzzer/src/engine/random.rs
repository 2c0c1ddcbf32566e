//! Random choices, on top of LibAFL's generator.

use libafl_bolts::rands::Rand;

pub trait Choices: Rand {
    /// Below `limit`, or 0.
    #[inline]
    fn under(&mut self, limit: usize) -> usize {
        self.below_or_zero(limit)
    }

    #[inline]
    fn one_in(&mut self, odds: usize) -> bool {
        self.under(odds) == 0
    }

    /// From 1 to `limit`, with each power of two about as likely as the next.
    #[inline]
    fn size(&mut self, limit: usize) -> usize {
        let limit = limit.max(1);
        let scale = 1 << self.under(limit.ilog2() as usize + 2);
        1 + self.under(limit.min(scale))
    }

    #[inline]
    fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.under(items.len()))
    }
}

impl<R: Rand> Choices for R {}
