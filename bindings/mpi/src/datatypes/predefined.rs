//! The datatypes that the standard names.

use std::sync::LazyLock;

use rankwise_core::types::{Element, TypeMap};

use super::{contents::Contents, layout::Layout, signature::Signature};
use crate::prelude::*;

/// What a predefined datatype holds. Its handle tells its size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Signed,
    Unsigned,
    Logical,
    Byte,
    /// No operator takes it.
    Opaque,
    Real(Format),
    Complex(Format),
    /// A value and an index, by their datatypes.
    Pair(c_int, c_int),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Ieee,
    Bfloat,
    LongDouble,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Predefined {
    pub handle: c_int,
    pub name: &'static str,
    pub kind: Kind,
}

macro_rules! table {
    ($($kind:expr => $($name:ident)+;)*) => {
        &[$($(Predefined { handle: $name, name: stringify!($name), kind: $kind },)+)*]
    };
}

/// A pair comes after its halves.
const ALL: &[Predefined] = {
    use {Format::*, Kind::*};
    table! {
        Signed => MPI_CHAR MPI_SIGNED_CHAR MPI_SHORT MPI_INT MPI_LONG MPI_LONG_LONG_INT MPI_INT8_T MPI_INT16_T
            MPI_INT32_T MPI_INT64_T MPI_AINT MPI_OFFSET MPI_COUNT MPI_CHARACTER MPI_INTEGER MPI_INTEGER1
            MPI_INTEGER2 MPI_INTEGER4 MPI_INTEGER8 MPI_INTEGER16;
        Unsigned => MPI_UNSIGNED_CHAR MPI_UNSIGNED_SHORT MPI_UNSIGNED MPI_UNSIGNED_LONG MPI_UNSIGNED_LONG_LONG
            MPI_UINT8_T MPI_UINT16_T MPI_UINT32_T MPI_UINT64_T;
        Logical => MPI_C_BOOL MPI_CXX_BOOL MPI_LOGICAL MPI_LOGICAL1 MPI_LOGICAL2 MPI_LOGICAL4 MPI_LOGICAL8
            MPI_LOGICAL16;
        Byte => MPI_BYTE;
        Opaque => MPI_PACKED MPI_WCHAR MPI_LB MPI_UB;
        Real(Ieee) => MPI_FLOAT MPI_DOUBLE MPI_REAL MPI_DOUBLE_PRECISION MPI_REAL2 MPI_REAL4 MPI_REAL8 MPI_REAL16
            MPIX_C_FLOAT16;
        Real(Bfloat) => MPIX_BFLOAT16;
        Real(LongDouble) => MPI_LONG_DOUBLE;
        Complex(Ieee) => MPI_C_FLOAT_COMPLEX MPI_C_DOUBLE_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_CXX_DOUBLE_COMPLEX
            MPI_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX4 MPI_COMPLEX8 MPI_COMPLEX16 MPI_COMPLEX32;
        Complex(LongDouble) => MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX;
        Pair(MPI_SHORT, MPI_INT) => MPI_SHORT_INT;
        Pair(MPI_INT, MPI_INT) => MPI_2INT;
        Pair(MPI_LONG, MPI_INT) => MPI_LONG_INT;
        Pair(MPI_FLOAT, MPI_INT) => MPI_FLOAT_INT;
        Pair(MPI_DOUBLE, MPI_INT) => MPI_DOUBLE_INT;
        Pair(MPI_LONG_DOUBLE, MPI_INT) => MPI_LONG_DOUBLE_INT;
        Pair(MPI_INTEGER, MPI_INTEGER) => MPI_2INTEGER;
        Pair(MPI_REAL, MPI_REAL) => MPI_2REAL;
        Pair(MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION) => MPI_2DOUBLE_PRECISION;
    }
};

fn bytes_of(handle: c_int) -> usize {
    handle.to_le_bytes()[1].into()
}

impl Predefined {
    /// Without padding.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        match self.kind {
            Kind::Pair(value, index) => bytes_of(value) + bytes_of(index),
            _ => bytes_of(self.handle),
        }
    }

    /// Those of one number, of which a complex one has two.
    #[inline(always)]
    pub fn scalar_bytes(self) -> usize {
        self.bytes() >> u32::from(matches!(self.kind, Kind::Complex(_)))
    }

    pub fn external_bytes(self) -> usize {
        match self.handle {
            MPI_LONG | MPI_UNSIGNED_LONG => 4,
            MPI_WCHAR => 2,
            _ => self.bytes(),
        }
    }

    /// The core's name for its numbers.
    #[inline(always)]
    pub fn element(self) -> Element {
        use {Element::*, Format::*, Kind::*};
        let by_size =
            |elements: [Element; 5]| elements[self.scalar_bytes().max(1).ilog2() as usize];
        match self.kind {
            Signed | Logical | Opaque => by_size([I8, I16, I32, I64, I128]),
            Unsigned | Byte => by_size([U8, U16, U32, U64, U128]),
            Real(Ieee) | Complex(Ieee) => by_size([Other, F16, F32, F64, Other]),
            Real(Bfloat) => Bf16,
            _ => Other,
        }
    }

    /// Programs mix signed and unsigned integers, and move anything as characters, without harm.
    pub fn element_to_match(self) -> Element {
        match self.kind {
            _ if self.bytes() <= 1 => Element::Bytes,
            Kind::Unsigned => Self { kind: Kind::Signed, ..self }.element(),
            _ => self.element(),
        }
    }

    fn layout(self, earlier: &Index) -> Option<Layout> {
        let Kind::Pair(value, index) = self.kind else {
            let (map, signature) = (TypeMap::run(self.bytes())?, Signature::primitive(self));
            let (extent, alignment) = (self.bytes() as isize, self.scalar_bytes().max(1) as isize);
            return Some(Layout { map, lower: 0, extent, alignment, signature });
        };
        let [value, index] = [&look_up(earlier, value)?.layout, &look_up(earlier, index)?.layout];
        let pair = Layout::sequence([
            value.block(1, Some(0)),
            index.block(1, Some(value.extent.max(index.alignment))),
        ]);
        Layout { signature: Signature::pair(self, [&value.signature, &index.signature]), ..pair? }
            .padded()
    }
}

