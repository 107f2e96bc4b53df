//! The cause of a failed TLS handshake in plain words, and its remedy.

use tokio_rustls::rustls::{AlertDescription, CertificateError, Error};

use super::trust::{UnusableServerKey, detail};
use crate::config::Server;

const KEYS: &str = "RSA of 2048 bits or more, P-256, P-384 or Ed25519";

pub fn for_error(server: &Server, error: &Error) -> String {
    match error {
        _ if detail::<UnusableServerKey>(error).is_some() => {
            format!("the server's key is too short or of another kind than {KEYS}; {}", make_one(server))
        }
        Error::InvalidCertificate(fault) => for_certificate(server, fault, detail(error)),
        Error::AlertReceived(AlertDescription::ProtocolVersion) => "the server must offer TLS 1.2 or later".into(),
        // The alert does not say which, and a nats-server, which has TLS 1.3, means the first.
        Error::AlertReceived(AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity) => format!(
            "the server's key or curve is not one that redrive can use ({KEYS}; not P-521); {}. \
             With TLS 1.2, the cause may also be a cipher without ECDHE, or that NATS_CERT is not set",
            make_one(server)
        ),
        Error::AlertReceived(AlertDescription::CertificateExpired) => {
            "the certificate in NATS_CERT is out of date by the server's clock; renew it".into()
        }
        Error::AlertReceived(_) => {
            "the server wants a client certificate that it trusts; check NATS_CERT and NATS_KEY".into()
        }
        _ if server.websocket => "for a WebSocket port with no_tls, use ws://, without NATS_CA and NATS_CERT".into(),
        _ => "unset REDRIVE_TLS_FIRST, or give the server handshake_first, which needs NATS 2.10 or later".into(),
    }
}

fn for_certificate(server: &Server, fault: &CertificateError, detail: Option<&webpki::Error>) -> String {
    use CertificateError::*;
    let cause = match (fault, detail) {
        (UnknownIssuer, _) => {
            return "set NATS_CA to the CA that signed the server's certificate, or to that certificate".into();
        }
        (Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }, _) => {
            return "renew the server's certificate, or check this machine's clock".into();
        }
        (NotValidForNameContext { presented, .. }, _) if presented.is_empty() => {
            "the server's certificate has no subject alternative name, and its common name does not count".into()
        }
        (NotValidForName | NotValidForNameContext { .. }, _) => {
            return "in NATS_URL, use one of the certificate's subject alternative names".into();
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "the server's certificate is X.509 version 1, which cannot hold a subject alternative name".into()
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "the server's certificate is marked as a CA's, so it is trusted only if it is itself in NATS_CA".into()
        }
        (InvalidPurpose | InvalidPurposeContext { .. }, _) => {
            "the extended key usage of the server's certificate lacks serverAuth".into()
        }
        (BadSignature, _) => {
            "the CA in NATS_CA has the right name, but another key than the one that signed, or an RSA \
             key of under 2048 bits; put the right CA, or the server's own certificate, in NATS_CA"
                .into()
        }
        (UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. }, _) => {
            format!(
                "the CA signed with SHA-1, with ECDSA and SHA-512, or with a key (such as P-521) that is not {KEYS}; \
                 put the server's own certificate in NATS_CA"
            )
        }
        _ => "the server's certificate, or one in its chain, breaks a rule of X.509".to_owned(),
    };
    format!("{cause}; {}", make_one(server))
}

fn make_one(server: &Server) -> String {
    let name = server.certified_name();
    let kind = if name.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
    format!(
        "to replace the server's certificate, run `openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=nats \
         -addext subjectAltName={kind}:{name} -addext basicConstraints=CA:FALSE -keyout server-key.pem -out server.pem`, \
         and either add `-CA ca.pem -CAkey ca-key.pem` or put server.pem in NATS_CA"
    )
}
