//! Looking for text as people read it: whatever its Unicode normal form, and however JSON has escaped it.

use memchr::memmem::Finder;

use crate::message::json;
use crate::store::Record;
use crate::util::text;

/// For `--contains`.
pub struct BodyText {
    as_given: Finder<'static>,
    /// `None` if it has only ASCII letters and digits, which nobody escapes.
    composed: Option<String>,
}

impl BodyText {
    pub fn new(wanted: &str) -> Self {
        let is_plain = wanted.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Self {
            as_given: Finder::new(wanted).into_owned(),
            composed: (!is_plain).then(|| text::composed(wanted).into()),
        }
    }

    pub fn is_in(&self, body: &[u8]) -> bool {
        let as_read =
            |wanted: &String| text::composed(&json::unescape(&String::from_utf8_lossy(body))).contains(wanted);
        self.as_given.find(body).is_some()
            || self
                .composed
                .as_ref()
                .is_some_and(|wanted| (!body.is_ascii() || body.contains(&b'\\')) && as_read(wanted))
    }
}

/// For `--error`: in any case, in the app's answer or in the line that a listing makes of it.
pub fn error_holds(record: &Record, wanted: &str) -> bool {
    let fold = |text: &str| text::composed(text).to_lowercase();
    let holds = |text: &str| fold(text).contains(&fold(wanted));
    holds(&record.error) || holds(&json::unescape(&record.error)) || holds(&text::harmless(&record.label()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_however_it_was_written() {
        for body in ["Müller 😀/", "Mu\u{308}ller 😀/", r#""M\u00fcller \ud83d\ude00\/""#, r#""Mu\u0308ller 😀/"#]
        {
            for wanted in ["Müller", "Mu\u{308}ller", "ller 😀/"] {
                assert!(BodyText::new(wanted).is_in(body.as_bytes()), "{wanted} in {body}");
            }
            assert!(!BodyText::new("müller").is_in(body.as_bytes()));
        }
        assert!(BodyText::new("a\0").is_in(b"\xffa\0"));
        assert!(!BodyText::new("ü").is_in(br"\\u00fc \u00f \"));
    }
}
