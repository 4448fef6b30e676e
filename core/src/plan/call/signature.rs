use serde::{Deserialize, Serialize};

use crate::{op::Operation, plan::Algorithm, prelude::*};

/// What all ranks must agree on in a call. Every frame of the call carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Signature {
    #[serde(with = "crate::types::by_number")]
    pub collective: Collective,
    pub element: Element,
    pub operation: Operation,
    /// Only to be shown, as a call in place pairs with one that is not.
    pub in_place: bool,
    /// See [`Layout::Pairwise`](super::Layout::Pairwise).
    pub is_pairwise: bool,
    pub on_device: bool,
    pub width: u32,
    /// See [`Algorithm::id`].
    pub algorithm: u32,
    pub root: u32,
    /// The elements in one slice of a block.
    pub slice: u32,
    /// A hash of the blocks' lengths if they are uneven, or else 0. If pairwise, what `count` counts.
    pub lengths: u32,
    /// The elements in all blocks.
    pub count: u64,
}

/// What a pairwise count is of. Only that of a message is the same on two ranks.
#[repr(u32)]
enum Counted {
    /// 0 stands for the input.
    Message = 1,
    Nothing,
}

impl Signature {
    /// That of one message of a pairwise call, which has `count` elements.
    pub fn of_message(self, count: usize) -> Self {
        Self { lengths: Counted::Message as u32, count: count as u64, ..self }
    }

    /// The part of a call's signature that is the same on all ranks.
    pub fn shared(self) -> Self {
        match self.is_pairwise {
            true => Self { lengths: Counted::Nothing as u32, count: 0, ..self },
            false => self,
        }
    }

    /// Whether the two can be of one call.
    #[inline(always)]
    pub fn agrees_with(&self, other: &Self) -> bool {
        self == other || self.is_compatible_with(other)
    }

    fn is_compatible_with(&self, other: &Self) -> bool {
        let alike = Self { in_place: other.in_place, element: other.element, ..*self };
        let are_of_one_message =
            [self, other].iter().all(|one| one.lengths == Counted::Message as u32);
        self.element.matches(other.element)
            && (alike == *other || !are_of_one_message && alike.shared() == other.shared())
    }

    fn counts_nothing(&self) -> bool {
        self.is_pairwise && self.lengths == Counted::Nothing as u32
    }

    /// Says how two calls differ that would otherwise be shown alike.
    pub fn hidden_difference(&self, other: &Self) -> &'static str {
        let is_pairwise = [self, other].iter().all(|one| one.is_pairwise);
        if is_pairwise && [self, other].iter().any(|one| one.lengths == Counted::Message as u32) {
            "; those are their counts for one message between them"
        } else if (Self { lengths: other.lengths, ..*self }) == *other {
            ", with other counts"
        } else if (Self { slice: other.slice, ..*self }) == *other {
            ", cut into other slices"
        } else {
            ""
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(call) = self.element.purpose() {
            return match self.element {
                Element::Length => write!(f, "{call}(root {})", self.root),
                _ => write!(f, "{call}()"),
            };
        }
        write!(f, "{}", self.collective)?;
        if !self.in_place && matches!(self.collective, Collective::Allreduce | Collective::Reduce) {
            f.write_str("_into")?;
        }
        f.write_str("(")?;
        if self.collective != Collective::Barrier {
            let count = (!self.counts_nothing()).then_some(self.count);
            write!(f, "{}, ", self.element.describe(count, self.width))?;
        }
        if self.on_device {
            f.write_str("on a device, ")?;
        }
        if self.operation != Operation::None {
            write!(f, "{:?}, ", self.operation)?;
        }
        if self.collective.has_root() {
            write!(f, "root {}, ", self.root)?;
        }
        match Algorithm::all().iter().find(|known| known.id() == self.algorithm) {
            Some(algorithm) => write!(f, "{})", algorithm.name()),
            None => write!(f, "own algorithm {:08x})", self.algorithm),
        }
    }
}
