//! The two 8-bit floats of the Open Compute Project, as PyTorch and NCCL have them.

use bytemuck::{Pod, Zeroable};

use crate::prelude::*;

/// The bits of a format beside its sign. `gpu/kernels/reduce.cu` converts in the same way.
struct Format {
    mantissa_bits: u32,
    bias: u32,
    /// The magnitude of its greatest finite value. Infinity, or else NaN, comes next.
    greatest: u32,
    nan: u32,
}

impl Format {
    #[inline(always)]
    fn widen(&self, bits: u8) -> f32 {
        let (sign, magnitude) = (u32::from(bits & 0x80) << 24, u32::from(bits & 0x7f));
        let rebias = (127 - self.bias) << 23;
        f32::from_bits(match magnitude {
            _ if magnitude > self.greatest + 1 || magnitude == self.nan => return f32::NAN,
            _ if magnitude > self.greatest => sign | f32::INFINITY.to_bits(),
            _ if magnitude >> self.mantissa_bits == 0 => {
                sign | (magnitude as f32 * self.least()).to_bits()
            }
            _ => sign | ((magnitude << (23 - self.mantissa_bits)) + rebias),
        })
    }

    #[inline(always)]
    fn narrow(&self, value: f32) -> u8 {
        let (bits, dropped) = (value.abs().to_bits(), 23 - self.mantissa_bits);
        let magnitude = if bits < (128 - self.bias) << 23 {
            // The last bit of this sum is worth the least subnormal, so the addition rounds.
            let anchor = self.least() * (1 << 23) as f32;
            (value.abs() + anchor).to_bits() - anchor.to_bits()
        } else {
            let rounded = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
            (rounded - ((127 - self.bias) << self.mantissa_bits)).min(self.greatest + 1)
        };
        let is_nan = value.is_nan() || magnitude == self.nan;
        (if is_nan { self.nan } else { value.to_bits() >> 31 << 7 | magnitude }) as u8
    }

    /// The least value above zero.
    #[inline(always)]
    fn least(&self) -> f32 {
        f32::from_bits((128 - self.bias - self.mantissa_bits) << 23)
    }
}

macro_rules! floats {
    ($($(#[$doc:meta])* $name:ident = $format:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// Two are equal if their bits are.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The value with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest value, and on a tie the even one. All NaNs get the same bits.
            #[inline(always)]
            pub fn from_f32(value: f32) -> Self {
                Self($format.narrow(value))
            }

            /// The same value, exactly.
            #[inline(always)]
            pub fn to_f32(self) -> f32 {
                $format.widen(self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }
    )*};
}

floats! {
    /// A float with 4 bits of exponent and 3 of mantissa, up to 448. It has no infinity, so it overflows to NaN.
    f8e4m3 = Format { mantissa_bits: 3, bias: 7, greatest: 0x7e, nan: 0x7f };
    /// A float with 5 bits of exponent and 2 of mantissa, up to 57,344. It overflows to infinity.
    f8e5m2 = Format { mantissa_bits: 2, bias: 15, greatest: 0x7b, nan: 0x7e };
}

#[cfg(test)]
mod tests {
    use super::*;

    macro_rules! check_rounding {
        ($type:ident, $greatest:literal, $value:literal) => {
            let value = |bits: u8| $type::from_bits(bits).to_f32();
            assert_eq!(value($greatest), $value);
            for (bits, sign) in (0..$greatest).flat_map(|bits| [(bits, 0), (bits, 0x80)]) {
                let (low, high) = (bits | sign, (bits + 1) | sign);
                let middle = ((value(low) + value(high)) / 2.0).to_bits();
                let around = [value(low).to_bits(), middle - 1, middle, middle + 1];
                let rounded = around.map(|bits| $type::from_f32(f32::from_bits(bits)).to_bits());
                assert_eq!(rounded, [low, low, low + low % 2, high], "{low:#x}");
            }
        };
    }

    #[test]
    fn every_value_comes_back_and_what_lies_between_two_goes_to_the_nearest() {
        check_rounding!(f8e4m3, 0x7e, 448.0);
        check_rounding!(f8e5m2, 0x7b, 57_344.0);
        assert_eq!([f8e4m3(1).to_f32(), f8e5m2(1).to_f32()], [1.0 / 512.0, 1.0 / 65_536.0]);
    }

    #[test]
    fn an_overflow_is_never_a_finite_value() {
        assert_eq!(
            [464.0, 465.0, -1e30, -f32::NAN].map(|it| f8e4m3::from_f32(it).0),
            [0x7e, 0x7f, 0x7f, 0x7f]
        );
        assert_eq!(
            [61_439.0, 61_440.0, -1e30, -f32::NAN].map(|it| f8e5m2::from_f32(it).0),
            [0x7b, 0x7c, 0xfc, 0x7e]
        );
        assert_eq!(f8e5m2(0xfc).to_f32(), f32::NEG_INFINITY);
        assert!(
            [f8e4m3(0xff).to_f32(), f8e5m2(0x7d).to_f32(), f8e5m2(0xff).to_f32()]
                .iter()
                .all(|it| it.is_nan())
        );
    }
}
