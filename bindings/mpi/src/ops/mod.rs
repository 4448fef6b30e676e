//! Operators, and how one is applied to a datatype.

mod kernels;
pub mod wide;

use std::cell::Cell;

use rankwise_core::{
    api::{RawOp, RawType},
    op,
    op::{Operation, Reducer},
};

use crate::{
    calls::{Buffer, Scratch},
    errors::handlers,
    handles::{Held, object},
    prelude::*,
};

/// One of the program's own. Each form leaves `left ⊕ right` in `right`.
pub struct Op {
    function: Function,
    is_commutative: bool,
}

enum Function {
    Small(unsafe extern "C-unwind" fn(usize, usize, *mut c_int, *mut c_int)),
    Large(unsafe extern "C-unwind" fn(usize, usize, *mut i64, *mut c_int)),
    WithState(unsafe extern "C-unwind" fn(usize, usize, i64, c_int, usize), State),
}

/// What one of MPICH's extensions passes to the program's function, and destroys with it.
pub struct State {
    pub address: Address,
    pub destructor: Address,
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: the program has passed it as such a function.
        unsafe {
            self.destructor
                .function()
                .map(|destroy: unsafe extern "C-unwind" fn(usize)| destroy(self.address.0))
        };
    }
}

impl Object for Op {
    object!(Op, "operator", MPI_OP_NULL, MPI_ERR_OP);
}

#[inline(always)]
pub fn predefined(handle: c_int) -> Option<Operation> {
    use Operation::*;
    const ALL: [Operation; 12] = [
        Max, Min, Sum, Prod, LogicalAnd, BitAnd, LogicalOr, BitOr, LogicalXor, BitXor, MinLoc,
        MaxLoc,
    ];
    ALL.get(handle.wrapping_sub(MPI_MAX) as usize).copied()
}

/// The operator `handle` on packed items of `datatype`, and what it takes as an element.
#[inline(always)]
pub fn bind(handle: c_int, datatype: &Ref<Datatype>) -> Result<(RawOp, RawType)> {
    let Some(operation) = predefined(handle) else { return bind_own(handle, datatype) };
    let signature = &datatype.layout.signature;
    let Some(uniform) = signature.uniform else {
        fail!(
            MPI_ERR_OP,
            "{operation:?} is no operator on a datatype of several kinds of primitive"
        );
    };
    let Some(kernel) = kernels::find(operation, uniform) else {
        fail!(MPI_ERR_OP, "{operation:?} is no operator on {}", uniform.name);
    };
    // Only these two give other bits for signed integers than for unsigned ones.
    let element = if matches!(operation, Operation::Min | Operation::Max) {
        uniform.element()
    } else {
        signature.element()
    };
    Ok((RawOp::Static(kernel), RawType { element, width: uniform.bytes() as u32 }))
}

