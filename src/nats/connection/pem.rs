//! Reads certificates and keys, and says how to mend a file that cannot be used.

use std::path::Path;

use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;

use crate::config::{read_bytes, shown_path};
use crate::util::text::{decode, shell_word};

/// There is at least one.
pub fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = read(setting, path)?;
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(&pem).map(Result::ok).collect();
    found.filter(|found| found.iter().any(|one| webpki::anchor_from_trusted_cert(one).is_ok())).ok_or_else(|| {
        let path = shell_word(&shown_path(path));
        format!(
            "{setting}: {path} holds no PEM certificate; convert one in DER with `openssl x509 -in {path} -out cert.pem`, \
             or in PKCS#12 with `openssl pkcs12 -in {path} -nokeys -out cert.pem`"
        )
    })
}

/// The client's certificate and key. Only the server judges the certificate, so one of X.509 version 1 will do.
pub fn pair(cert: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let private = provider.key_provider.load_private_key(private_key(key)?).map_err(|_| {
        format!(
            "NATS_KEY: {} is not a key that redrive can use: RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519; make one \
             with `openssl req -newkey rsa:2048 -nodes -keyout key.pem -out request.csr`, and have your CA sign the request",
            shown_path(key)
        )
    })?;
    let chain = certificates("NATS_CERT", cert)?;
    // Of the parsers at hand, only that for roots reads version 1. It gives the key without its outer tag.
    let own = chain.first().and_then(|own| webpki::anchor_from_trusted_cert(own).ok());
    if own.zip(private.public_key()).is_some_and(|(own, public)| !public.ends_with(&own.subject_public_key_info)) {
        return Err(
            "NATS_CERT and NATS_KEY do not make a pair; the key's own certificate must be first in NATS_CERT".into()
        );
    }
    Ok(CertifiedKey::new(chain, private))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let pem = read("NATS_KEY", path)?;
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        let path = shell_word(&shown_path(path));
        match memchr::memmem::find(&pem, b"ENCRYPTED") {
            Some(_) => format!("NATS_KEY: {path} is encrypted; decrypt it with `openssl pkey -in {path} -out key.pem`"),
            None => format!(
                "NATS_KEY: {path} holds no PEM key; convert one in DER or PKCS#12 with `openssl pkey -in {path} -out key.pem`"
            ),
        }
    })
}

/// As bytes, so that a file in DER is not told to become UTF-8.
fn read(setting: &str, path: &Path) -> Result<Vec<u8>, String> {
    let problem = |why| format!("{setting}: {}: {why}", shown_path(path));
    let (bytes, mut pem) = (read_bytes(path).map_err(problem)?, Vec::new());
    std::io::copy(&mut decode(&bytes[..]), &mut pem).map_err(|error| problem(error.to_string()))?;
    Ok(pem)
}
