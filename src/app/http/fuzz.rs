use std::sync::Arc;

use serde_json::Value;

use super::batch;
use super::request::Template;
use crate::app::answer::ERROR_BYTES;
use crate::app::{App, Descriptors, Envelope};
use crate::config::{self, AppAddress, Pairs, Setting, Sources};
use crate::fuzz::run;
use crate::message::{Headers, Message, Origin, Received};

fn template(cloudevents: bool) -> Template {
    let pairs = [("app_path", "/in/{subject}"), ("app_token", "token")].map(|(key, text)| (key.into(), text.into()));
    let settings =
        config::App { cloudevents, ..config::parse(&Sources::gather(pairs.into(), &Pairs::new()), &[]).unwrap().app };
    Template::new(&settings, &AppAddress::Unix("app.sock".into())).unwrap()
}

fn envelope(subject: &[u8], block: &[u8], body: &[u8]) -> Envelope {
    let origin = Origin { stream: "S".into(), consumer: "C".into(), sequence: 1, published: None };
    let headers = Headers::from_block(block.to_vec().into());
    let message = Message { subject: subject.to_vec().into(), headers, body: body.to_vec().into() };
    Envelope {
        received: Arc::new(Received { origin, key: crate::message::Key::new(&message.body), message }),
        attempt: 1,
        max_attempts: None,
        replays: 0,
        reprocess: false,
        batch_trace: None,
    }
}

#[test]
fn settings_that_are_accepted_make_an_app() {
    // A sample has a line for each, as far as it goes.
    let keys = [Setting::App, Setting::AppPath, Setting::AppToken, Setting::ContentType].map(Setting::key);
    let samples = ["http://127.0.0.1:8080/in/{subject}?a=1", "unix:///run/app.sock", "http://app\n/in\ns3cret\na/b"];
    run("app settings", &samples, &["{subject}", "unix://", "http://", "[::1]"], |text| {
        let text = String::from_utf8_lossy(text);
        let pairs = keys.iter().zip(text.split('\n')).map(|(key, value)| (key.to_string(), value.to_owned()));
        let sources = Sources::gather(pairs.collect(), &Pairs::new());
        let Ok(config) = config::parse(&sources, &[Setting::App]) else { return false };
        App::new(&config.app, &config.sidecar, &Descriptors::default(), &Default::default(), || {}).unwrap();
        true
    });
}

#[test]
fn no_header_block_sets_framing_or_redrive_headers() {
    let samples =
        ["NATS/1.0\r\nContent-Type: a/b\r\nHost: x\r\nRedrive-Id: 1\r\nContent-Length: 9\r\nce-id: 1\r\n\r\n"];
    let words = ["\r\nTransfer-Encoding: chunked", "\r\nRedrive_Id: 2", "\r\nAuthorization: x", "\r\nConnection:", "_"];
    let templates = [template(false), template(true)];
    run("requests", &samples, &words, |block| {
        let envelope = envelope(&block[block.len().saturating_sub(24)..], block, b"body");
        let request = templates[block.len() % 2].post(&envelope).unwrap();
        let count =
            |wanted| request.headers().iter().filter(|(name, _)| name.as_str().replace('_', "-") == wanted).count();
        assert_eq!(["redrive-id", "host", "authorization", "content-type"].map(count), [1; 4]);
        assert_eq!(["content-length", "transfer-encoding", "connection"].map(count), [0; 3]);
        assert_eq!(request.headers()["redrive-id"], envelope.received.origin.id());
        assert!(request.uri().query().is_none() && request.uri().path().matches('/').count() == 2);
        let batch: Value = serde_json::from_slice(&batch::encode(&[envelope]).unwrap()).unwrap();
        assert_eq!(batch[0]["data"], "body");
        true
    });
}

#[test]
fn more_headers_than_a_request_holds_are_refused() {
    let post = |count: usize| {
        let block: String = (0..count).map(|number| format!("h{number}:\n")).collect();
        template(false).post(&envelope(b"a", block.as_bytes(), b"")).is_ok()
    };
    // The map holds 24,576 names, and some of redrive's own come after the publisher's.
    assert_eq!([24_560, 24_564, 24_565].map(post), [true, false, false]);
}

#[test]
fn a_207_fails_exactly_the_ids_that_it_names() {
    let samples =
        [r#"{"failed":[{"id":"b","status":422,"error":"no"},{"id":"a","error":{"x":1}}]}"#, r#"{"failed":[]}"#];
    let ids = ["a", "b", "c"].map(String::from);
    run("207 bodies", &samples, &["a", "c", "failed", "id", "status", r#"{"id":"c"},"#], |body| {
        let Ok(failures) = batch::failures(body, &ids) else { return false };
        assert_eq!(failures.len(), ids.len());
        for failure in failures.iter().flatten() {
            assert!((300..600).contains(&failure.status) && failure.error.len() <= ERROR_BYTES);
        }
        if let Ok(answer) = serde_json::from_slice::<Value>(body) {
            let named = answer["failed"].as_array().unwrap();
            assert_eq!(named.len(), failures.iter().flatten().count());
            for (id, failure) in ids.iter().zip(&failures) {
                assert_eq!(named.iter().any(|item| item["id"] == *id || item[0] == *id), failure.is_some());
            }
        }
        true
    });
}
