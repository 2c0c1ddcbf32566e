//! Makes [`Case`] LibAFL's input type. LibAFL's byte mutators change a case's input, and leave the rest of it alone.

use crate::model::Case;
use libafl::inputs::{HasMutatorBytes, Input, ResizableMutator};
use libafl_bolts::HasLen;
use std::hash::{Hash, Hasher};
use std::ops::RangeBounds;
use std::vec::{Drain, Splice};

impl Input for Case {}

impl Hash for Case {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.input, &self.earlier).hash(hasher);
        self.faults.iter().for_each(|fault| (&fault.context, &fault.result, fault.occurrence).hash(hasher));
    }
}

impl HasLen for Case {
    #[inline]
    fn len(&self) -> usize {
        self.input.len()
    }
}

impl HasMutatorBytes for Case {
    #[inline]
    fn mutator_bytes(&self) -> &[u8] {
        &self.input
    }

    #[inline]
    fn mutator_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.input
    }
}

impl ResizableMutator<u8> for Case {
    #[inline]
    fn resize(&mut self, new_len: usize, value: u8) {
        self.input.resize(new_len, value);
    }

    #[inline]
    fn extend<'a, I: IntoIterator<Item = &'a u8>>(&mut self, bytes: I) {
        Extend::extend(&mut self.input, bytes);
    }

    #[inline]
    fn splice<R: RangeBounds<usize>, I: IntoIterator<Item = u8>>(
        &mut self,
        range: R,
        new: I,
    ) -> Splice<'_, I::IntoIter> {
        self.input.splice(range, new)
    }

    #[inline]
    fn drain<R: RangeBounds<usize>>(&mut self, range: R) -> Drain<'_, u8> {
        self.input.drain(range)
    }
}