type Index = [Option<(c_int, Arc<Datatype>)>; 256];

/// The lowest byte of a handle tells it from all others that have the same sign.
#[inline(always)]
fn slot(handle: c_int) -> usize {
    usize::from(handle as u8 ^ u8::from(handle < 0) << 7)
}

#[inline(always)]
fn look_up(index: &Index, handle: c_int) -> Option<&Arc<Datatype>> {
    index[slot(handle)].as_ref().filter(|(known, _)| *known == handle).map(|(_, datatype)| datatype)
}

#[inline(always)]
pub fn find(handle: c_int) -> Option<&'static Arc<Datatype>> {
    static INDEX: LazyLock<Index> = LazyLock::new(|| {
        let mut index = [const { None }; 256];
        for predefined in ALL {
            let layout =
                predefined.layout(&index).expect("it is small, and its halves come before it");
            let name = Mutex::new(CString::new(predefined.name).unwrap_or_default());
            let datatype =
                Datatype { name, ..Datatype::new(layout, Contents::new(MPI_COMBINER_NAMED)) };
            index[slot(predefined.handle)] = Some((predefined.handle, Arc::new(datatype)));
        }
        index
    });
    look_up(&INDEX, handle)
}

const INTEGERS: [c_int; 5] =
    [MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16];

pub fn type_match_size(class: c_int, size: c_int, datatype: Out<c_int>) -> Result<()> {
    let candidates: &[c_int] = match class {
        MPI_TYPECLASS_INTEGER => &INTEGERS,
        MPI_TYPECLASS_REAL => &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16],
        MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        _ => &[],
    };
    match candidates.iter().find(|&&handle| bytes_of(handle) == size as usize) {
        Some(&handle) => datatype.set(handle),
        None => fail!(MPI_ERR_ARG, "no datatype of class {class} has {size} bytes"),
    }
}

pub fn type_get_value_index(
    value: Ref<Datatype>,
    index: Ref<Datatype>,
    pair: Out<c_int>,
) -> Result<()> {
    let found = ALL.iter().find(|known| known.kind == Kind::Pair(value.handle, index.handle));
    pair.set(found.map_or(MPI_DATATYPE_NULL, |found| found.handle))
}

pub fn type_create_f90_integer(range: c_int, datatype: Out<c_int>) -> Result<()> {
    let candidates = INTEGERS.into_iter().zip([[2], [4], [9], [18], [38]]);
    f90(MPI_COMBINER_F90_INTEGER, [range], candidates, datatype)
}

/// The decimal digits and exponents of single and of double precision.
const PRECISIONS: [[c_int; 2]; 2] = [[6, 37], [15, 307]];

pub fn type_create_f90_real(precision: c_int, range: c_int, datatype: Out<c_int>) -> Result<()> {
    let candidates = [MPI_REAL4, MPI_REAL8].into_iter().zip(PRECISIONS);
    f90(MPI_COMBINER_F90_REAL, [precision, range], candidates, datatype)
}

pub fn type_create_f90_complex(precision: c_int, range: c_int, datatype: Out<c_int>) -> Result<()> {
    let candidates = [MPI_COMPLEX8, MPI_COMPLEX16].into_iter().zip(PRECISIONS);
    f90(MPI_COMBINER_F90_COMPLEX, [precision, range], candidates, datatype)
}

/// The first candidate whose limits are enough. It cannot be freed, so the same arguments give the same handle.
fn f90<const N: usize>(
    combiner: c_int,
    wanted: [c_int; N],
    mut candidates: impl Iterator<Item = (c_int, [c_int; N])>,
    datatype: Out<c_int>,
) -> Result<()> {
    static MADE: Mutex<Vec<(c_int, Vec<c_int>, c_int)>> = Mutex::new(Vec::new());
    let mut made = lock(&MADE);
    if let Some((.., handle)) = made.iter().find(|known| known.0 == combiner && known.1 == wanted) {
        return datatype.set(*handle);
    }
    let is_enough =
        |limits: &[c_int; N]| limits.iter().zip(wanted).all(|(&limit, wanted)| wanted <= limit);
    let Some((handle, _)) = candidates.find(|(_, limits)| is_enough(limits)) else {
        fail!(MPI_ERR_ARG, "no datatype has the precision and range {wanted:?}");
    };
    Datatype::find(handle)?.twin(Contents::new(combiner).integers(wanted)).publish(datatype)?;
    // The standard has it never freed.
    crate::misuse::note_freed(datatype.get());
    made.push((combiner, wanted.into(), datatype.get()));
    Ok(())
}
