//! The types of element.

use rankwise_core::{Error, Result, api::RawType, bf16, f8e4m3, f8e5m2, f16, types::Element};

/// A type of element: one of the constants, or `RANKWISE_RECORD(bytes)`.
pub type rankwise_type = u32;

pub const RANKWISE_I8: rankwise_type = 1;
pub const RANKWISE_I16: rankwise_type = 2;
pub const RANKWISE_I32: rankwise_type = 3;
pub const RANKWISE_I64: rankwise_type = 4;
pub const RANKWISE_U8: rankwise_type = 5;
pub const RANKWISE_U16: rankwise_type = 6;
pub const RANKWISE_U32: rankwise_type = 7;
pub const RANKWISE_U64: rankwise_type = 8;
pub const RANKWISE_F16: rankwise_type = 9;
pub const RANKWISE_BF16: rankwise_type = 10;
pub const RANKWISE_F32: rankwise_type = 11;
pub const RANKWISE_F64: rankwise_type = 12;
pub const RANKWISE_F8E4M3: rankwise_type = 13;
pub const RANKWISE_F8E5M2: rankwise_type = 14;

const RECORD: rankwise_type = 1 << 31;

pub fn raw_type(kind: rankwise_type) -> Result<RawType> {
    Ok(match kind {
        RANKWISE_I8 => RawType::of::<i8>(),
        RANKWISE_I16 => RawType::of::<i16>(),
        RANKWISE_I32 => RawType::of::<i32>(),
        RANKWISE_I64 => RawType::of::<i64>(),
        RANKWISE_U8 => RawType::of::<u8>(),
        RANKWISE_U16 => RawType::of::<u16>(),
        RANKWISE_U32 => RawType::of::<u32>(),
        RANKWISE_U64 => RawType::of::<u64>(),
        RANKWISE_F16 => RawType::of::<f16>(),
        RANKWISE_BF16 => RawType::of::<bf16>(),
        RANKWISE_F32 => RawType::of::<f32>(),
        RANKWISE_F64 => RawType::of::<f64>(),
        RANKWISE_F8E4M3 => RawType::of::<f8e4m3>(),
        RANKWISE_F8E5M2 => RawType::of::<f8e5m2>(),
        RECORD => return Err(Error::invalid("a record has at least 1 byte, and under 2 GiB")),
        _ if kind > RECORD => RawType { element: Element::Other, width: kind - RECORD },
        _ => return Err(Error::invalid(format!("{kind} is no rankwise_type"))),
    })
}
