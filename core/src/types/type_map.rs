//! Where the bytes of a non-contiguous buffer lie, as in MPI's derived datatypes.

use crate::prelude::*;

/// Runs of bytes at offsets from a base address, in the order in which they are packed.
///
/// It takes memory for its description, not for its runs, and any packed range is found by a search.
#[derive(Clone, Debug, Default)]
pub struct TypeMap {
    offset: isize,
    bytes: usize,
    /// `None` for a single run.
    shape: Option<Arc<Shape>>,
}

#[derive(Debug)]
struct Shape {
    /// From the lowest byte to the end of the highest, without the map's own offset.
    bounds: Range<isize>,
    parts: Parts,
}

#[derive(Debug)]
enum Parts {
    Repeat {
        inner: TypeMap,
        stride: isize,
    },
    /// Each with the packed position of its end.
    Sequence(Vec<(TypeMap, usize)>),
}

/// Runs of one length at a regular distance.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    pub offset: isize,
    pub bytes: usize,
    pub count: usize,
    pub stride: isize,
}

impl Runs {
    /// Where each begins.
    #[inline(always)]
    pub fn offsets(self) -> impl Iterator<Item = isize> {
        (0..self.count as isize).map(move |index| self.offset + index * self.stride)
    }
}

// The constructors return `None` if a length or an offset does not fit an `isize`.
impl TypeMap {
    pub const EMPTY: Self = Self { offset: 0, bytes: 0, shape: None };

    /// One run, at offset 0.
    #[inline]
    pub fn run(bytes: usize) -> Option<Self> {
        isize::try_from(bytes).ok().map(|_| Self { offset: 0, bytes, shape: None })
    }

    /// The same, `distance` bytes further on.
    #[inline]
    pub fn shifted(self, distance: isize) -> Option<Self> {
        let Range { start, end } = self.bounds();
        start.checked_add(distance).and(end.checked_add(distance))?;
        Some(Self { offset: self.offset.checked_add(distance)?, ..self })
    }

    /// `count` copies, each `stride` bytes after the last.
    #[inline]
    pub fn repeated(&self, count: usize, stride: isize) -> Option<Self> {
        let whole = Self::run(self.bytes.checked_mul(count)?)?;
        match count {
            _ if whole.bytes == 0 => Some(whole),
            1 => Some(self.clone()),
            _ if self.shape.is_none() && stride == self.bytes as isize => {
                whole.shifted(self.offset)
            }
            _ => {
                let (last, Range { start, end }) =
                    (stride.checked_mul(count as isize - 1)?, self.bounds());
                let bounds = start.checked_add(last.min(0))?..end.checked_add(last.max(0))?;
                Some(whole.shaped(bounds, Parts::Repeat { inner: self.clone(), stride }))
            }
        }
    }

    /// One after the other. Runs that touch become one.
    pub fn sequence(maps: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let (mut earlier, mut last, mut total) = (Vec::new(), Self::default(), 0_usize);
        for map in maps {
            let map = map?;
            let end = Self::run(total.checked_add(map.bytes)?)?.bytes;
            match (last.as_run(), map.as_run()) {
                _ if map.bytes == 0 => {}
                _ if last.bytes == 0 => last = map,
                (Some(run), Some(next)) if run.end == next.start => last.bytes += map.bytes,
                _ => earlier.push((core::mem::replace(&mut last, map), total)),
            }
            total = end;
        }
        if earlier.is_empty() {
            return Some(last);
        }
        earlier.push((last, total));
        let bounds = earlier.iter().map(|(map, _)| map.bounds());
        let bounds = bounds.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))?;
        Some(Self::run(total)?.shaped(bounds, Parts::Sequence(earlier)))
    }

    fn shaped(self, bounds: Range<isize>, parts: Parts) -> Self {
        Self { shape: Some(Arc::new(Shape { bounds, parts })), ..self }
    }

    /// The bytes of all runs.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// From the lowest byte to the end of the highest.
    #[inline]
    pub fn bounds(&self) -> Range<isize> {
        let own = self.shape.as_ref().map_or(0..self.bytes as isize, |shape| shape.bounds.clone());
        self.offset + own.start..self.offset + own.end
    }

    /// Its bytes, if they are one run.
    #[inline]
    pub fn as_run(&self) -> Option<Range<isize>> {
        self.shape.is_none().then(|| self.bounds())
    }

    /// Shows `visit` where the bytes at the `packed` positions lie, in order. Those past the end are left out.
    pub fn visit(&self, packed: Range<usize>, visit: &mut impl FnMut(Runs)) {
        self.visit_from(0, packed.start..packed.end.min(self.bytes), visit);
    }

    fn visit_from(&self, base: isize, packed: Range<usize>, visit: &mut impl FnMut(Runs)) {
        let (base, Range { start: mut at, end }) = (base.wrapping_add(self.offset), packed);
        match self.shape.as_ref().map(|shape| &shape.parts) {
            _ if at >= end => {}
            None => {
                visit(Runs { offset: base + at as isize, bytes: end - at, count: 1, stride: 0 })
            }
            Some(&Parts::Repeat { ref inner, stride }) => {
                while at < end {
                    let (within, count) = (at % inner.bytes, (end - at) / inner.bytes);
                    let base = base.wrapping_add((at / inner.bytes) as isize * stride);
                    if inner.shape.is_none() && within == 0 && count > 0 {
                        let offset = base.wrapping_add(inner.offset);
                        visit(Runs { offset, bytes: inner.bytes, count, stride });
                        at += count * inner.bytes;
                    } else {
                        inner.visit_from(base, within..inner.bytes.min(within + end - at), visit);
                        at += inner.bytes - within;
                    }
                }
            }
            Some(Parts::Sequence(parts)) => {
                let first = parts.partition_point(|&(_, part_end)| part_end <= at);
                let parts =
                    parts[first..].iter().map(|(part, part_end)| (part, part_end - part.bytes));
                for (part, start) in parts.take_while(|&(_, start)| start < end) {
                    part.visit_from(
                        base,
                        at.saturating_sub(start)..part.bytes.min(end - start),
                        visit,
                    );
                }
            }
        }
    }
}
