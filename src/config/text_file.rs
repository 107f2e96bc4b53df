//! Reads a small text file, as editors and shells save it.

use std::io::Read;
use std::path::Path;

pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;
pub(super) const TOO_LARGE: &str = "it is larger than 1 MiB; check the path";

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read it: {error}; check the path"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(TOO_LARGE.into());
    }
    Ok(bytes)
}

/// The file is in UTF-8 or, with a byte-order mark, UTF-16.
pub fn read_text(path: &Path) -> Result<String, String> {
    let (bytes, mut text) = (read_bytes(path)?, String::new());
    crate::util::text::decode(&bytes[..]).read_to_string(&mut text).map_err(|_| "it is not text; save it as UTF-8")?;
    Ok(text)
}
