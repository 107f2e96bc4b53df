//! A message with what the app is told about it, and its JSON in a batch or a line.

use std::io::Write;
use std::sync::Arc;

use crate::message::{Message, Received, json};

/// About what the fields around one body take.
pub const OVERHEAD: usize = 192;

#[derive(Clone, Debug)]
pub struct Envelope {
    pub received: Arc<Received>,
    pub attempt: u32,
    pub max_attempts: Option<u32>,
    pub replays: u32,
    /// An operator wants it handled again, even if it was accepted before.
    pub reprocess: bool,
    /// In the first of a batch, the `traceparent` of the request.
    pub batch_trace: Option<Box<str>>,
}

/// About how many bytes a message takes as JSON.
pub fn encoded_size(message: &Message) -> usize {
    let escapes = |chunk: &[u8]| {
        // Summed in small chunks and without branches, which the compiler vectorises.
        usize::from(
            chunk.iter().map(|byte| 5 * u8::from(*byte < b' ') + u8::from(*byte == b'"' || *byte == b'\\')).sum::<u8>(),
        )
    };
    let extra = match std::str::from_utf8(&message.body) {
        Ok(_) => message.body.chunks(48).map(escapes).sum(),
        Err(_) => message.body.len() / 3,
    };
    OVERHEAD + message.size() + message.headers.as_bytes().len() + extra
}

impl Envelope {
    /// Written by hand, straight into one buffer: this is most of what a message then costs.
    pub fn write_json(&self, out: &mut Vec<u8>) -> std::io::Result<()> {
        let (Received { origin, message, key }, mut digits) = (&*self.received, itoa::Buffer::new());
        out.extend_from_slice(br#"{"id":""#);
        origin.write_id(out);
        out.extend_from_slice(br#"","subject":"#);
        match std::str::from_utf8(&message.subject) {
            Ok(subject) => serde_json::to_writer(&mut *out, subject)?,
            Err(_) => serde_json::to_writer(&mut *out, &json::text(&message.subject))?,
        }
        if let Some(key) = key {
            out.extend_from_slice(br#","key":"#);
            serde_json::to_writer(&mut *out, &key.to_string())?;
        }
        write!(out, r#","published":"{}""#, origin.published.unwrap_or_default())?;
        for (name, number) in [
            (r#","sequence":"#, origin.sequence),
            (r#","attempt":"#, self.attempt.into()),
            (r#","replays":"#, self.replays.into()),
        ] {
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(digits.format(number).as_bytes());
        }
        if self.reprocess {
            out.extend_from_slice(br#","reprocess":true"#);
        }
        out.extend_from_slice(br#","headers":"#);
        serde_json::to_writer(&mut *out, &json::headers(&message.headers))?;
        match json::Data::from(&message.body[..]) {
            json::Data::Data(text) => {
                out.extend_from_slice(br#","data":"#);
                serde_json::to_writer(&mut *out, text)?;
                out.write_all(b"}")
            }
            json::Data::DataBase64(text) => write!(out, r#","data_base64":"{text}"}}"#),
        }
    }
}
