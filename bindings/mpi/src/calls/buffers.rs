//! The memory that a call reads or writes.

use std::slice;

use rankwise_core::{
    api::RawBuffer,
    types::{Element, Scattered, StreamOrder, TypeMap},
};
use rankwise_gpu::cuda::foreign;

use crate::{arguments::conversions, prelude::*};

/// No program has data below this address, so data there comes of a null pointer.
pub const FIRST_PAGE: usize = 4096;

/// An address, a count and a datatype. They are checked only when used, as some ranks may pass anything.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: Address,
    pub count: i64,
    pub datatype: c_int,
}

conversions! {
    [N: Integer] (*mut c_void, N, c_int) => Buffer, |(start, count, datatype), _| {
        Ok(Buffer::new(Address(start.expose_provenance()), count.into(), datatype))
    };
    [N: Integer] (*mut c_void, N, c_int) => Blocks, |(start, count, datatype), _| {
        Ok(Blocks::Even(Buffer::new(Address(start.expose_provenance()), count.into(), datatype)))
    };
    [N: Integer, D: Integer] (*mut c_void, *mut N, *mut D, c_int) => Blocks, |(start, counts, offsets, datatype), _| {
        // SAFETY: the caller answers for it.
        unsafe { Blocks::uneven(start, counts, offsets, Datatypes::Same(datatype)) }
    };
    [N: Integer, D: Integer] (*mut c_void, *mut N, *mut D, *mut c_int) => Blocks, |(start, counts, offsets, each), _| {
        // SAFETY: the caller answers for it.
        unsafe { Blocks::uneven(start, counts, offsets, Datatypes::Each(Array::from_c(each, "the array of types")?)) }
    };
}

impl Buffer {
    #[inline(always)]
    pub fn new(address: Address, count: i64, datatype: c_int) -> Self {
        Self { address, count, datatype }
    }

    pub fn bytes(address: Address, count: i64) -> Self {
        Self::new(address, count, MPI_BYTE)
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.address.0 == MPI_IN_PLACE
    }

    #[inline(always)]
    pub fn data(self) -> Result<Data> {
        match (self.count, self.datatype) {
            (0, MPI_DATATYPE_NULL) => Ok(Data::EMPTY),
            _ => self.typed(&*Datatype::committed(self.datatype)?),
        }
    }

    /// The same, with the datatype already looked up.
    #[inline(always)]
    pub fn typed(self, datatype: &Datatype) -> Result<Data> {
        let layout = &datatype.layout;
        let map = layout.map.repeated(Count::of(self.count, "the count")?, layout.extent);
        Data::new(self.address, map, layout.signature.element(), layout.size())
    }
}

/// One block for each peer.
#[derive(Clone, Copy)]
pub enum Blocks {
    /// The first. The others follow it.
    Even(Buffer),
    Uneven {
        address: Address,
        counts: Integers,
        offsets: Integers,
        datatypes: Datatypes,
    },
}

#[derive(Clone, Copy)]
pub enum Datatypes {
    /// Offsets are in its extents.
    Same(c_int),
    /// Offsets are in bytes.
    Each(Array<c_int>),
}

impl Blocks {
    unsafe fn uneven<N: Integer, D: Integer>(
        start: *mut c_void,
        counts: *mut N,
        offsets: *mut D,
        datatypes: Datatypes,
    ) -> Result<Self> {
        // SAFETY: the caller answers for it.
        let (counts, offsets) = unsafe {
            (Integers::from_c(counts, "counts")?, Integers::from_c(offsets, "displacements")?)
        };
        Ok(Self::Uneven { address: Address(start.expose_provenance()), counts, offsets, datatypes })
    }

    pub fn is_in_place(self) -> bool {
        let (Self::Even(Buffer { address, .. }) | Self::Uneven { address, .. }) = self;
        address.0 == MPI_IN_PLACE
    }

