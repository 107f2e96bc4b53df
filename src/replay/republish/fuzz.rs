use super::with_only_control_headers;
use crate::fuzz::run;
use crate::message::Headers;

#[test]
fn nothing_that_a_server_acts_on_is_republished() {
    let samples = ["NATS/1.0\r\nNats-Rollup: all\r\nTag: Nats-Msg-Id: 1\r\nX-nats-y: 2\r\n\r\n"];
    run("republished headers", &samples, &["Nats-", "Nats", "-", "NATS-", "NATS/1.0"], |block| {
        let headers = Headers::from_block(block.to_vec().into());
        let sent = with_only_control_headers(&headers, &[("Nats-Msg-Id", "id".into())]);
        assert_eq!(memchr::memmem::find_iter(sent.as_bytes(), b"Nats-").count(), 1);
        assert_eq!(sent.get("Nats-Msg-Id"), Some(&b"id"[..]));
        assert_eq!(sent.fields().count(), headers.fields().count() + 1);
        assert_eq!(memchr::memmem::find(sent.as_bytes(), b"\r\n\r\n"), Some(sent.as_bytes().len() - 4));
        true
    });
}
