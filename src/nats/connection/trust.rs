//! Which server certificates are accepted: those that rustls accepts, and as in Go, one that is itself trusted.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};

#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// The handshake's signature failed. rustls would report that as it does a CA's signature, which has another remedy.
#[derive(Debug, thiserror::Error)]
#[error("the server's own signature cannot be verified")]
pub struct UnusableServerKey;

impl Trust {
    pub fn new(certificates: Vec<CertificateDer<'static>>, provider: &CryptoProvider) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, roots, algorithms: provider.signature_verification_algorithms }
    }

    /// All that holds of a certificate whoever signed it. rustls has no call for that, but checks the dates before it
    /// objects to a CA's certificate or looks for an issuer. A test of the dates pins that order.
    fn verify_alone(&self, certificate: &ParsedCertificate<'_>, now: UnixTime) -> Result<(), Error> {
        let nobody = RootCertStore::empty();
        match verify_server_cert_signed_by_trust_anchor(certificate, &nobody, &[], now, self.algorithms.all) {
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Ok(()),
            Err(error) if matches!(detail(&error), Some(webpki::Error::CaUsedAsEndEntity)) => Ok(()),
            other => other,
        }
    }
}

/// The fault in a certificate, where rustls has no name of its own for it.
pub fn detail<T: std::error::Error + 'static>(error: &Error) -> Option<&T> {
    match error {
        Error::InvalidCertificate(CertificateError::Other(OtherError(detail))) => detail.downcast_ref(),
        _ => None,
    }
}

fn blame_the_key(error: Error) -> Error {
    match error {
        Error::InvalidCertificate(_) => CertificateError::Other(OtherError(Arc::new(UnusableServerKey))).into(),
        other => other,
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        if self.certificates.contains(certificate) {
            self.verify_alone(&parsed, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms).map_err(blame_the_key)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms).map_err(blame_the_key)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
