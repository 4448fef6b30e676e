//! The predefined operators. The core has the kernels for plain numbers, and the rest are here.

use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use rankwise_core::{
    f16, op,
    op::{Conversion, Operation, Operator, Panic, Reducer, Reduction, Side},
};

use super::wide::{LongDouble, Quadruple};
use crate::{
    constants::*,
    datatypes::predefined::{Format, Kind, Predefined},
};

type Found = Option<&'static dyn Reducer>;

/// `None` if `operation` is no operator on `datatype`.
#[inline(always)]
pub fn find(operation: Operation, datatype: Predefined) -> Found {
    use Operation::*;
    let is_bitwise = matches!(operation, BitAnd | BitOr | BitXor);
    let may_be_built_in = match datatype.kind {
        Kind::Signed | Kind::Unsigned | Kind::Real(_) => true,
        Kind::Byte => is_bitwise,
        Kind::Complex(_) => operation == Sum,
        _ => false,
    };
    let built_in = may_be_built_in.then(|| op::built_in(operation, datatype.element())).flatten();
    built_in.or_else(|| find_own(operation, datatype))
}

fn find_own(operation: Operation, datatype: Predefined) -> Found {
    match (datatype.kind, datatype.scalar_bytes()) {
        (Kind::Signed, 16) => logical::<i128>(operation).or(widest_integer(operation)),
        (Kind::Signed | Kind::Unsigned | Kind::Logical, bytes) => match bytes {
            1 => logical::<u8>(operation),
            2 => logical::<u16>(operation),
            4 => logical::<u32>(operation),
            8 => logical::<u64>(operation),
            _ => logical::<i128>(operation),
        },
        (Kind::Real(Format::LongDouble), _) => real::<LongDouble>(operation),
        (Kind::Real(Format::Ieee), 16) => real::<Quadruple>(operation),
        (Kind::Complex(Format::LongDouble), _) => complex::<LongDouble>(operation),
        (Kind::Complex(_), 2) => complex::<f16>(operation),
        (Kind::Complex(_), 4) => complex::<f32>(operation),
        (Kind::Complex(_), 8) => complex::<f64>(operation),
        (Kind::Complex(_), _) => complex::<Quadruple>(operation),
        (Kind::Pair(value, _), _) => match value {
            MPI_SHORT => located::<i16, i32>(operation),
            MPI_LONG => located::<i64, i32>(operation),
            MPI_FLOAT => located::<f32, i32>(operation),
            MPI_DOUBLE => located::<f64, i32>(operation),
            MPI_LONG_DOUBLE => located::<LongDouble, i32>(operation),
            MPI_REAL => located::<f32, f32>(operation),
            MPI_DOUBLE_PRECISION => located::<f64, f64>(operation),
            _ => located::<i32, i32>(operation),
        },
        _ => None,
    }
}

struct Kernel<T> {
    operation: Operation,
    combine: fn(T, T) -> T,
}

impl<T: Pod> Reducer for Kernel<T> {
    fn reduction(&self) -> Reduction {
        Reduction { operation: self.operation, conversion: Conversion::None, record: 1 }
    }

    // Sides decide ties and which NaN wins, and all ranks must get the same bits.
    fn fold(&self, own: &mut [u8], incoming: &[u8], side: Side) -> Result<(), Panic> {
        for (own, incoming) in
            own.chunks_exact_mut(size_of::<T>()).zip(incoming.chunks_exact(size_of::<T>()))
        {
            let [left, right] = if side == Side::Left { [incoming, own] } else { [own, incoming] };
            let result = (self.combine)(pod_read_unaligned(left), pod_read_unaligned(right));
            own.copy_from_slice(bytes_of(&result));
        }
        Ok(())
    }
}

/// The [`Kernel`] on `$type` for `$operation`, if it is among those listed.
macro_rules! among {
    ($operation:ident on $type:ty; $($name:ident => $combine:expr,)*) => {
        match $operation {
            $(Operation::$name => Some(&const { Kernel::<$type> { operation: Operation::$name, combine: $combine } }),)*
            _ => None,
        }
    };
}

trait Number: Pod + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl<T: Pod + PartialOrd + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Number for T {}

fn logical<T: Number + From<bool>>(operation: Operation) -> Found {
    among!(operation on T;
        LogicalAnd => |a, b| (a != T::zeroed() && b != T::zeroed()).into(),
        LogicalOr => |a, b| (a != T::zeroed() || b != T::zeroed()).into(),
        LogicalXor => |a, b| ((a != T::zeroed()) != (b != T::zeroed())).into(),
    )
}

fn real<T: Number>(operation: Operation) -> Found {
    among!(operation on T;
        Sum => |a, b| a + b,
        Prod => |a, b| a * b,
        Min => |a, b| if b < a { b } else { a },
        Max => |a, b| if b > a { b } else { a },
    )
}

fn complex<T: Number>(operation: Operation) -> Found {
    among!(operation on [T; 2];
        Sum => |[a, b], [c, d]| [a + c, b + d],
        Prod => |[a, b], [c, d]| [a * c - b * d, a * d + b * c],
    )
}

fn widest_integer(operation: Operation) -> Found {
    let all: [&'static dyn Operator<i128>; 7] =
        [&op::Sum, &op::Prod, &op::Min, &op::Max, &op::BitAnd, &op::BitOr, &op::BitXor];
    all.into_iter()
        .map(|one| one.reducer())
        .find(|reducer| reducer.reduction().operation == operation)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Located<V, I>(V, I);

fn located<V: Number, I: Number>(operation: Operation) -> Found {
    among!(operation on Located<V, I>;
        MinLoc => |a, b| if (b.0, b.1) < (a.0, a.1) { b } else { a },
        MaxLoc => |a, b| if (a.0, b.1) < (b.0, a.1) { b } else { a },
    )
}
