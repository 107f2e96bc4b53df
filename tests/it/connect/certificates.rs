//! Certificates as `openssl` makes them. Each works, or the error gives the cause and a command that mends it.

use rcgen::{BasicConstraints, CertificateParams, IsCa, date_time_ymd};
use tempfile::TempDir;

use super::*;

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const NAMED: &str = "subjectAltName=IP:127.0.0.1";

/// A folder with a CA in `ca.pem` and `ca-key.pem`.
struct Folder(TempDir);

impl Folder {
    fn new(ca_key: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.run(&format!("openssl req -x509 -newkey {ca_key} -nodes -subj /CN=ca -keyout ca-key.pem -out ca.pem"));
        folder
    }

    fn run(&self, line: &str) {
        let done = std::process::Command::new("sh").args(["-c", line]).current_dir(&self.0).output().unwrap();
        assert!(done.status.success(), "{line}: {done:?}");
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Makes `<name>.pem` and `<name>-key.pem`. With no extension, it is of X.509 version 1 before OpenSSL 3.2.
    fn issue(&self, name: &str, key: &str, extensions: &str) {
        write(&self.0, "extensions", extensions);
        let more = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.run(&format!("openssl req -newkey {key} -nodes -subj /CN={name} -keyout {name}-key.pem -out request"));
        self.run(&format!(
            "openssl x509 -req -in request -CA ca.pem -CAkey ca-key.pem -CAcreateserial -out {name}.pem {more}"
        ));
    }

    async fn serve(&self, verify: bool) -> Server {
        let [cert, key, ca] = ["server.pem", "server-key.pem", "ca.pem"].map(|name| self.path(name));
        let files = format!("cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}");
        Server::with_config(&format!("tls {{ {files}, verify: {verify}, timeout: 20 }}")).await
    }

    /// Runs `setup` with the files for `NATS_CA`, `NATS_CERT` and `NATS_KEY`, and returns what it complained of.
    async fn setup(&self, url: &str, files: &[&str], code: i32) -> String {
        let settings = ["NATS_CA", "NATS_CERT", "NATS_KEY"].into_iter().zip(files);
        let command =
            settings.fold(Redrive::new(&["setup"]), |command, (name, file)| command.env(name, self.path(file)));
        command.env("NATS_URL", url).exits(code).await.stderr()
    }
}

/// The first command that an error gives.
fn advised(error: &str) -> &str {
    error.split('`').nth(1).unwrap_or_else(|| panic!("no command in {error}"))
}

#[tokio::test]
async fn a_certificate_that_is_itself_trusted_still_has_its_name_and_dates_checked() {
    let folder = Folder::new(P256);
    for is_ca in [IsCa::Ca(BasicConstraints::Unconstrained), IsCa::NoCa] {
        for (from, to, fault) in
            [(2000, 2200, None), (2000, 2001, Some("expired")), (2199, 2200, Some("not valid yet"))]
        {
            let (mut params, key) =
                (CertificateParams::new(["127.0.0.1".into()]).unwrap(), rcgen::KeyPair::generate().unwrap());
            (params.is_ca, params.not_before, params.not_after) =
                (is_ca, date_time_ymd(from, 1, 1), date_time_ymd(to, 1, 1));
            write(&folder.0, "server.pem", &params.self_signed(&key).unwrap().pem());
            write(&folder.0, "server-key.pem", &key.serialize_pem());
            write(&folder.0, "twin.pem", &params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem());
            let server = folder.serve(false).await;
            if let Some(fault) = fault {
                assert_contains(&folder.setup(&server.url(), &["server.pem"], 1).await, &[fault, "clock"]);
                continue;
            }
            folder.setup(&server.url(), &["server.pem"], 0).await;
            let other_name = server.url().replace("127.0.0.1", "localhost");
            assert_contains(&folder.setup(&other_name, &["server.pem"], 1).await, &["not valid for name"]);
            assert_contains(&folder.setup(&server.url(), &["twin.pem"], 1).await, &["invalid peer certificate"]);
        }
    }
}

#[tokio::test]
async fn a_server_certificate_that_cannot_be_used_gets_its_cause_and_a_command_that_works() {
    let mut command = String::new();
    for (ca_key, key, extensions, cause, works_if_trusted) in [
        (P256, P521, NAMED, "not P-521", false),
        (P256, "rsa:1024", NAMED, "key is too short", false),
        (P256, P256, "", "subject alternative name", false),
        (P256, P256, "keyUsage=digitalSignature", "no subject alternative name", false),
        (P256, P256, &format!("{NAMED}\nextendedKeyUsage=clientAuth"), "lacks serverAuth", false),
        (P256, P256, &format!("{NAMED}\nbasicConstraints=CA:TRUE"), "marked as a CA's", true),
        (P521, P256, NAMED, "such as P-521", true),
        ("rsa:1024", P256, NAMED, "under 2048 bits", true),
    ] {
        let folder = Folder::new(ca_key);
        folder.issue("server", key, extensions);
        let server = folder.serve(false).await;
        let error = folder.setup(&server.url(), &["ca.pem"], 1).await;
        assert_contains(&error, &[cause, "openssl req"]);
        folder.setup(&server.url(), &["server.pem"], if works_if_trusted { 0 } else { 1 }).await;
        command = advised(&error).into();
    }
    let folder = Folder::new(P256);
    for (more, trusted) in [("", "server.pem"), ("-CA ca.pem -CAkey ca-key.pem", "ca.pem")] {
        folder.run(&format!("{command} {more}"));
        let server = folder.serve(false).await;
        folder.setup(&server.url(), &[trusted], 0).await;
    }
}

#[tokio::test]
async fn a_client_certificate_of_version_1_logs_in_with_any_usual_key() {
    let folder = Folder::new(P256);
    folder.issue("server", P256, NAMED);
    let server = folder.serve(true).await;
    for key in ["rsa:2048", P256, "ec -pkeyopt ec_paramgen_curve:P-384", "ed25519"] {
        folder.issue("client", key, "");
        folder.setup(&server.url(), &["ca.pem", "client.pem", "client-key.pem"], 0).await;
        let error = folder.setup(&server.url(), &["ca.pem", "client.pem", "server-key.pem"], 1).await;
        assert_contains(&error, &["do not make a pair"]);
    }
    for key in [P521, "rsa:1024"] {
        folder.issue("client", key, "");
        let error = folder.setup(&server.url(), &["ca.pem", "client.pem", "client-key.pem"], 1).await;
        assert_contains(&error, &["NATS_KEY", "not a key that redrive can use", "openssl req"]);
    }
}

#[tokio::test]
async fn a_file_in_another_form_gets_the_command_that_converts_it() {
    let folder = Folder::new(P256);
    folder.issue("server", P256, NAMED);
    folder.issue("client", P256, "");
    let server = folder.serve(true).await;
    for (convert, cause) in [
        ("pkey -aes256 -passout pass:s3cret", "is encrypted"),
        ("ec -aes256 -passout pass:s3cret", "is encrypted"),
        ("pkey -outform der", "holds no PEM key"),
    ] {
        folder.run(&format!("openssl {convert} -in client-key.pem -out odd"));
        let error = folder.setup(&server.url(), &["ca.pem", "client.pem", "odd"], 1).await;
        assert_contains(&error, &["NATS_KEY", cause]);
        folder.run(&format!("{} -passin pass:s3cret", advised(&error)));
        folder.setup(&server.url(), &["ca.pem", "client.pem", "key.pem"], 0).await;
    }
    folder.run("openssl x509 -in ca.pem -outform der -out odd");
    folder.run(advised(&folder.setup(&server.url(), &["odd"], 1).await));
    folder.setup(&server.url(), &["cert.pem", "client.pem", "client-key.pem"], 0).await;
}
