//! TLS to the server. The files are read at every connection, so a rotated certificate is picked up.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{self, ClientConfig};

use super::failure::{refused, unreachable};
use super::trust::Trust;
use super::{pem, tls_advice};
use crate::config::{self, Server};
use crate::nats::Error;

/// Whether the settings ask for TLS, whatever the server does.
pub fn is_wanted(settings: &config::Nats, server: &Server) -> bool {
    server.tls || settings.tls_first || settings.ca.is_some() || settings.cert.is_some()
}

/// A failure of TLS is a mistake in the settings; any other may pass.
pub fn failed(server: &Server, error: &std::io::Error) -> Error {
    match of_tls(error) {
        Some(error) => refused(server, format!("TLS: {error}; {}", tls_advice::for_error(server, error))),
        None => unreachable(server, error),
    }
}

/// The error of rustls, however deep it is wrapped.
fn of_tls<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    error.downcast_ref().or_else(|| match error.downcast_ref::<std::io::Error>() {
        // Its `source` would skip the error that it holds.
        Some(error) => of_tls(error.get_ref()?),
        None => of_tls(error.source()?),
    })
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is small and builds anywhere")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn client_config(settings: &config::Nats) -> Result<ClientConfig, String> {
    let provider = crypto_provider();
    let trusted = match &settings.ca {
        Some(path) => pem::certificates("NATS_CA", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Trust::new(trusted, &provider)));
    let Some((cert, key)) = settings.cert.as_ref().zip(settings.key.as_ref()) else {
        return Ok(builder.with_no_client_auth());
    };
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pem::pair(cert, key, &provider)?))))
}
