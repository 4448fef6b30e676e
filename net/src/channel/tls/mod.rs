//! TLS 1.3 between two holders of one secret. It goes under the TCP channel's links, and under joining.

mod identity;

use std::{
    io,
    io::{BufRead, IoSlice, Write},
    net::Ipv4Addr,
    sync::Arc,
};

use rustls::{AlertDescription, ClientConnection, Connection, Error, ServerConnection};

use self::identity::Identity;
use super::keys::Key;

/// Whoever dials rank 0 is shown a public key, against which a shorter token could be guessed.
pub(crate) const LEAST_TOKEN_BYTES: usize = 32;
/// So much is encrypted for one write, which then finds it in the core's cache.
const BATCH_BYTES: usize = 96 << 10;

/// One end of a connection.
pub(crate) struct Session {
    connection: Connection,
    /// Plain bytes that are encrypted, and not yet reported as written.
    unreported: usize,
}

/// Why bytes cannot be decrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undecryptable {
    OtherSecret,
    /// They were altered, or are not TLS.
    Garbled,
}

impl Session {
    pub fn new(secret: &Key, is_client: bool) -> io::Result<Self> {
        let connect = || {
            let identity = Identity::new(secret)?;
            Ok::<Connection, Error>(if is_client {
                let no_name = Ipv4Addr::UNSPECIFIED.into();
                ClientConnection::new(Arc::new(identity.client_config()?), no_name)?.into()
            } else {
                ServerConnection::new(Arc::new(identity.server_config()?))?.into()
            })
        };
        Ok(Self { connection: connect().map_err(io::Error::other)?, unreported: 0 })
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Whether the next bytes of the stream have been encrypted, and so must go by this connection.
    pub fn is_mid_write(&self) -> bool {
        self.unreported > 0
    }

    /// Like a vectored write, after the handshake. Bytes count as written only once `socket` has them, so
    /// none is left here when a call returns. After an error the same bytes must be offered again.
    pub fn write(&mut self, plain: &[IoSlice<'_>], socket: &mut dyn Write) -> io::Result<usize> {
        if self.unreported == 0 {
            self.connection.set_buffer_limit(Some(BATCH_BYTES));
            self.unreported = self.connection.writer().write_vectored(plain)?;
        }
        self.flush(socket).map(|()| std::mem::take(&mut self.unreported))
    }

    /// All that is to be sent so far. `plain` itself is held back until the handshake is over.
    pub fn encrypt(&mut self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let mut encrypted = Vec::new();
        self.connection.set_buffer_limit(None);
        self.connection.writer().write_all(plain)?;
        self.flush(&mut encrypted).map(|()| encrypted)
    }

    /// Writes what is ready, such as this end's next part of the handshake.
    pub fn flush(&mut self, socket: &mut dyn Write) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(socket)?;
        }
        Ok(())
    }

    /// Hands `take` the contents of each record that `encrypted` completes, once they are authenticated.
    pub fn decrypt<E: From<Undecryptable>>(
        &mut self,
        mut encrypted: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while !encrypted.is_empty() {
            let Ok(1..) = self.connection.read_tls(&mut encrypted) else {
                return Err(Undecryptable::Garbled.into());
            };
            self.connection.process_new_packets().map_err(|error| match error {
                Error::InvalidCertificate(_)
                | Error::AlertReceived(AlertDescription::AccessDenied) => {
                    Undecryptable::OtherSecret
                }
                _ => Undecryptable::Garbled,
            })?;
            let mut reader = self.connection.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let length = plain.len();
                take(plain)?;
                reader.consume(length);
            }
        }
        Ok(())
    }
}
