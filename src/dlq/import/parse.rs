//! One object of an export, as a record and its message. A pure function of bytes.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Deserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::dlq::view::block_of;
use crate::message::{Headers, Key, Message, Origin, subject};
use crate::policy::Reason;
use crate::store::{Cause, EntryKind, Record};
use crate::util::text;

const FORMAT: u64 = 1;
/// Parsed, many small fields or headers take dozens of times the memory of their text.
const MAX_FIELDS: usize = 1000;
const MAX_HEADERS_SIZE: usize = 1 << 20;
/// It must fit in the head, which cannot shorten it.
const MAX_REASON_SIZE: usize = 1024;
const TEXT: &str = "a string";
const NUMBER: &str = "a whole number";
const TIME: &str = "a time such as \"2026-03-01T09:30:00Z\"";

pub fn parse(object: &[u8]) -> anyhow::Result<(Record, Message)> {
    let object = std::str::from_utf8(object).map_err(|_| anyhow!("this is not UTF-8; save the file as UTF-8"))?;
    let fields = Fields::read(object).map_err(|error| {
        if error.is_data() {
            return anyhow!(
                "this is not an object, or has more than {MAX_FIELDS} fields; give what `redrive dlq export` wrote"
            );
        }
        anyhow!("the object that starts here is not valid JSON ({error} of the object); mend it, or export again")
    })?;
    if let Some(format) = fields.optional::<u64>("format", NUMBER)?.filter(|format| *format > FORMAT) {
        bail!("this entry is in format {format}; upgrade redrive to import it");
    }
    let record = fields.record()?;
    let has_payload = record.missing.is_none();
    let message =
        Message { subject: fields.subject(has_payload)?, headers: fields.headers()?, body: fields.body(has_payload)? };
    Ok((record, message))
}

struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry()? {
            self.0.insert(name, value);
            if self.0.len() > MAX_FIELDS {
                return Err(serde::de::Error::custom("too many fields"));
            }
        }
        Ok(self)
    }
}

impl<'a> Fields<'a> {
    fn read(object: &'a str) -> serde_json::Result<Self> {
        let mut json = serde_json::Deserializer::from_str(object);
        let fields = json.deserialize_map(Self(BTreeMap::new()))?;
        json.end().map(|()| fields)
    }

    fn record(&self) -> anyhow::Result<Record> {
        let missing = match self.optional("payload_missing", "true or false")? {
            // An empty reason is not stored, and the entry would pass for an empty message.
            Some(true) => Some(
                self.optional::<String>("payload_missing_reason", TEXT)?.filter(|why| !why.is_empty()).map_or_else(
                    || "it was missing from the export".into(),
                    |why| text::clip(&why, MAX_REASON_SIZE).to_owned(),
                ),
            ),
            _ => None,
        };
        let origin = Origin {
            stream: self.name("stream")?.into(),
            consumer: self.name("consumer")?.into(),
            sequence: self.required("sequence", NUMBER)?,
            // It is part of the id, so it may be null but not forgotten.
            published: self.required("published", TIME)?,
        };
        let died = self.required("died", TIME)?;
        let Cause { reason, status, error } = self.cause()?;
        let replays = self.required("replays", NUMBER)?;
        Ok(Record {
            origin,
            died,
            reason,
            status,
            error,
            attempts: self.required("attempts", NUMBER)?,
            replays,
            missing,
            kind: EntryKind::Dead,
            first_cause: self.first_cause()?,
            wait: None,
            key: self.key()?,
            parked: None,
            holds_key: false,
            // Without a failed replay it would pass for one that waits to be reprocessed, which a cancel drops.
            reprocess: self.optional("reprocess", "true or false")? == Some(true) && replays > 0,
        })
    }

    fn key(&self) -> anyhow::Result<Option<Key>> {
        let text = self.optional::<String>("key", TEXT)?.map(Bytes::from);
        Ok(self.base64("key_base64")?.or(text).and_then(|key| Key::new(&key)))
    }

    fn cause(&self) -> anyhow::Result<Cause> {
        Ok(Cause {
            reason: self.required("reason", &format!("one of {}", Reason::ALL.map(Reason::name).join(", ")))?,
            status: self.optional("status", "an HTTP status")?,
            error: self.optional("error", TEXT)?.unwrap_or_default(),
        })
    }

