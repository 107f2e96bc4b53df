use super::advisory::Advisory;
use crate::fuzz::run;
use crate::message::Message;

#[test]
fn an_advisory_speaks_only_for_the_consumer_in_its_subject() {
    let sample = |name, schema| {
        format!(
            r#"$JS.EVENT.ADVISORY.CONSUMER.{name}.S.C {{"type":"io.nats.jetstream.advisory.v1.{schema}","timestamp":"2026-03-01T09:30:00.5Z","stream":"S","consumer":"C","stream_seq":7,"deliveries":3,"reason":"no","domain":"hub"}}"#
        )
    };
    let terminated = sample("MSG_TERMINATED", "terminated");
    // Edits alone seldom reach the limits on length.
    let longest = terminated.replace("\"no\"", &format!("\"{}\"", "n".repeat(1024))).replace("hub", &"h".repeat(255));
    let samples = [sample("MAX_DELIVERIES", "max_deliver"), terminated, longest];
    run("advisories", &samples, &["terminated", "max_deliver", "stream", "S.C", "S", "*"], |input| {
        let (subject, body) = input.split_at(memchr::memchr(b' ', input).unwrap_or(0));
        let message = Message { subject: subject.to_vec().into(), body: body.to_vec().into(), ..Message::default() };
        let Ok(advisory) = Advisory::parse(&message) else { return false };
        let tokens: Vec<&str> = std::str::from_utf8(subject).unwrap().split('.').collect();
        assert_eq!(tokens[5..], [&advisory.stream, &advisory.consumer]);
        assert!(crate::message::subject::is_literal(&tokens.join(".")));
        assert!(advisory.sequence > 0 && advisory.time.nanos() > 0);
        // Thousands of these wait in memory.
        assert!(advisory.reason.len() + advisory.domain.len() <= 1280);
        true
    });
}
