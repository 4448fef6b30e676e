use core::{any::TypeId, fmt};

use crate::{Collective, algorithms::Algorithm, bf16, f16, mailbox::Tally};

macro_rules! elements {
    ($($variant:ident = $type:ident),*) => {
        /// An element type, as far as ranks can compare it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum Element {
            /// Any other type; only its size is compared.
            Other,
            $($variant,)*
        }

        impl Element {
            /// Every element type, in the order of their numbers.
            pub const ALL: &'static [Self] = &[Self::Other, $(Self::$variant,)*];

            /// The element type that `T` is.
            #[inline]
            pub fn of<T: 'static>() -> Self {
                $(if TypeId::of::<T>() == TypeId::of::<$type>() {
                    return Self::$variant;
                })*
                Self::Other
            }

            /// The Rust type's name.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    Self::Other => None,
                    $(Self::$variant => Some(stringify!($type)),)*
                }
            }
        }
    };
}

elements!(
    I8 = i8,
    I16 = i16,
    I32 = i32,
    I64 = i64,
    I128 = i128,
    Isize = isize,
    U8 = u8,
    U16 = u16,
    U32 = u32,
    U64 = u64,
    U128 = u128,
    Usize = usize,
    F16 = f16,
    Bf16 = bf16,
    F32 = f32,
    F64 = f64,
    Length = Length,
    Tally = Tally
);

impl Element {
    /// Whether it is the library's own. No user's call can be taken for one on such elements, and
    /// they travel even where a simulation moves no data.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Length | Self::Tally)
    }
}

/// A number that the library itself exchanges, such as the length that a `broadcast_vec` sends ahead.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Length(pub u64);

/// An operator, as far as ranks can compare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Operation {
    /// The collective does not reduce.
    None,
    Sum,
    Prod,
    Min,
    Max,
    Avg,
    BitAnd,
    BitOr,
    BitXor,
    SumInF32,
    /// A user's operator that allows any order.
    Commutative,
    /// A user's operator that needs rank order.
    Ordered,
}

impl Operation {
    /// Every operation, in the order of their numbers.
    pub const ALL: &'static [Self] = {
        use Operation::*;
        &[None, Sum, Prod, Min, Max, Avg, BitAnd, BitOr, BitXor, SumInF32, Commutative, Ordered]
    };
}

/// What all ranks must agree on in a call. Every frame of the call carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// See [`Call`](super::Call).
    pub collective: Collective,
    /// See [`Call`](super::Call).
    pub element: Element,
    /// See [`Call`](super::Call).
    pub operation: Operation,
    /// Whether the call is in place; forms are proved one by one, not mixed.
    pub in_place: bool,
    /// See [`Call`](super::Call).
    pub on_device: bool,
    /// See [`Call`](super::Call).
    pub width: u32,
    /// See [`Algorithm::id`].
    pub algorithm: u32,
    /// See [`Call`](super::Call).
    pub root: u32,
    /// The elements in one slice of a block.
    pub slice: u32,
    /// A hash of the blocks' lengths if they are uneven, or else 0.
    pub lengths: u32,
    /// The elements in all blocks or, in an alltoallv, in the message at hand.
    pub count: u64,
}

impl Signature {
    /// Says how two calls differ that would otherwise be shown alike.
    pub fn hidden_difference(&self, other: &Self) -> &'static str {
        if (Self { lengths: other.lengths, ..*self }) == *other {
            ", with other counts"
        } else if (Self { slice: other.slice, ..*self }) == *other {
            ", cut into other slices"
        } else if self.collective == Collective::Alltoallv
            && (Self { count: other.count, ..*self }) == *other
        {
            "; those are their counts for one message between them"
        } else {
            ""
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.collective)?;
        if !self.in_place && matches!(self.collective, Collective::Allreduce | Collective::Reduce) {
            f.write_str("_into")?;
        }
        f.write_str("(")?;
        if self.collective != Collective::Barrier {
            match self.element.name() {
                Some(name) => write!(f, "{} x {name}, ", self.count)?,
                None => write!(f, "{} x {} bytes, ", self.count, self.width)?,
            }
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
