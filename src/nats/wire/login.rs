//! What the client says in `CONNECT`. Credentials are read at every connection, so a rotated file is picked up.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::config::{self, Secret, Server};

pub fn login(settings: &config::Nats, server: &Server, name: &str, nonce: &str) -> Result<Value, String> {
    let (user, password, token) = match (&server.user, &server.password) {
        (Some(user), Some(password)) => (Some(user.expose()), Some(password), None),
        (Some(user), None) if settings.password.is_some() => (Some(user.expose()), settings.password.as_ref(), None),
        (Some(token), None) => (None, None, Some(token)),
        (None, _) => (settings.user.as_deref(), settings.password.as_ref(), settings.token.as_ref()),
    };
    // As in the `nats` CLI, a user without a password is a token.
    let token = token.map(Secret::expose).or(user.filter(|_| password.is_none()));
    let mut login = json!({
        "name": name, "lang": "rust", "version": env!("CARGO_PKG_VERSION"),
        "protocol": 1, "verbose": false, "pedantic": false, "echo": true, "headers": true, "no_responders": true,
        "user": user, "pass": password.map(Secret::expose), "auth_token": token,
    });
    let (setting, source) = match (&settings.creds, &settings.nkey) {
        (Some(creds), _) => ("NATS_CREDS", creds.expose()),
        (_, Some(nkey)) => ("NATS_NKEY", nkey.expose()),
        (None, None) => return Ok(login),
    };
    let text = match config::values::holds_a_seed(source) {
        true => source.to_owned(),
        false => config::read_text(Path::new(source)).map_err(|why| format!("{setting}: {source}: {why}"))?,
    };
    let word = |start: &str| text.split_whitespace().find(|word| word.starts_with(start) && word.len() > 50);
    let key = word("SU").and_then(|seed| nkeys::KeyPair::from_seed(seed).ok());
    let key = key.ok_or_else(|| format!("{setting} holds no user's seed, which starts with SU"))?;
    if settings.creds.is_some() {
        login["jwt"] = word("eyJ").ok_or("NATS_CREDS holds no JWT; for a seed alone, use NATS_NKEY")?.into();
    } else {
        login["nkey"] = key.public_key().into();
    }
    login["sig"] = BASE64_URL_SAFE_NO_PAD.encode(key.sign(nonce.as_bytes()).map_err(|error| error.to_string())?).into();
    Ok(login)
}

/// Names the setting that a refusal is about.
pub fn remedy(settings: &config::Nats, server: &Server) -> String {
    use config::Nats;
    let remedy = match settings {
        Nats { creds: Some(_), .. } => {
            "check NATS_CREDS: the user may have expired, be revoked, or belong to another operator"
        }
        Nats { nkey: Some(_), .. } => {
            "check that the server knows the public key of NATS_NKEY; a file with a JWT belongs in NATS_CREDS"
        }
        _ if server.user.is_some() => "check the login in NATS_URL, which wins over NATS_USER and NATS_TOKEN",
        Nats { user: Some(_), password: Some(_), .. } => "check NATS_USER and NATS_PASSWORD",
        Nats { token: Some(_), .. } => "check NATS_TOKEN",
        Nats { user: Some(_), .. } => "NATS_USER alone is sent as a token; set NATS_PASSWORD too",
        Nats { password: Some(_), .. } => "the password has no user; set NATS_USER too",
        Nats { cert: Some(_), .. } => {
            "check that the name in NATS_CERT is a user of the server, or set NATS_USER and NATS_PASSWORD, or NATS_CREDS"
        }
        _ => {
            "no credentials are set; set NATS_USER and NATS_PASSWORD, NATS_TOKEN, NATS_CREDS, NATS_NKEY or NATS_CONTEXT"
        }
    };
    match &settings.context {
        Some(context) => format!("{remedy} (what is not set comes from the nats {context})"),
        None => remedy.into(),
    }
}
