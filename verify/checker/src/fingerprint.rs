use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3;

/// A 128-bit hash, by which the searches tell states apart.
pub fn fingerprint(value: &impl Hash) -> u128 {
    let mut bytes = Bytes(Vec::with_capacity(2048));
    value.hash(&mut bytes);
    xxh3::xxh3_128(&bytes.0)
}

/// Gathers all that is hashed, as one pass over it is far quicker than many small ones.
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxh3::xxh3_64(&self.0)
    }
}
