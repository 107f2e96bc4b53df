//! Certificates and JWTs, made afresh for each test.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use tempfile::TempDir;

use super::*;

/// A private certificate authority.
pub struct Authority {
    /// The path of its certificate.
    pub ca: String,
    issuer: CertifiedIssuer<'static, rcgen::KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u64(..)));
        let issuer = CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        Self { ca: write(&folder, "ca.pem", &issuer.pem()), issuer, folder }
    }

    /// The paths of a certificate for `name`, and of its key.
    pub fn issue(&self, name: &str) -> (String, String) {
        let key = rcgen::KeyPair::generate().unwrap();
        let cert = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        let file = |ending, text: String| write(&self.folder, &format!("{name}.{ending}"), &text);
        (file("pem", cert.pem()), file("key", key.serialize_pem()))
    }

    /// A server's `tls` block, with `more` in it.
    pub fn block(&self, more: &str) -> String {
        let (cert, key) = self.issue("127.0.0.1");
        format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {:?}, timeout: 20\n{more} }}", self.ca)
    }

    pub fn login(&self) -> ConnectOptions {
        ConnectOptions::new().add_root_certificates(self.ca.clone().into())
    }
}

/// An operator with one account that has JetStream.
pub struct Operator {
    key: KeyPair,
    system: KeyPair,
    account: KeyPair,
}

impl Operator {
    pub fn new() -> Self {
        Self { key: KeyPair::new_operator(), system: KeyPair::new_account(), account: KeyPair::new_account() }
    }

    /// A server's configuration, in which these users are revoked.
    pub fn config(&self, revoked: &[&KeyPair]) -> String {
        let revocations: Value = revoked.iter().map(|user| (user.public_key(), ISSUED + 1)).collect();
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1, "wildcards": true,
            "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1,
        });
        let accounts = json!({
            self.system.public_key(): jwt(&self.key, &self.system, json!({"type": "account"})),
            self.account.public_key():
                jwt(&self.key, &self.account, json!({"type": "account", "limits": limits, "revocations": revocations})),
        });
        let (operator, system) = (jwt(&self.key, &self.key, json!({"type": "operator"})), self.system.public_key());
        format!("operator: {operator:?}\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload: {accounts:#}")
    }

    /// A user's JWT. A bearer needs no seed.
    pub fn user(&self, user: &KeyPair, bearer: bool) -> String {
        jwt(&self.account, user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1, "bearer_token": bearer}))
    }

    /// The JWT of a bearer who may not publish to `subject`.
    pub fn bearer_without(&self, subject: &str) -> String {
        let rights = json!({
            "type": "user", "subs": -1, "data": -1, "payload": -1, "bearer_token": true, "pub": {"deny": [subject]},
        });
        jwt(&self.account, &KeyPair::new_user(), rights)
    }

    /// The text of a `.creds` file.
    pub fn creds(&self, user: &KeyPair) -> String {
        let jwt = self.user(user, false);
        let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
        block("NATS USER JWT", jwt) + &block("USER NKEY SEED", user.seed().unwrap())
    }
}

const ISSUED: u64 = 1_600_000_000;

pub fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({"iat": ISSUED, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}
