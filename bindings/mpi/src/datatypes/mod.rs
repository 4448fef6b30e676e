//! Datatypes: where the bytes of one item lie, and which primitives they are.

pub mod arrays;
pub mod constructors;
pub mod contents;
pub mod layout;
pub mod packing;
pub mod predefined;
pub mod signature;

use std::sync::atomic::{AtomicBool, Ordering};

use self::{contents::Contents, layout::Layout};
use crate::{
    attributes::{Attributed, Attributes},
    handles::object,
    prelude::*,
};

pub struct Datatype {
    pub layout: Layout,
    contents: Contents,
    is_committed: AtomicBool,
    name: Mutex<CString>,
    attributes: Attributes,
}

impl Object for Datatype {
    object!(Datatype, "datatype", MPI_DATATYPE_NULL, MPI_ERR_TYPE);

    #[inline(always)]
    fn predefined(handle: c_int) -> Option<&'static Arc<Self>> {
        predefined::find(handle)
    }
}

impl Attributed for Datatype {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Datatype {
    fn new(layout: Layout, contents: Contents) -> Self {
        let is_committed = AtomicBool::new(contents.is_predefined());
        Self {
            layout,
            contents,
            is_committed,
            name: Mutex::default(),
            attributes: Attributes::default(),
        }
    }

    /// Another with the same layout, which is committed if this one is.
    fn twin(&self, contents: Contents) -> Self {
        let is_committed = self.is_committed.load(Ordering::Relaxed).into();
        Self { is_committed, ..Self::new(self.layout.clone(), contents) }
    }

    /// One that data may have.
    #[inline(always)]
    pub fn committed(handle: c_int) -> Result<Ref<Self>> {
        let datatype = Self::find(handle)?;
        let is_committed = datatype.is_committed.load(Ordering::Relaxed);
        ensure!(is_committed, MPI_ERR_TYPE, "the datatype has not been committed");
        Ok(datatype)
    }
}

pub fn type_commit(handle: Out<c_int>) -> Result<()> {
    Datatype::find(handle.get())
        .map(|datatype| datatype.is_committed.store(true, Ordering::Relaxed))
}

pub fn type_free(handle: Out<c_int>) -> Result<()> {
    let datatype = Datatype::find(handle.get())?;
    ensure!(
        !datatype.contents.is_predefined(),
        MPI_ERR_TYPE,
        "a predefined datatype cannot be freed"
    );
    datatype.attributes.clear(datatype.handle).and_then(|()| Datatype::free(handle))
}

pub fn type_size<N: Integer>(datatype: Ref<Datatype>, size: Out<N>) -> Result<()> {
    size.set_number(Some(datatype.layout.size()))
}

pub fn type_get_extent(datatype: Ref<Datatype>, lower: Out<i64>, extent: Out<i64>) -> Result<()> {
    type_lb(datatype.clone(), lower).and(type_extent(datatype, extent))
}

pub fn type_get_true_extent(
    datatype: Ref<Datatype>,
    lower: Out<i64>,
    extent: Out<i64>,
) -> Result<()> {
    let bounds = datatype.layout.map.bounds();
    lower.set(bounds.start as i64).and(extent.set_number(Some(bounds.len())))
}

pub fn type_extent(datatype: Ref<Datatype>, extent: Out<i64>) -> Result<()> {
    extent.set(datatype.layout.extent as i64)
}

pub fn type_lb(datatype: Ref<Datatype>, lower: Out<i64>) -> Result<()> {
    lower.set(datatype.layout.lower as i64)
}

pub fn type_ub(datatype: Ref<Datatype>, upper: Out<i64>) -> Result<()> {
    upper.set(datatype.layout.upper() as i64)
}

pub fn type_set_name(datatype: Ref<Datatype>, name: CString) -> Result<()> {
    *lock(&datatype.name) = name;
    Ok(())
}

pub fn type_get_name(
    datatype: Option<Ref<Datatype>>,
    name: Array<c_char>,
    len: Out<c_int>,
) -> Result<()> {
    let own = datatype.map_or(c"MPI_DATATYPE_NULL".into(), |datatype| lock(&datatype.name).clone());
    len.set(name.write_text(own.as_bytes(), MPI_MAX_OBJECT_NAME)?)
}