    fn first_cause(&self) -> anyhow::Result<Option<Cause>> {
        let Some(raw) = self.0.get("first_cause").map(|raw| raw.get()).filter(|raw| *raw != "null") else {
            return Ok(None);
        };
        let fields = Fields::read(raw).map_err(|_| {
            anyhow!("`first_cause` is {}; give an object of `reason`, `status` and `error`", text::clip(raw, 60))
        })?;
        fields.cause().map(Some).map_err(|error| anyhow!("in `first_cause`, {error}"))
    }

    fn subject(&self, has_payload: bool) -> anyhow::Result<Bytes> {
        let subject = match self.base64("subject_base64")? {
            Some(exact) => exact,
            None => self.required::<String>("subject", TEXT)?.into(),
        };
        let unusable = (has_payload && subject.is_empty()) || subject.iter().any(|byte| b" \t\r\n".contains(byte));
        ensure!(!unusable, "`subject` is empty or has white space in it; give the message's subject");
        Ok(subject)
    }

    fn headers(&self) -> anyhow::Result<Headers> {
        if let Some(exact) = self.base64("headers_base64")? {
            return Ok(Headers::from_block(exact));
        }
        ensure!(
            self.0.get("headers").is_none_or(|raw| raw.get().len() <= MAX_HEADERS_SIZE),
            "`headers` is over the limit of 1 MiB; give the header block as `headers_base64`"
        );
        let headers: Map<String, Value> =
            self.optional("headers", "an object of names and values")?.unwrap_or_default();
        let fits = |value: &Value| value.as_str().is_some_and(|text| !text.contains('\n'));
        for (name, values) in &headers {
            ensure!(
                !name.contains([':', '\n']) && values.as_array().map_or(fits(values), |all| all.iter().all(fits)),
                "the header {:?} cannot be written; give a name without a colon, and strings without line breaks",
                text::clip(name, 60)
            );
        }
        Ok(block_of(&headers))
    }

    fn body(&self, has_payload: bool) -> anyhow::Result<Bytes> {
        let body = match (self.optional::<String>("data", TEXT)?, self.base64("data_base64")?) {
            (None, None) if !has_payload => return Ok(Bytes::new()),
            _ if !has_payload => bail!("there is a body, but `payload_missing` is true; remove one of them"),
            (Some(text), None) => text.into(),
            (None, Some(bytes)) => bytes,
            (Some(_), Some(_)) => bail!("there is both `data` and `data_base64`; remove one of them"),
            (None, None) => bail!("there is no `data` or `data_base64`; use `redrive dlq export`, not `dlq ls --json`"),
        };
        // A shell or an editor that guessed the wrong encoding leaves valid JSON with another body.
        if let Some(size) = self.optional::<usize>("size", NUMBER)?.filter(|size| *size != body.len()) {
            bail!(
                "the body has {} bytes, but `size` says {size}; if you edited it, remove `size`, and if not, the file's encoding was changed: export again",
                body.len()
            );
        }
        Ok(body)
    }

    fn name(&self, field: &str) -> anyhow::Result<String> {
        let name: String = self.required(field, TEXT)?;
        ensure!(
            subject::is_name(&name),
            "`{field}` is {:?}; give a name of 1 to 255 bytes, with no space, dot, * or >",
            text::clip(&name, 60)
        );
        Ok(name)
    }

    fn base64(&self, field: &str) -> anyhow::Result<Option<Bytes>> {
        let Some(text) = self.optional::<String>(field, TEXT)? else { return Ok(None) };
        let bytes = BASE64_STANDARD.decode(text);
        Ok(Some(bytes.map_err(|_| anyhow!("`{field}` is not base64; give standard base64, with its padding"))?.into()))
    }

    fn optional<T: DeserializeOwned>(&self, field: &str, wanted: &str) -> anyhow::Result<Option<T>> {
        if self.0.contains_key(field) { self.required(field, wanted) } else { Ok(None) }
    }

    fn required<T: DeserializeOwned>(&self, field: &str, wanted: &str) -> anyhow::Result<T> {
        let raw = self.0.get(field).with_context(|| format!("`{field}` is missing; add it, as {wanted}"))?.get();
        serde_json::from_str(raw).map_err(|_| anyhow!("`{field}` is {}; give {wanted}", text::clip(raw, 60)))
    }
}
