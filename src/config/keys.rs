//! Recognises a key wherever it was pasted.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;

/// Whether some of this is a seed, a JWT or PEM: whole or cut short, as it is or in base64.
pub fn holds_a_key(text: &str) -> bool {
    text.contains("-----BEGIN") || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_key)
}

fn is_key(word: &str) -> bool {
    if word.len() < 20 {
        return false;
    }
    // A long name in capitals may start as a seed does, but is unlikely to have a seed's digits too.
    let is_seed = ["SUA", "SAA", "SOA"].iter().any(|start| word.starts_with(start))
        && word.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'))
        && (word.len() > 50 || word.contains(|c: char| c.is_ascii_digit()));
    let decoded = || BASE64_STANDARD_NO_PAD.decode(&word[..word.len() / 4 * 4]).unwrap_or_default();
    is_seed || word.starts_with("eyJ") || holds_a_key(&String::from_utf8_lossy(&decoded()))
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn a_key_is_found_in_any_wrapping_and_a_long_name_is_not_one() {
        let seed = nkeys::KeyPair::new_user().seed().unwrap();
        for key in [&*seed, "eyJ0eXAiOiJKV1QiLCJhbGciOiJlZDI1NTE5In0.e30.c2ln", "-----BEGIN PRIVATE KEY-----"] {
            let once = BASE64_STANDARD.encode(key);
            for text in [key.into(), format!("{key:?}"), format!("data:;base64,{once}"), BASE64_STANDARD.encode(once)] {
                assert!(holds_a_key(&text), "{text}");
            }
        }
        for name in ["SUBSCRIPTIONEVENTS2PRODUCTION", "SAASTENANTEVENTSEUROPE", "9f86d081884c7d659a2feaa0c55ad015"] {
            assert!(!holds_a_key(name), "{name}");
        }
    }
}
