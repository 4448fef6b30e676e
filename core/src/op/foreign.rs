//! Operators that are written in another language.

use alloc::{sync::Arc, vec::Vec};

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};

use super::{Panic, Reducer, Reduction};
use crate::{
    call::Operation,
    schedule::{Conversion, Side},
};

struct Foreign<F> {
    combine: F,
    operation: Operation,
    alignment: usize,
}

/// An operator on elements of `width` bytes. `combine(left, right)` leaves its results in `left`, and
/// must not unwind. Both are aligned as such elements could need, up to 16 bytes.
pub fn foreign(
    width: usize,
    is_commutative: bool,
    combine: impl Fn(&mut [u8], &[u8]) + Send + Sync + 'static,
) -> Arc<dyn Reducer + Send> {
    let operation = if is_commutative { Operation::Commutative } else { Operation::Ordered };
    Arc::new(Foreign { combine, operation, alignment: 1 << width.trailing_zeros().min(4) })
}

impl<F: Fn(&mut [u8], &[u8]) + Sync> Reducer for Foreign<F> {
    fn reduction(&self) -> Reduction {
        Reduction { operation: self.operation, conversion: Conversion::None, record: 1 }
    }

    fn fold(&self, own: &mut [u8], incoming: &[u8], side: Side) -> Result<(), Panic> {
        let bytes = own.len();
        let is_aligned = |data: &[u8]| data.as_ptr().addr().is_multiple_of(self.alignment);
        let aligned = |data: &[u8]| -> Vec<u128> { pod_collect_to_vec(data) };
        let combine = |left: &mut [u8], right: &[u8]| match is_aligned(right) {
            true => (self.combine)(left, right),
            false => (self.combine)(left, &cast_slice(&aligned(right))[..bytes]),
        };
        match side {
            _ if bytes == 0 => {}
            Side::Right if is_aligned(own) => combine(own, incoming),
            _ => {
                let (left, right) =
                    if side == Side::Left { (incoming, &*own) } else { (&*own, incoming) };
                let mut copy = aligned(left);
                let left = &mut cast_slice_mut(&mut copy)[..bytes];
                combine(left, right);
                own.copy_from_slice(left);
            }
        }
        Ok(())
    }
}
