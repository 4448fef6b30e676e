//! The sequence of primitives in a datatype, by which messages match.

use rankwise_core::types::Element;

use super::predefined::Predefined;
use crate::prelude::*;

/// The hash is a polynomial at [`POINT`], modulo this prime.
const PRIME: u64 = (1 << 61) - 1;
const POINT: u64 = 0x1234_5678_9abc_def1;

/// What the length of a sequence is counted in.
#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Primitives,
    /// Bytes in the representation `external32`.
    External,
}

/// A period of the sequence: data of the datatype repeats it, so only a struct needs a new one.
#[derive(Default)]
pub struct Signature {
    /// In each [`Unit`].
    length: [usize; 3],
    /// Each with its periods. A primitive has none.
    parts: Vec<(Arc<Signature>, usize)>,
    /// The predefined datatype of which all is made, if there is one.
    pub uniform: Option<Predefined>,
    /// The mean of the bytes' types, with the weight `POINT`^n at byte n. Repeating the period does not change it.
    hash: u64,
    element: Option<Element>,
}

impl Signature {
    pub fn primitive(primitive: Predefined) -> Arc<Self> {
        let element = primitive.element_to_match();
        let hash = Element::ALL.iter().position(|known| *known == element).unwrap_or(0) as u64;
        let length =
            [primitive.bytes(), usize::from(primitive.bytes() > 0), primitive.external_bytes()];
        Arc::new(Self {
            length,
            parts: Vec::new(),
            uniform: Some(primitive),
            hash,
            element: Some(element),
        })
    }

    /// A value and its index, which operators take as one.
    pub fn pair(pair: Predefined, halves: [&Arc<Self>; 2]) -> Arc<Self> {
        Arc::new(Self {
            uniform: Some(pair),
            ..Self::join(halves.map(|half| (half.clone(), 1)).into())
        })
    }

    /// That of blocks which have these signatures and bytes.
    pub fn sequence<'a>(blocks: impl Iterator<Item = (&'a Arc<Self>, usize)>) -> Arc<Self> {
        let mut parts: Vec<(Arc<Self>, usize)> = Vec::new();
        for (signature, bytes) in blocks.filter(|(_, bytes)| *bytes > 0) {
            match (parts.last_mut(), bytes / signature.bytes()) {
                (Some((last, periods)), more) if Arc::ptr_eq(last, signature) => *periods += more,
                (_, periods) => parts.push((signature.clone(), periods)),
            }
        }
        if let [(only, _)] = &parts[..] { only.clone() } else { Arc::new(Self::join(parts)) }
    }

    fn join(parts: Vec<(Arc<Self>, usize)>) -> Self {
        let (mut length, mut sum, mut weight) = ([0_usize; 3], 0, 1);
        for (part, periods) in &parts {
            length = std::array::from_fn(|unit| length[unit] + part.length[unit] * periods);
            let next = product(weight, power(POINT, (part.bytes() * periods) as u64));
            (sum, weight) = ((sum + product(part.hash, weight + PRIME - next)) % PRIME, next);
        }
        let hash = product(sum, power(1 + PRIME - weight, PRIME - 2));
        let [a, b, c, ..] = hash.to_le_bytes();
        let element =
            parts.iter().map(|(part, _)| part.element()).reduce(|all, one| match (all, one) {
                (Element::Bytes, _) | (_, Element::Bytes) => Element::Bytes,
                _ if all == one => all,
                _ => Element::Mixed([a, b, c]),
            });
        let uniform = parts
            .iter()
            .map(|(part, _)| part.uniform)
            .reduce(|all, one| all.filter(|_| all == one));
        Self { length, uniform: uniform.flatten(), parts, hash, element }
    }

    fn bytes(&self) -> usize {
        self.length[Unit::Bytes as usize]
    }

    /// What the core compares.
    #[inline(always)]
    pub fn element(&self) -> Element {
        self.element.unwrap_or(Element::Bytes)
    }

    /// The length of the first `amount` in another unit. `None` if that ends within a primitive.
    pub fn convert(&self, amount: usize, from: Unit, to: Unit) -> Option<usize> {
        let [period, converted] = [from, to].map(|unit| self.length[unit as usize]);
        let Some(periods) = amount.checked_div(period) else { return (amount == 0).then_some(0) };
        let (mut total, mut rest) = (periods.checked_mul(converted)?, amount % period);
        for (part, periods) in &self.parts {
            let taken = rest.min(part.length[from as usize] * periods);
            (total, rest) = (total.checked_add(part.convert(taken, from, to)?)?, rest - taken);
        }
        (rest == 0).then_some(total)
    }

    /// Shows `visit` each primitive of `bytes` of data, which are whole periods.
    pub fn visit(&self, bytes: usize, visit: &mut impl FnMut(Predefined)) {
        for _ in 0..bytes.checked_div(self.bytes()).unwrap_or(0) {
            self.uniform.filter(|_| self.parts.is_empty()).into_iter().for_each(&mut *visit);
            self.parts.iter().for_each(|(part, periods)| part.visit(part.bytes() * periods, visit));
        }
    }
}

fn product(a: u64, b: u64) -> u64 {
    (u128::from(a) * u128::from(b) % u128::from(PRIME)) as u64
}

fn power(base: u64, exponent: u64) -> u64 {
    let bits = (0..u64::BITS - exponent.leading_zeros()).rev();
    bits.fold(1, |so_far, bit| {
        product(product(so_far, so_far), if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}
