//! TLS to the server. The files are read at every connection, so a rotated certificate is picked up.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, AlertDescription, CertificateError, ClientConfig, RootCertStore};

use super::transport::{Stream, refused, unreachable};
use crate::config::{self, Server};
use crate::nats::Error;

pub(super) async fn secure(
    settings: &config::Nats,
    server: &Server,
    stream: Box<dyn Stream>,
) -> Result<Box<dyn Stream>, Error> {
    let config = client_config(settings).map_err(|why| refused(server, why))?;
    let name = server.certified_as.as_ref().unwrap_or(&server.host).trim_matches(['[', ']']).to_owned();
    let name = ServerName::try_from(name).map_err(|_| refused(server, "TLS cannot check that host name".into()))?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    Ok(Box::new(stream.map_err(|error| failed(server, &error))?))
}

/// A failure of TLS is a mistake in the settings; any other may pass.
pub(super) fn failed(server: &Server, error: &std::io::Error) -> Error {
    match remedy(server, error) {
        Some(remedy) => refused(server, format!("TLS: {error}; {remedy}")),
        None => unreachable(server, error),
    }
}

/// What to do about an error, if it is one of TLS.
fn remedy(server: &Server, error: &std::io::Error) -> Option<&'static str> {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "in NATS_URL, use one of the certificate's subject alternative names"
        }
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "renew the server's certificate, or check this machine's clock"
        }
        rustls::Error::InvalidCertificate(_) => "set NATS_CA to the CA that signed the server's certificate",
        rustls::Error::AlertReceived(AlertDescription::ProtocolVersion) => "the server must offer TLS 1.2 or later",
        rustls::Error::AlertReceived(_) => {
            "the server wants a client certificate that it trusts; check NATS_CERT and NATS_KEY"
        }
        _ if server.websocket => "for a WebSocket port with no_tls, use ws://, without NATS_CA and NATS_CERT",
        _ => "unset REDRIVE_TLS_FIRST, or give the server handshake_first, which needs NATS 2.10 or later",
    })
}

fn client_config(settings: &config::Nats) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca {
        Some(path) => certificates("NATS_CA", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is small and builds anywhere")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?.with_root_certificates(roots);
    let Some((cert, key)) = settings.cert.as_ref().zip(settings.key.as_ref()) else {
        return Ok(builder.with_no_client_auth());
    };
    let pem = config::read_text(key).unwrap_or_default();
    let private = PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| format!("NATS_KEY: {} is unreadable, or holds no unencrypted PEM key", key.display()))?;
    builder
        .with_client_auth_cert(certificates("NATS_CERT", cert)?, private)
        .map_err(|error| format!("NATS_CERT and NATS_KEY do not make a pair: {error}"))
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = config::read_text(path).map_err(|why| format!("{setting}: {}: {why}", path.display()))?;
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(text.as_bytes()).map(Result::ok).collect();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("{setting}: {} holds no PEM certificate", path.display()))
}
