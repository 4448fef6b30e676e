//! The arguments that a datatype was made of, which a program can ask for.

use super::layout::Layout;
use crate::prelude::*;

#[derive(Clone, Default)]
pub struct Contents {
    pub combiner: c_int,
    /// Whether a large-count form has made it, whose counts and addresses are all large counts.
    is_large: bool,
    integers: Vec<c_int>,
    addresses: Vec<i64>,
    large_counts: Vec<i64>,
    pub datatypes: Vec<Ref<Datatype>>,
}

impl Contents {
    pub fn new(combiner: c_int) -> Self {
        Self { combiner, ..Self::default() }
    }

    pub fn of(combiner: c_int, datatypes: &[Ref<Datatype>], is_large: bool) -> Self {
        Self { datatypes: datatypes.into(), is_large, ..Self::new(combiner) }
    }

    pub fn integers(mut self, integers: impl IntoIterator<Item = c_int>) -> Self {
        self.integers.extend(integers);
        self
    }

    pub fn counts(mut self, counts: impl IntoIterator<Item = i64>) -> Self {
        match self.is_large {
            true => self.large_counts.extend(counts),
            false => self.integers.extend(counts.into_iter().map(|count| count as c_int)),
        }
        self
    }

    pub fn addresses(mut self, addresses: impl IntoIterator<Item = i64>) -> Self {
        if self.is_large { &mut self.large_counts } else { &mut self.addresses }.extend(addresses);
        self
    }

    /// Makes the datatype, if its `layout` has not overflowed.
    pub fn publish(self, layout: Option<Layout>, handle: Out<c_int>) -> Result<()> {
        let Some(layout) = layout else {
            fail!(MPI_ERR_COUNT, "the datatype is larger than any memory")
        };
        Datatype::new(layout, self).publish(handle)
    }

    pub fn is_predefined(&self) -> bool {
        matches!(
            self.combiner,
            MPI_COMBINER_NAMED | MPI_COMBINER_F90_REAL..=MPI_COMBINER_F90_INTEGER
        )
    }

    fn lengths(&self) -> [usize; 4] {
        [self.integers.len(), self.addresses.len(), self.large_counts.len(), self.datatypes.len()]
    }

    fn small(&self) -> Result<&Self> {
        ensure!(
            !self.is_large,
            MPI_ERR_TYPE,
            "a large-count call has made the datatype; use the form with _c"
        );
        Ok(self)
    }

    /// `room` is that of the four arrays.
    fn write(
        &self,
        room: [i64; 4],
        integers: Array<c_int>,
        addresses: Array<i64>,
        datatypes: Array<c_int>,
    ) -> Result<()> {
        ensure!(
            self.combiner != MPI_COMBINER_NAMED,
            MPI_ERR_TYPE,
            "a named datatype has no contents"
        );
        let lengths = self.lengths();
        let has_room = lengths.iter().zip(room).all(|(&length, room)| length as i64 <= room);
        ensure!(has_room, MPI_ERR_ARG, "the arrays need the lengths {lengths:?}");
        integers.write(self.integers.iter().copied())?;
        addresses.write(self.addresses.iter().copied())?;
        self.datatypes.iter().enumerate().try_for_each(|(index, part)| {
            match part.contents.is_predefined() {
                true => datatypes.at(index)?.set(part.handle),
                // The program may have freed its own handle, and must free this one.
                false => part.twin(part.contents.clone()).publish(datatypes.at(index)?),
            }
        })
    }
}

pub fn type_get_envelope(
    datatype: Ref<Datatype>,
    integers: Out<c_int>,
    addresses: Out<c_int>,
    datatypes: Out<c_int>,
    combiner: Out<c_int>,
) -> Result<()> {
    let [a, b, _, d] = datatype.contents.small()?.lengths().map(Some);
    integers.set_number(a).and(addresses.set_number(b)).and(datatypes.set_number(d))?;
    combiner.set(datatype.contents.combiner)
}

pub fn type_get_envelope_c(
    datatype: Ref<Datatype>,
    integers: Out<i64>,
    addresses: Out<i64>,
    large_counts: Out<i64>,
    datatypes: Out<i64>,
    combiner: Out<c_int>,
) -> Result<()> {
    let mut lengths =
        [integers, addresses, large_counts, datatypes].into_iter().zip(datatype.contents.lengths());
    lengths.try_for_each(|(result, length)| result.set_number(Some(length)))?;
    combiner.set(datatype.contents.combiner)
}

pub fn type_get_contents(
    datatype: Ref<Datatype>,
    max_integers: i64,
    max_addresses: i64,
    max_datatypes: i64,
    integers: Array<c_int>,
    addresses: Array<i64>,
    datatypes: Array<c_int>,
) -> Result<()> {
    datatype.contents.small()?.write(
        [max_integers, max_addresses, 0, max_datatypes],
        integers,
        addresses,
        datatypes,
    )
}

pub fn type_get_contents_c(
    datatype: Ref<Datatype>,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_datatypes: i64,
    integers: Array<c_int>,
    addresses: Array<i64>,
    large_counts: Array<i64>,
    datatypes: Array<c_int>,
) -> Result<()> {
    let room = [max_integers, max_addresses, max_large_counts, max_datatypes];
    datatype.contents.write(room, integers, addresses, datatypes)?;
    large_counts.write(datatype.contents.large_counts.iter().copied())
}
