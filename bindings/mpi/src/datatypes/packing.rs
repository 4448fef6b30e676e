//! `MPI_Pack` and its relatives. Packed data is the items' bytes and nothing else.

use super::{
    predefined::{Format, Kind, Predefined},
    signature::Unit,
};
use crate::{
    arguments::conversions,
    calls::{Buffer, Data},
    ops::wide,
    prelude::*,
};

/// A buffer of packed data, and the position in it.
pub struct Packed<N> {
    start: Address,
    size: i64,
    position: Out<N>,
}

conversions! {
    [N: Integer] (*mut c_void, N, *mut N) => Packed<N>, |(start, size, position), _| {
        let position = Address(position.expose_provenance()).out("position")?;
        Ok(Packed { start: Address(start.expose_provenance()), size: size.into(), position })
    };
}

impl<N: Integer> Packed<N> {
    /// The next `bytes`, which the position then moves past.
    fn advance(&self, bytes: usize) -> Result<Data> {
        let (position, size) = (self.position.get().into(), self.size);
        ensure!(
            (0..=size).contains(&position),
            MPI_ERR_ARG,
            "position {position} is not within {size} bytes"
        );
        let fits = bytes as u64 <= (size - position) as u64;
        ensure!(
            fits,
            MPI_ERR_TRUNCATE,
            "{bytes} bytes from position {position} on are not within {size}"
        );
        let part = Buffer::bytes(self.start, (position as usize + bytes) as i64).data()?;
        self.position.set_number(Some(position as usize + bytes))?;
        Ok(part.part(position as usize, bytes))
    }
}

pub fn pack<N: Integer>(input: Buffer, output: Packed<N>, _comm: Ref<Comm>) -> Result<()> {
    let input = input.data()?;
    input.copy_to(&output.advance(input.bytes())?)
}

pub fn unpack<N: Integer>(input: Packed<N>, output: Buffer, _comm: Ref<Comm>) -> Result<()> {
    let output = output.data()?;
    input.advance(output.bytes())?.copy_to(&output)
}

pub fn pack_size<N: Integer>(
    Count(count): Count,
    datatype: Ref<Datatype>,
    _comm: Ref<Comm>,
    size: Out<N>,
) -> Result<()> {
    size.set_number(datatype.layout.size().checked_mul(count))
}

fn external_size(
    representation: &CString,
    datatype: &Datatype,
    bytes: Option<usize>,
) -> Result<usize> {
    let is_known = representation.as_c_str() == c"external32";
    ensure!(
        is_known,
        MPI_ERR_UNSUPPORTED_DATAREP,
        "only external32 is known, not {representation:?}"
    );
    let size = bytes
        .and_then(|bytes| datatype.layout.signature.convert(bytes, Unit::Bytes, Unit::External));
    size.ok_or_else(|| Error::new(MPI_ERR_COUNT, "the data is larger than any memory"))
}

pub fn pack_external_size(
    representation: CString,
    count: Count,
    datatype: Ref<Datatype>,
    size: Out<i64>,
) -> Result<()> {
    size.set_number(Some(external_size(
        &representation,
        &datatype,
        datatype.layout.size().checked_mul(count.0),
    )?))
}

pub fn pack_external(representation: CString, input: Buffer, output: Packed<i64>) -> Result<()> {
    let (datatype, input) = (Datatype::committed(input.datatype)?, input.data()?);
    let output = output.advance(external_size(&representation, &datatype, Some(input.bytes()))?)?;
    let (native, mut external) = (input.read()?, Vec::new());
    let mut rest = &native[..];
    datatype.layout.signature.visit(native.len(), &mut |primitive| {
        let item = rest.split_off(..primitive.bytes()).unwrap_or_default();
        item.chunks(primitive.scalar_bytes())
            .for_each(|number| externalize(primitive, number, &mut external));
    });
    output.write(&external)
}

pub fn unpack_external(representation: CString, input: Packed<i64>, output: Buffer) -> Result<()> {
    let (datatype, output) = (Datatype::committed(output.datatype)?, output.data()?);
    let external =
        input.advance(external_size(&representation, &datatype, Some(output.bytes()))?)?.read()?;
    let (mut rest, mut native) = (&external[..], Vec::new());
    datatype.layout.signature.visit(output.bytes(), &mut |primitive| {
        let item = rest.split_off(..primitive.external_bytes()).unwrap_or_default();
        item.chunks(primitive.scalar_bytes())
            .for_each(|number| internalize(primitive, number, &mut native));
    });
    output.write(&native)
}

fn is_long_double(primitive: Predefined) -> bool {
    matches!(primitive.kind, Kind::Real(Format::LongDouble) | Kind::Complex(Format::LongDouble))
}

/// Big-endian, with a `long` of four bytes, and quadruple precision for a `long double`.
fn externalize(primitive: Predefined, number: &[u8], external: &mut Vec<u8>) {
    match is_long_double(primitive) {
        true => external.extend(wide::to_quadruple(number).iter().rev()),
        false => external.extend(number.iter().take(primitive.external_bytes()).rev()),
    }
}

fn internalize(primitive: Predefined, number: &[u8], native: &mut Vec<u8>) {
    let is_negative = primitive.kind == Kind::Signed && number[0] >= 0x80;
    let mut bytes = [if is_negative { 0xff } else { 0 }; 16];
    bytes.iter_mut().zip(number.iter().rev()).for_each(|(own, byte)| *own = *byte);
    let bytes = if is_long_double(primitive) { wide::from_quadruple(&bytes) } else { bytes };
    native.extend(&bytes[..primitive.scalar_bytes()]);
}
