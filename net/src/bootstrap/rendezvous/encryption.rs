//! Puts the handshake inside TLS if the job is encrypted, and tells when the other side disagrees.

use std::io;

use crate::{
    bootstrap::handshake::{MAGIC, Rejection},
    channel::{Key, Session, Undecryptable},
};

/// Stands between one connection and its side of the handshake.
pub(super) struct Encryption {
    session: Option<Box<Session>>,
    has_heard: bool,
}

impl From<Undecryptable> for Rejection {
    fn from(cause: Undecryptable) -> Self {
        match cause {
            Undecryptable::OtherSecret => Self::Token,
            Undecryptable::Garbled => Self::Stranger,
        }
    }
}

impl Encryption {
    /// Without a `token` it changes nothing.
    pub fn new(token: Option<&Key>, is_client: bool) -> io::Result<Self> {
        let session = token.map(|token| Session::new(token, is_client)).transpose()?;
        Ok(Self { session: session.map(Box::new), has_heard: false })
    }

    /// What to send for `out`. Even for nothing that may be something: a part of TLS's handshake, or an alert.
    pub fn encrypt(&mut self, out: Vec<u8>) -> io::Result<Vec<u8>> {
        match &mut self.session {
            Some(session) => session.encrypt(&out),
            None => Ok(out),
        }
    }

    /// What the other side has said. `out` is for it, after a rejection too.
    pub fn decrypt(&mut self, heard: &[u8], out: &mut Vec<u8>) -> Result<Vec<u8>, Rejection> {
        let is_first = !std::mem::replace(&mut self.has_heard, true);
        let Some(session) = &mut self.session else {
            // So begin TLS's alerts and its hellos.
            if is_first && matches!(heard, [0x15 | 0x16, 0x03, ..]) {
                out.extend_from_slice(MAGIC);
                return Err(Rejection::Encrypted);
            }
            return Ok(heard.to_vec());
        };
        let mut plain = Vec::new();
        match session.decrypt(heard, |more| {
            plain.extend_from_slice(more);
            Ok(())
        }) {
            Err(_) if is_first && heard.starts_with(MAGIC) => Err(Rejection::Unencrypted),
            outcome => outcome.map(|()| plain),
        }
    }
}
