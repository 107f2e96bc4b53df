//! Other people's streams that take redrive's subjects.

use tracing::warn;

use crate::config::Namespace;
use crate::message::subject;
use crate::nats::JetStream;
use crate::util::text::shell_word;

/// Names the streams, other than `own`, that take some of `subjects`, and says what frees those. `None` if none is found.
pub async fn overlap(js: &JetStream, namespace: &Namespace, own: &str, subjects: &[String]) -> Option<String> {
    let mut names = takers(js, subjects).await;
    names.retain(|name| name != own);
    if names.is_empty() {
        return None;
    }
    let mut text = Vec::new();
    for name in &names {
        let theirs = js.stream(name).await.ok().flatten().map(|info| info.config.subjects).unwrap_or_default();
        text.push(release(name, &theirs, subjects));
    }
    text.extend(free_namespace(js, namespace, subjects).await.map(|free| {
        format!("Or set REDRIVE_NAMESPACE={free} for every redrive command, which then starts with an empty DLQ")
    }));
    Some(text.join(". "))
}

/// How the stream `name`, whose subjects are `theirs`, gives up `ours`.
pub fn release(name: &str, theirs: &[String], ours: &[String]) -> String {
    let (shared, kept): (Vec<&str>, Vec<&str>) =
        theirs.iter().map(String::as_str).partition(|theirs| ours.iter().any(|ours| subject::overlaps(theirs, ours)));
    let edit = format!("nats stream edit {} --subjects", shell_word(name));
    let taken = if shared.is_empty() { "subjects".into() } else { shared.join(", ") };
    let remedy = match kept.is_empty() {
        true => format!("give it subjects that do not, with `{edit} SUBJECTS`"),
        false => format!("if it can do without, run `{edit} {}`", shell_word(&kept.join(","))),
    };
    format!("the stream {name} takes {taken}, overlapping {}; {remedy}", ours.join(" or "))
}

/// No stream should take the subjects on which sidecars and operators talk. One that does stores what they say.
pub async fn warn_of_takers(js: &JetStream, namespace: &Namespace, subjects: &[String]) {
    // Only names are asked for: a sidecar may not be allowed to look at other streams.
    for subject in subjects {
        for name in takers(js, std::slice::from_ref(subject)).await {
            warn!(
                "the stream {name} takes {subject}, so it stores redrive's requests and the errors of failed replays; \
                 give it subjects outside {}, with `nats stream edit {} --subjects SUBJECTS`",
                namespace.subject(">"),
                shell_word(&name)
            );
        }
    }
}

async fn takers(js: &JetStream, subjects: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    for subject in subjects {
        names.extend(js.stream_names(Some(subject)).await.unwrap_or_default());
    }
    names.sort();
    names.dedup();
    names
}

/// A namespace whose subjects no stream takes. There is none for the server's advisories, or beside a subject
/// that begins with a wildcard.
async fn free_namespace(js: &JetStream, namespace: &Namespace, subjects: &[String]) -> Option<String> {
    if !subjects.iter().all(|subject| subject.starts_with(&namespace.subject(""))) {
        return None;
    }
    for number in 2..10 {
        let candidate = Namespace::parse(&format!("{}{number}", namespace.as_str())).ok()?;
        let all = ["dlq", "replay", "retry", "parts"].map(|token| candidate.subject(format!("{token}.>")));
        if takers(js, &all).await.is_empty() {
            return Some(candidate.as_str().to_owned());
        }
    }
    None
}