    pub fn each(self, peers: usize) -> Result<Vec<Data>> {
        let Self::Uneven { address, counts, offsets, datatypes } = self else {
            return (0..peers).map(|peer| self.one(peer, peers)).collect();
        };
        let block = |(peer, (count, offset)): (usize, (usize, i64))| {
            let (datatype, unit) = match datatypes {
                _ if count == 0 => return Ok(Data::EMPTY),
                Datatypes::Same(datatype) => {
                    (datatype, Datatype::find(datatype)?.layout.extent as i64)
                }
                Datatypes::Each(datatypes) => (datatypes.at(peer)?.get(), 1),
            };
            Buffer::new(address, count as i64, datatype).data_at(offset.checked_mul(unit))
        };
        counts.counts(peers)?.into_iter().zip(offsets.read(peers)?).enumerate().map(block).collect()
    }

    /// The block of `peer`.
    pub fn one(self, peer: usize, peers: usize) -> Result<Data> {
        match self {
            Self::Even(Buffer { count: 0, .. }) => Ok(Data::EMPTY),
            Self::Even(first) => {
                let extent = Datatype::find(first.datatype)?.layout.extent as i64;
                first.data_at(
                    first
                        .count
                        .checked_mul(extent)
                        .and_then(|block| block.checked_mul(peer as i64)),
                )
            }
            Self::Uneven { .. } => Ok(self.each(peers)?.swap_remove(peer)),
        }
    }

    /// All as one, with the bytes of each if those may differ.
    #[inline(always)]
    pub fn whole(self, peers: usize) -> Result<(Data, Option<Vec<usize>>)> {
        let address = match self {
            Self::Even(first) => {
                let count = Count::of(first.count, "the count")?.saturating_mul(peers);
                return Ok((
                    Buffer { count: count.try_into().unwrap_or(i64::MAX), ..first }.data()?,
                    None,
                ));
            }
            Self::Uneven { address, .. } => address,
        };
        let blocks = self.each(peers)?;
        // With a type for each block, two ranks that exchange nothing need not have the same.
        let is_uniform = matches!(self, Self::Uneven { datatypes: Datatypes::Same(_), .. });
        let element =
            blocks.iter().find(|block| is_uniform && block.bytes() > 0).map(|block| block.element);
        let map = TypeMap::sequence(blocks.iter().map(|block| Some(block.map.clone())));
        let whole = Data::new(address, map, element.unwrap_or(Element::Bytes), 1)?;
        Ok((whole, Some(blocks.iter().map(Data::bytes).collect())))
    }
}

impl Buffer {
    /// [`Self::data`], `offset` bytes after the address.
    fn data_at(self, offset: Option<i64>) -> Result<Data> {
        let layout = &Datatype::committed(self.datatype)?.layout;
        let map = layout.map.repeated(Count::of(self.count, "the count")?, layout.extent);
        let map = map.zip(offset).and_then(|(map, offset)| map.shifted(offset as isize));
        Data::new(self.address, map, layout.signature.element(), layout.size())
    }
}

/// Memory that has been checked as far as it can be. The standard keeps it valid while a call uses it.
#[derive(Clone)]
pub struct Data {
    address: Address,
    map: TypeMap,
    /// The bytes of one item.
    pub item_bytes: usize,
    pub element: Element,
    /// Whether a call uses a copy of it, made when it starts.
    is_copied: bool,
}

impl Data {
    pub const EMPTY: Self = Self {
        address: Address(0),
        map: TypeMap::EMPTY,
        item_bytes: 1,
        element: Element::Bytes,
        is_copied: false,
    };

