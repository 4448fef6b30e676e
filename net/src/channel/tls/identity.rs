//! Authenticates both ends without certificates: they derive the same key pair from a secret, and each
//! accepts only that public key (RFC 7250).

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, ring, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

use crate::channel::keys::{Key, Purpose};

/// With 32 secret bytes after it, this is an Ed25519 key in PKCS #8 (RFC 8410).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Debug)]
pub(super) struct Identity {
    key_pair: Arc<CertifiedKey>,
    provider: Arc<CryptoProvider>,
}

impl Identity {
    pub fn new(secret: &Key) -> Result<Arc<Self>, Error> {
        let seed = secret.derive(Purpose::KeyPair, &[]);
        let private =
            ring::sign::any_eddsa_type(&[ED25519_PREFIX, seed.as_bytes()].concat().into())?;
        let public = private.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
        #[allow(
            deprecated,
            reason = "the post-quantum provider has far more C for every user to build"
        )]
        let provider = CryptoProvider {
            cipher_suites: vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256],
            ..ring::default_provider()
        };
        let key_pair = Arc::new(CertifiedKey::new(vec![public.into()], private));
        Ok(Arc::new(Self { key_pair, provider: Arc::new(provider) }))
    }

    pub fn client_config(self: Arc<Self>) -> Result<ClientConfig, Error> {
        let own = AlwaysResolvesClientRawPublicKeys::new(self.key_pair.clone());
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(self)
            .with_client_cert_resolver(Arc::new(own));
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub fn server_config(self: Arc<Self>) -> Result<ServerConfig, Error> {
        let own = AlwaysResolvesServerRawPublicKeys::new(self.key_pair.clone());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(self)
            .with_cert_resolver(Arc::new(own));
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn check_key(&self, public: &CertificateDer<'_>) -> Result<(), Error> {
        let is_ours = self.key_pair.cert.contains(public);
        is_ours.then_some(()).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }
}

/// What rustls asks of both verifiers alike.
macro_rules! signature_checks {
    () => {
        fn requires_raw_public_keys(&self) -> bool {
            true
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            public: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &public[..].into(), signature, algorithms)
        }

        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }
    };
}

impl ServerCertVerifier for Identity {
    signature_checks!();

    fn verify_server_cert(
        &self,
        public: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(public).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Identity {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        public: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(public).map(|()| ClientCertVerified::assertion())
    }
}