/// The same for a predefined operator on a predefined datatype without gaps, or else `None`.
#[inline(always)]
pub fn bind_plain(handle: c_int, datatype: c_int) -> Option<(&'static dyn Reducer, RawType)> {
    type Bound = ([c_int; 2], &'static dyn Reducer, RawType);
    thread_local!(static LATEST: Cell<Option<Bound>> = const { Cell::new(None) });

    #[cold]
    fn look_up(handle: c_int, datatype: c_int) -> Option<Bound> {
        let found = Datatype::predefined(datatype).and(Datatype::find(datatype).ok())?;
        let (RawOp::Static(reducer), kind) = bind(handle, &found).ok()? else { return None };
        let is_plain =
            [found.layout.size(), found.layout.extent as usize] == [kind.width as usize; 2];
        is_plain
            .then_some(([handle, datatype], reducer, kind))
            .inspect(|&bound| LATEST.set(Some(bound)))
    }

    let latest = LATEST.get().filter(|latest| latest.0 == [handle, datatype]);
    latest.or_else(|| look_up(handle, datatype)).map(|(_, reducer, kind)| (reducer, kind))
}

fn bind_own(handle: c_int, datatype: &Ref<Datatype>) -> Result<(RawOp, RawType)> {
    let is_for_windows = (MPI_REPLACE..=MPIX_EQUAL).contains(&handle);
    ensure!(!is_for_windows, MPI_ERR_OP, "MPI_REPLACE, MPI_NO_OP and MPIX_EQUAL reduce nothing");
    let (op, size) = (Op::find(handle)?, datatype.layout.size().max(1));
    let Ok(width) = u32::try_from(size) else {
        fail!(MPI_ERR_TYPE, "an item to reduce has at most 4 GiB, not {size} bytes")
    };
    let (kind, datatype) = (
        RawType { element: datatype.layout.signature.element(), width },
        Held::new(datatype.clone()),
    );
    let reducer = op::foreign(size, op.is_commutative, move |left, right| {
        for (left, right) in left.chunks_mut(size * MOST_ITEMS).zip(right.chunks(size * MOST_ITEMS))
        {
            // A reduction that is under way has no way to fail.
            if let Err(error) = op.combine(left, right, &datatype.0) {
                handlers::die("an operator", &error);
            }
        }
    });
    Ok((RawOp::Foreign(reducer), kind))
}

/// How many a function gets at once, so that their count fits an `int`.
const MOST_ITEMS: usize = 1 << 20;

impl Op {
    /// Leaves `left ⊕ right` in `left`. Both are packed, and the function wants them laid out.
    fn combine(&self, left: &mut [u8], right: &[u8], datatype: &Ref<Datatype>) -> Result<()> {
        let count = left.len() / datatype.layout.size();
        let lay_out = |packed: &[u8]| {
            let bounds = datatype.layout.repeated(count).map_or(0..0, |all| {
                all.map.bounds().start.min(all.lower)..all.map.bounds().end.max(all.upper())
            });
            let start = bounds.start - bounds.start.rem_euclid(Scratch::ALIGNMENT as isize);
            let scratch = Scratch::new((start..bounds.end).len())?;
            let base = Address(scratch.address().0.wrapping_sub(start as usize));
            let data = Buffer::new(base, count as i64, datatype.handle).typed(datatype)?;
            data.write(packed)?;
            Ok::<_, Error>((scratch, base, data))
        };
        let ((_kept, first, _), (_also_kept, second, result)) = (lay_out(left)?, lay_out(right)?);
        self.call(first, second, count, datatype.handle);
        result.read_into(left)
    }

    fn call(
        &self,
        Address(left): Address,
        Address(right): Address,
        count: usize,
        mut datatype: c_int,
    ) {
        // SAFETY: the program has passed it as such a function, and both operands have `count` items.
        unsafe {
            match &self.function {
                Function::Small(function) => {
                    function(left, right, &mut (count as c_int), &raw mut datatype)
                }
                Function::Large(function) => {
                    function(left, right, &mut (count as i64), &raw mut datatype)
                }
                Function::WithState(function, state) => {
                    function(left, right, count as i64, datatype, state.address.0)
                }
            }
        }
    }
}

pub fn op_create(function: Address, is_commutative: bool, op: Out<c_int>) -> Result<()> {
    // SAFETY: the standard gives its type.
    Op { function: Function::Small(unsafe { function.required()? }), is_commutative }.publish(op)
}

pub fn op_create_c(function: Address, is_commutative: bool, op: Out<c_int>) -> Result<()> {
    // SAFETY: the standard gives its type.
    Op { function: Function::Large(unsafe { function.required()? }), is_commutative }.publish(op)
}

pub fn op_create_x(
    function: Address,
    destructor: Address,
    is_commutative: bool,
    address: Address,
    op: Out<c_int>,
) -> Result<()> {
    // SAFETY: MPICH's header gives its type.
    let function =
        Function::WithState(unsafe { function.required()? }, State { address, destructor });
    Op { function, is_commutative }.publish(op)
}

pub fn op_commutative(op: c_int, flag: Out<c_int>) -> Result<()> {
    match op {
        MPI_MAX..=MPIX_EQUAL => flag.set(!matches!(op, MPI_REPLACE | MPI_NO_OP)),
        _ => flag.set(Op::find(op)?.is_commutative),
    }
}

pub fn op_free(op: Out<c_int>) -> Result<()> {
    Op::free(op)
}
