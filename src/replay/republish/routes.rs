//! Where a published message is stored: in the stream that takes its subject, and in those that copy from that one.

use crate::message::{subject, transform};
use crate::nats::info::{Retention, StreamConfig, StreamSource};

/// Streams can source each other in a circle, with a transform that makes the subject ever longer.
const MAX_COPIES: usize = 1000;

/// One stream's copy of a message.
pub struct Copy<'a> {
    pub stream: &'a StreamConfig,
    /// A pattern, if a transform computes some of it.
    pub subject: String,
    pub is_certain: bool,
}

/// That of the stream that takes the subject comes first.
pub fn copies<'a>(streams: &'a [StreamConfig], subject: &str) -> Vec<Copy<'a>> {
    let taker = |subject: &str| streams.iter().find(|stream| stream.takes(subject.as_bytes()));
    let (mut copies, mut next) = (Vec::from_iter(taker(subject).map(|stream| stored(stream, subject, true))), 0);
    while let Some(copy) = copies.get(next).filter(|_| next < MAX_COPIES) {
        let sources = streams.iter().flat_map(|stream| {
            stream.mirror.iter().chain(stream.sources.iter().flatten()).map(move |source| (stream, source))
        });
        let sourced = sources.filter(|(_, source)| source.name == copy.stream.name && source.external.is_none());
        // Under any other retention, an ack may remove it before it is copied.
        let stays = copy.is_certain && copy.stream.retention == Retention::Limits;
        let mut onward: Vec<_> = sourced
            .filter_map(|(stream, source)| {
                let (subject, is_certain) = through(source, &copy.subject)?;
                Some(stored(stream, &subject, stays && is_certain))
            })
            .collect();
        // A stream's own republishing is not confirmed.
        let republished = copy.stream.republish.as_ref().and_then(|it| transform(&it.src, &it.dest, &copy.subject));
        onward.extend(republished.and_then(|subject| Some(stored(taker(&subject)?, &subject, false))));
        onward.retain(|new| !copies.iter().any(|old| old.stream.name == new.stream.name && old.subject == new.subject));
        copies.append(&mut onward);
        next += 1;
    }
    copies
}

fn stored<'a>(stream: &'a StreamConfig, subject: &str, is_certain: bool) -> Copy<'a> {
    let subject = match &stream.subject_transform {
        Some(it) if subject::overlaps(&it.src, subject) || it.src.is_empty() => {
            transform(&it.src, &it.dest, subject).unwrap_or(">".into())
        }
        _ => subject.to_owned(),
    };
    Copy { stream, subject, is_certain }
}

/// The subject that a source gives the message, and whether it surely takes it. `None` if it surely does not.
fn through(source: &StreamSource, subject: &str) -> Option<(String, bool)> {
    let transforms = source.subject_transforms.iter().flatten().map(|it| (it.src.as_str(), it.dest.as_str()));
    let mut rules: Vec<_> = transforms.collect();
    if rules.is_empty() {
        rules.push((&source.filter_subject, ""));
    }
    let (src, dest) = rules.into_iter().find(|(src, _)| src.is_empty() || subject::overlaps(src, subject))?;
    Some(transform(src, dest, subject).map_or((">".into(), false), |subject| (subject, true)))
}
