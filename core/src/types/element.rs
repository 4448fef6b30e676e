//! The types of elements, the library's own among them.

use core::any::TypeId;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// Recordings store a variant's number, so new ones go in the second list.
macro_rules! elements {
    ($($variant:ident = $type:ident),*; $($later:ident = $later_type:ident),*) => {
        /// An element type, as far as ranks can compare it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
        pub enum Element {
            /// Any other type; only its size is compared.
            Other,
            $($variant,)*
            /// Bytes that match any type, like MPI's `MPI_BYTE` and `MPI_PACKED`.
            Bytes,
            /// A sequence of several types, by a hash that repeating the sequence does not change.
            Mixed([u8; 3]),
            $($later,)*
        }

        elements!($($variant = $type,)* $($later = $later_type),*);
    };
    ($($variant:ident = $type:ident),*) => {
        impl Element {
            /// Those that a Rust type can be.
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
                    Self::Other | Self::Bytes | Self::Mixed(_) => None,
                    $(Self::$variant => Some(stringify!($type)),)*
                }
            }

            /// For people: "3 x f32", for `count` units of `width` bytes, which may be parts of elements.
            pub fn describe(self, count: Option<u64>, width: u32) -> String {
                let (name, own_width) = match self {
                    $(Self::$variant => (stringify!($type).into(), size_of::<$type>() as u32),)*
                    Self::Other => (format!("{width} bytes"), width),
                    Self::Bytes => ("byte".into(), 1),
                    Self::Mixed([a, b, c]) => (format!("byte of struct {a:02x}{b:02x}{c:02x}"), 1),
                };
                let count = count.map(|count| count.saturating_mul(width.into()) / u64::from(own_width.max(1)));
                count.map_or(name.clone(), |count| format!("{count} x {name}"))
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
    Tally = Tally,
    Dup = DupWord,
    Split = SplitWord,
    Root = RootWord,
    Workers = WorkerCount;
    Grow = GrowWord,
    F8e4m3 = f8e4m3,
    F8e5m2 = f8e5m2
);

impl Element {
    /// Whether data of one can be taken for the other.
    #[inline]
    pub fn matches(self, other: Self) -> bool {
        let is_wildcard = |one: Self, other: Self| one == Self::Bytes && !other.is_own();
        self == other || is_wildcard(self, other) || is_wildcard(other, self)
    }

    /// Whether it is the library's own. No user's call can be taken for one on such elements, and
    /// they travel even where a simulation moves no data.
    pub fn is_own(self) -> bool {
        self.purpose().is_some()
    }

    /// The user's call for which the library makes calls on such elements.
    pub(crate) fn purpose(self) -> Option<&'static str> {
        match self {
            Self::Length => Some("broadcast_vec"),
            Self::Tally => Some("Mailbox::run"),
            Self::Dup => Some("dup"),
            Self::Split => Some("split"),
            Self::Grow => Some("grow"),
            Self::Root => Some("Intercommunicator::broadcast"),
            Self::Workers => Some("Mailbox::new"),
            _ => None,
        }
    }
}

macro_rules! words {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u64);
    )*};
}

words!(
    /// The length that a `broadcast_vec` sends ahead.
    Length,
    /// What the ranks exchange in `dup`.
    DupWord,
    /// What they exchange in `split` and `subgroup`.
    SplitWord,
    /// What they exchange in `grow`.
    GrowWord,
    /// The root of a broadcast between two groups.
    RootWord,
    /// How many workers a rank's mailbox has.
    WorkerCount
);

/// What a rank brings to a wave, or the total of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Tally {
    /// The items for other ranks that workers have handed in, whether or not they have left.
    pub sent: u64,
    /// The items from other ranks that have arrived.
    pub received: u64,
    /// How many ranks are not idle.
    pub busy: u64,
}

impl Tally {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent.wrapping_add(other.sent),
            received: self.received.wrapping_add(other.received),
            busy: self.busy.wrapping_add(other.busy),
        }
    }
}
