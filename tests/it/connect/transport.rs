//! TLS and WebSocket.

use super::keys::Authority;
use super::*;

#[tokio::test]
async fn tls_trusts_a_private_ca_and_checks_the_name() {
    let authority = Authority::new();
    let rig = rig(&authority.block(""), authority.login()).await;
    let (ca, url) = (("NATS_CA", &*authority.ca), rig.server.url().replace("nats:", "tls:"));
    works(&rig, &[ca]).await;
    works(&rig, &[ca, ("NATS_URL", &url)]).await;

    fails(&rig, &[], 1, &["UnknownIssuer", "set NATS_CA"]).await;
    fails(&rig, &[("NATS_CA", &Authority::new().ca)], 1, &["UnknownIssuer", "set NATS_CA"]).await;
    let other_name = url.replace("127.0.0.1", "localhost");
    fails(&rig, &[ca, ("NATS_URL", &other_name)], 1, &["not valid for name", "in NATS_URL"]).await;
    fails(&rig, &[("NATS_CA", &authority.issue("worker").1)], 1, &["NATS_CA", "no PEM certificate"]).await;
}

#[tokio::test]
async fn system_roots_that_cannot_be_read_matter_only_without_a_ca() {
    let authority = Authority::new();
    let rig = rig(&authority.block(""), authority.login()).await;
    let damaged = ("SSL_CERT_FILE", "/no/such/roots.pem");
    works(&rig, &[damaged, ("NATS_CA", &authority.ca)]).await;
    fails(&rig, &[damaged], 1, &["SSL_CERT_FILE", "NATS_CA"]).await;
}

