//! Python's element types and operators, in the core's terms.

use rankwise::{Error, Result, bf16, f8e4m3, f8e5m2, f16};
use rankwise_core::{api::RawType, op::Operation, types::Element};

/// NumPy's letter for a kind of element, or `B` for bfloat16, or the exponent bits of an 8-bit float; and its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Dtype {
    pub kind: char,
    pub width: u32,
}

impl Dtype {
    pub const BYTE: Self = Self { kind: 'u', width: 1 };

    /// From a format of the buffer protocol. Anything but a number is of kind `V`.
    pub fn from_format(format: &str, width: usize) -> Result<Self> {
        let code = format.trim_start_matches(['@', '^', '=', '<', '>', '!']);
        let kind = match Self::kind_of_number(code) {
            // So ctypes describes a union, or a packed structure.
            _ if code == "B" && width != 1 => 'V',
            Some(kind) => kind,
            None if codes(format).any(|codes| codes.contains('O')) => 'O',
            None => 'V',
        };
        Self::checked(kind, width)
    }

    /// For a code of the `struct` module.
    pub fn kind_of_number(code: &str) -> Option<char> {
        match code {
            "b" | "h" | "i" | "l" | "q" | "n" => Some('i'),
            "B" | "H" | "I" | "L" | "Q" | "N" | "c" => Some('u'),
            "e" | "f" | "d" | "g" => Some('f'),
            "Zf" | "Zd" => Some('c'),
            "?" => Some('b'),
            _ => None,
        }
    }

    /// From a type of the array interface, like `<f4`.
    pub fn from_typestr(text: &str) -> Result<Self> {
        let unknown = || Error::invalid(format!("{text:?} is no type of element"));
        let Self { kind, width } = Self::spelt(text).ok_or_else(unknown)?;
        Self::checked(kind, width as usize)
    }

    /// The same for a field, which may be empty.
    pub fn spelt(text: &str) -> Option<Self> {
        let mut letters = text.chars();
        let (kind, length) = (letters.nth(1)?, letters.as_str().parse::<u32>().ok()?);
        // These alone are measured in characters.
        Some(Self { kind, width: if kind == 'U' { length.checked_mul(4)? } else { length } })
    }

    fn checked(kind: char, width: usize) -> Result<Self> {
        match u32::try_from(width) {
            _ if kind == 'O' => Err(Error::invalid("it holds Python objects; pickle them first")),
            Ok(width @ 1..) => Ok(Self { kind, width }),
            _ => Err(Error::invalid(format!("an element has 1 byte to 4 GiB, not {width}"))),
        }
    }

    /// The bytes that the other byte order reverses together.
    pub fn word_width(self) -> u32 {
        match self.kind {
            'S' | 'V' => 1,
            'U' => 4,
            'c' => self.width / 2,
            _ => self.width,
        }
    }

    pub fn raw(self) -> RawType {
        match (self.kind, self.width) {
            ('i', 1) => RawType::of::<i8>(),
            ('i', 2) => RawType::of::<i16>(),
            ('i', 4) => RawType::of::<i32>(),
            ('i', 8) => RawType::of::<i64>(),
            ('u' | 'b', 1) => RawType::of::<u8>(),
            ('u', 2) => RawType::of::<u16>(),
            ('u', 4) => RawType::of::<u32>(),
            ('u', 8) => RawType::of::<u64>(),
            ('4', 1) => RawType::of::<f8e4m3>(),
            ('5', 1) => RawType::of::<f8e5m2>(),
            ('B', 2) => RawType::of::<bf16>(),
            ('f', 2) => RawType::of::<f16>(),
            ('f', 4) => RawType::of::<f32>(),
            ('f', 8) => RawType::of::<f64>(),
            (_, width) => RawType { element: Element::Other, width },
        }
    }

    /// The operator called `name`, and into how many numbers it cuts an element.
    pub fn operation(self, name: &str) -> Result<(Operation, u32)> {
        use Operation::*;
        const NAMED: [(&str, Operation); 9] = [
            ("sum", Sum),
            ("prod", Prod),
            ("min", Min),
            ("max", Max),
            ("avg", Avg),
            ("bitand", BitAnd),
            ("bitor", BitOr),
            ("bitxor", BitXor),
            ("sum_in_f32", SumInF32),
        ];
        let Some(&(_, operation)) = NAMED.iter().find(|(known, _)| *known == name) else {
            let names = NAMED.map(|(name, _)| name).join(", ");
            return Err(Error::invalid(format!("no operator is named {name:?}; use {names}")));
        };
        match (self.kind, operation) {
            // As in NumPy and PyTorch, a sum of truths is a truth.
            ('b', Sum) => Ok((Max, 1)),
            ('c', Sum | Avg) => Ok((operation, 2)),
            _ if rankwise_core::op::built_in(operation, self.raw().element).is_none() => {
                Err(Error::invalid(format!("{name} is no operator on {self}")))
            }
            _ => Ok((operation, 1)),
        }
    }
}

/// The marks of a byte order that is not this machine's.
pub const FOREIGN_ORDER: &[char] =
    if cfg!(target_endian = "little") { &['>', '!'] } else { &['<'] };

/// For the format or the type of a single value.
pub fn is_swapped(spelling: &str) -> bool {
    spelling.starts_with(FOREIGN_ORDER)
}

/// The parts of a format that are not the names of fields, which stand between colons.
pub fn codes(format: &str) -> impl Iterator<Item = &str> {
    format.split(':').step_by(2)
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let family = match self.kind {
            'b' => return f.write_str("bool"),
            '4' => return f.write_str("float8_e4m3fn"),
            '5' => return f.write_str("float8_e5m2"),
            'i' => "int",
            'u' => "uint",
            'f' => "float",
            'B' => "bfloat",
            'c' => "complex",
            _ => return write!(f, "records of {} bytes", self.width),
        };
        write!(f, "{family}{}", 8 * u64::from(self.width))
    }
}
