use std::{fmt, net::IpAddr};

/// So that a notice fits in any launcher's store.
const MOST_ADDRESSES: usize = 16;

/// Where rank 0's door is. As text it has no spaces, which PMI could not carry.
#[derive(Clone)]
pub(crate) struct Notice {
    /// Drawn for this door, so that a stale notice opens no other that has the same port.
    pub door: u64,
    pub port: u16,
    pub addresses: Vec<IpAddr>,
}

impl Notice {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(bytes).ok()?.split(',');
        let (door, port) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let addresses = fields.take(MOST_ADDRESSES).map(|ip| ip.parse().ok());
        let addresses: Vec<_> = addresses.collect::<Option<_>>()?;
        (!addresses.is_empty()).then_some(Self { door, port, addresses })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.door, self.port)?;
        self.addresses.iter().take(MOST_ADDRESSES).try_for_each(|ip| write!(f, ",{ip}"))
    }
}