#[tokio::test]
async fn asking_for_tls_never_ends_in_the_clear() {
    let (authority, port) = (Authority::new(), Port::reserve());
    let config = format!(r#"websocket {{ listen: "{}", no_tls: true }}"#, port.address);
    let (rig, ca) = (rig(&config, ConnectOptions::new()).await, ("NATS_CA", &*authority.ca));
    fails(&rig, &[ca], 1, &["does not offer TLS", "nats://"]).await;
    fails(&rig, &[("NATS_URL", &rig.server.url().replace("nats:", "tls:"))], 1, &["does not offer TLS"]).await;
    fails(&rig, &[ca, ("NATS_URL", &format!("ws://{}", port.address))], 1, &["TLS", "without NATS_CA"]).await;
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let authority = Authority::new();
    let (cert, key) = authority.issue("worker");
    let config = authority.block("verify_and_map: true") + "\nauthorization { users: [{ user: worker }] }";
    let rig = rig(&config, authority.login().add_client_certificate(cert.clone().into(), key.clone().into())).await;
    let ca = ("NATS_CA", &*authority.ca);
    works(&rig, &[ca, ("NATS_CERT", &cert), ("NATS_KEY", &key)]).await;

    fails(&rig, &[ca], 1, &["client certificate", "NATS_CERT and NATS_KEY"]).await;
    fails(&rig, &[ca, ("NATS_CERT", &cert)], 2, &["NATS_CERT and NATS_KEY go together"]).await;
    let other = Authority::new();
    let (foreign, foreign_key) = other.issue("worker");
    fails(&rig, &[ca, ("NATS_CERT", &foreign), ("NATS_KEY", &foreign_key)], 1, &["certificate that it trusts"]).await;
    fails(&rig, &[ca, ("NATS_CERT", &cert), ("NATS_KEY", &foreign_key)], 1, &["do not make a pair"]).await;
    let content = std::fs::read_to_string(&key).unwrap();
    fails(&rig, &[ca, ("NATS_CERT", &cert), ("NATS_KEY", &content)], 2, &["NATS_KEY", "cannot read"]).await;
    let (cert, key) = authority.issue("stranger");
    fails(&rig, &[ca, ("NATS_CERT", &cert), ("NATS_KEY", &key)], 1, &["Authorization", "name in NATS_CERT"]).await;
}

#[tokio::test]
async fn tls_first_must_match_the_server() {
    let authority = Authority::new();
    let settings = [("NATS_CA", &*authority.ca), ("REDRIVE_TLS_FIRST", "true")];
    let usual = rig(&authority.block(""), authority.login()).await;
    fails(&usual, &settings, 1, &["REDRIVE_TLS_FIRST", "handshake_first", "2.10"]).await;
    if usual.js.client.server_info().version.starts_with("2.9.") {
        return;
    }
    let first = rig(&authority.block("handshake_first: true"), authority.login().tls_first()).await;
    works(&first, &settings).await;
    waits(&first, &settings[..1], &["no greeting", "REDRIVE_TLS_FIRST"]).await;
}

/// A message of the server's whole `max_payload` crosses to the app, to the DLQ and back out.
async fn carries_a_mebibyte(rig: &Rig, settings: Settings<'_>) {
    let mut body = b"bad".to_vec();
    body.resize_with(1 << 20, || fastrand::u8(..));
    rig.app.answer(|_| Reply::status(422));
    rig.publish(body.clone()).await;
    let mut sidecar = with(rig.sidecar(), settings).start().await;
    let entry = rig.only_dead_letter().await["entry"].to_string();
    sidecar.stop().await;
    assert!(rig.app.requests()[0].body == body);
    let shown = with(rig.redrive(&["dlq", "show", &entry, "--raw"]), settings).exits(0).await;
    assert!(shown.stdout_bytes() == body);
}

#[tokio::test]
async fn a_websocket_carries_messages_of_any_size() {
    let port = Port::reserve();
    let config = format!(r#"websocket {{ listen: "{}", no_tls: true, compression: true }}"#, port.address);
    let rig = rig(&config, ConnectOptions::new()).await;
    let url = |scheme| format!("{scheme}://{}", port.address);
    carries_a_mebibyte(&rig, &[("NATS_URL", &url("ws"))]).await;
    works(&rig, &[("NATS_URL", &url("ws"))]).await;

    fails(&rig, &[("NATS_URL", &url("wss"))], 1, &["TLS", "use ws://"]).await;
    fails(&rig, &[("NATS_URL", &rig.server.url().replace("nats:", "ws:"))], 1, &["WebSocket port"]).await;
    waits(&rig, &[("NATS_URL", &url("nats"))], &["no greeting", "ws://"]).await;
}

#[tokio::test]
async fn a_secure_websocket_carries_messages_of_any_size() {
    let (authority, port) = (Authority::new(), Port::reserve());
    let config = format!("websocket {{ listen: \"{}\"\n{} }}", port.address, authority.block(""));
    let rig = rig(&config, ConnectOptions::new()).await;
    let url = |scheme| format!("{scheme}://{}", port.address);
    let settings = [("NATS_URL", &*url("wss")), ("NATS_CA", &authority.ca)];
    carries_a_mebibyte(&rig, &settings).await;
    works(&rig, &settings).await;

    fails(&rig, &settings[..1], 1, &["UnknownIssuer", "set NATS_CA"]).await;
    fails(&rig, &[("NATS_URL", &url("ws"))], 1, &["wss://"]).await;
}

#[tokio::test]
async fn a_websocket_url_keeps_its_query_and_does_not_show_it() {
    use tokio::io::{AsyncBufReadExt, BufReader};

    let gateway = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}/nats?key=s3cret&a=%2C", gateway.local_addr().unwrap());
    let (first_lines, mut requests) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((stream, _)) = gateway.accept().await {
            let _ = first_lines.send(BufReader::new(stream).lines().next_line().await.unwrap());
        }
    });
    for (command, code) in [("status", 1), ("config", 0)] {
        let done = with(Redrive::new(&[command]), &[("NATS_URL", &url)]).exits(code).await;
        assert_no_secret(&(done.stdout() + &done.stderr()));
    }
    assert_eq!(requests.try_recv().unwrap().unwrap(), "GET /nats?key=s3cret&a=%2C HTTP/1.1");
}