    #[inline(always)]
    fn new(
        address: Address,
        map: Option<TypeMap>,
        element: Element,
        item_bytes: usize,
    ) -> Result<Self> {
        let Some(map) = map else { fail!(MPI_ERR_COUNT, "the buffer is larger than any memory") };
        if map.bytes() == 0 {
            // Its address still tells whether a collective is on a GPU.
            return Ok(Self { address, ..Self::EMPTY });
        }
        ensure!(address.0 != MPI_IN_PLACE, MPI_ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE");
        let is_null = address.0 == MPI_BOTTOM && map.bounds().start < FIRST_PAGE as isize;
        ensure!(!is_null, MPI_ERR_BUFFER, "a buffer of {} bytes is null", map.bytes());
        let data = Self { address, map, item_bytes, element, is_copied: false };
        let is_usable = data.map.as_run().is_some() || !data.is_on_device();
        ensure!(is_usable, MPI_ERR_UNSUPPORTED_OPERATION, "data in GPU memory must be contiguous");
        Ok(data)
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.map.bytes()
    }

    pub fn copied(self) -> Self {
        Self { is_copied: true, ..self }
    }

    /// Some of the bytes of contiguous data.
    pub fn part(&self, start: usize, bytes: usize) -> Self {
        let address = Address(self.address.0.wrapping_add_signed(self.map.bounds().start) + start);
        Self {
            address,
            map: TypeMap::run(bytes.min(self.bytes() - start)).unwrap_or_default(),
            ..self.clone()
        }
    }

    /// For the core, as elements of `width` bytes.
    #[inline(always)]
    pub fn raw(&self, width: u32) -> Result<RawBuffer> {
        let len = self.bytes() / width as usize;
        let mut raw = match self.is_on_device() {
            true => self.on_device(len)?,
            // SAFETY: see the type.
            false => unsafe { RawBuffer::scattered(self.address.0, self.map.clone(), len) },
        };
        if self.is_copied {
            raw.detach()?;
        }
        Ok(raw)
    }

    #[inline(always)]
    fn start(&self) -> u64 {
        self.address.0.wrapping_add_signed(self.map.bounds().start) as u64
    }

    #[inline(always)]
    pub fn is_on_device(&self) -> bool {
        // An empty block may lie at the very end of its allocation.
        foreign::is_on_device(self.start())
            || self.bytes() == 0 && foreign::is_on_device(self.start().wrapping_sub(1))
    }

    #[cold]
    fn on_device(&self, len: usize) -> Result<RawBuffer> {
        // SAFETY: see the type. A program's context lasts until it has finalised.
        let span =
            unsafe { foreign::span(self.start(), self.bytes(), (0, StreamOrder::Unnamed), None) };
        Ok(RawBuffer::device(span?, len))
    }

    fn check_on_host(&self) -> Result<()> {
        ensure!(
            self.bytes() == 0 || !self.is_on_device(),
            MPI_ERR_UNSUPPORTED_OPERATION,
            "this call takes no GPU memory"
        );
        Ok(())
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let mut packed = zeroed(self.bytes())?;
        self.read_into(&mut packed).map(|()| packed)
    }

    pub fn read_into(&self, packed: &mut [u8]) -> Result<()> {
        self.check_on_host()?;
        // SAFETY: see the type.
        unsafe { Scattered::<&[u8]>::new(self.address.0, self.map.clone()) }.pack(0, packed);
        Ok(())
    }

    pub fn write(&self, packed: &[u8]) -> Result<()> {
        self.check_on_host()?;
        // SAFETY: see the type.
        unsafe { Scattered::<&mut [u8]>::new(self.address.0, self.map.clone()) }.unpack(0, packed);
        Ok(())
    }

    /// One of the two must be contiguous, and they must not overlap.
    pub fn copy_to(&self, target: &Self) -> Result<()> {
        self.check_on_host().and(target.check_on_host())?;
        let start = |data: &Self| data.part(0, 0).address.pointer::<u8>();
        // SAFETY: see the type; and the slice is one run, which is not empty and so not null.
        unsafe {
            match self.map.as_run() {
                _ if self.bytes() == 0 => Ok(()),
                Some(_) => target.write(slice::from_raw_parts(start(self), self.bytes())),
                None => self.read_into(slice::from_raw_parts_mut(start(target), target.bytes())),
            }
        }
    }
}

/// Memory of the library's own, which is used through [`Data`] only.
pub struct Scratch {
    _words: Vec<u128>,
    address: Address,
}

impl Scratch {
    pub const ALIGNMENT: usize = size_of::<u128>();

    pub fn new(bytes: usize) -> Result<Self> {
        let mut words = zeroed::<u128>(bytes.div_ceil(Self::ALIGNMENT))?;
        Ok(Self { address: Address(words.as_mut_ptr().expose_provenance()), _words: words })
    }

    pub fn address(&self) -> Address {
        self.address
    }
}

fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let no_memory = |()| {
        Error::new(
            MPI_ERR_NO_MEM,
            format!("there is no memory for {} bytes", len.saturating_mul(size_of::<T>())),
        )
    };
    bytemuck::allocation::try_zeroed_vec(len).map_err(no_memory)
}
