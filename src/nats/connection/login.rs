//! Who the client says it is. Files are read at every connection, so a rotated one is picked up.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::config::{self, Server, Supplied, UserKey};

/// The fields of `CONNECT` that log in. It has no `Debug`, so that no log can show it.
#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub jwt: Option<String>,
    pub nkey: Option<String>,
    /// Of the server's nonce, not yet in base64. A bearer JWT has none.
    pub signature: Option<Vec<u8>>,
}

impl Login {
    /// A user without a password is a token, and so is left out.
    pub fn name(&self) -> Option<String> {
        let of_jwt = |jwt: &String| {
            let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
            let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
            Some(claims["name"].as_str().filter(|name| !name.is_empty()).or(claims["sub"].as_str())?.to_owned())
        };
        let user = self.user.clone().filter(|_| self.password.is_some());
        self.jwt.as_ref().and_then(of_jwt).or(self.nkey.clone()).or(user)
    }
}

pub fn login(settings: &config::Nats, server: &Server, nonce: &[u8]) -> Result<Login, String> {
    let mut login = without_key(settings, server)?;
    let signer = match &settings.user_key {
        None => None,
        Some(UserKey::Creds(creds)) => {
            let creds = read("NATS_CREDS", creds)?;
            let signer = signer("NATS_CREDS", &creds)?;
            login.jwt = Some(jwt("NATS_CREDS", &creds)?);
            Some(signer)
        }
        Some(UserKey::Nkey(seed)) => {
            let signer = signer("NATS_NKEY", &read("NATS_NKEY", seed)?)?;
            login.nkey = Some(signer.public_key());
            Some(signer)
        }
        Some(UserKey::Jwt { jwt: token, seed }) => {
            login.jwt = Some(jwt("NATS_JWT", &read("NATS_JWT", token)?)?);
            seed.as_ref().map(|seed| signer("NATS_SEED", &read("NATS_SEED", seed)?)).transpose()?
        }
    };
    login.signature = signer.map(|signer| signer.sign(nonce)).transpose().map_err(|error| error.to_string())?;
    Ok(login)
}

/// The user, the password and the token. Those in the URL win.
fn without_key(settings: &config::Nats, server: &Server) -> Result<Login, String> {
    let password = || settings.password.as_ref().map(|password| read("NATS_PASSWORD", password)).transpose();
    let token = || settings.token.as_ref().map(|token| read("NATS_TOKEN", token)).transpose();
    let [url_user, url_password] =
        [&server.user, &server.password].map(|part| Some(part.as_ref()?.expose().to_owned()));
    let (user, password, token) = match (url_user, url_password) {
        (Some(user), Some(password)) => (Some(user), Some(password), None),
        (Some(user), None) if settings.password.is_some() => (Some(user), password()?, None),
        (Some(token), None) => (None, None, Some(token)),
        (None, _) => (settings.user.as_ref().map(|user| user.expose().to_owned()), password()?, token()?),
    };
    // As in the `nats` CLI, a user without a password is a token.
    let token = token.or_else(|| user.clone().filter(|_| password.is_none()));
    Ok(Login { user, password, token, ..Login::default() })
}

fn read(setting: &str, supplied: &Supplied) -> Result<String, String> {
    supplied.read().map_err(|why| format!("{setting}: {why}"))
}

fn word<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.split_whitespace().find(|word| word.starts_with(start) && word.len() > 50)
}

fn signer(setting: &str, text: &str) -> Result<nkeys::KeyPair, String> {
    let signer = word(text, "SU").and_then(|seed| nkeys::KeyPair::from_seed(seed).ok());
    signer.ok_or_else(|| format!("{setting} holds no user's seed, which starts with SU and has 58 characters"))
}

fn jwt(setting: &str, text: &str) -> Result<String, String> {
    let jwt = word(text, "eyJ").map(str::to_owned);
    jwt.ok_or_else(|| format!("{setting} holds no JWT, which starts with eyJ; for a seed alone, use NATS_NKEY"))
}

/// Names the setting that a refusal is about.
pub fn remedy(settings: &config::Nats, server: &Server) -> String {
    use config::Nats;
    let remedy = match settings {
        Nats { user_key: Some(UserKey::Creds(_)), .. } => {
            "check NATS_CREDS: the user may have expired, be revoked, or belong to another operator"
        }
        Nats { user_key: Some(UserKey::Nkey(_)), .. } => {
            "check that the server knows the public key of NATS_NKEY; a file with a JWT belongs in NATS_CREDS, and the seed of NATS_JWT in NATS_SEED"
        }
        Nats { user_key: Some(UserKey::Jwt { seed: None, .. }), .. } => {
            "NATS_JWT alone must be a bearer token that is still valid; else set NATS_SEED too"
        }
        Nats { user_key: Some(UserKey::Jwt { .. }), .. } => {
            "check that NATS_SEED is the seed of NATS_JWT; or the user may have expired, be revoked, or belong to another operator"
        }
        _ if server.user.is_some() => "check the login in NATS_URL, which wins over NATS_USER and NATS_TOKEN",
        Nats { user: Some(_), password: Some(_), .. } => {
            "check NATS_USER and NATS_PASSWORD, which win over NATS_JWT and the keys of their context"
        }
        Nats { token: Some(_), .. } => "check NATS_TOKEN",
        Nats { user: Some(_), .. } => "NATS_USER alone is sent as a token; set NATS_PASSWORD too",
        Nats { password: Some(_), .. } => "the password has no user; set NATS_USER too",
        Nats { cert: Some(_), .. } => {
            "check that the name in NATS_CERT is a user of the server, or set NATS_USER and NATS_PASSWORD, or NATS_CREDS"
        }
        _ => {
            "no credentials are set; set NATS_USER and NATS_PASSWORD, NATS_TOKEN, NATS_CREDS, NATS_NKEY, NATS_JWT and NATS_SEED, or NATS_CONTEXT"
        }
    };
    match &settings.context {
        Some(context) => format!("{remedy} (what is not set comes from the nats {context})"),
        None => remedy.into(),
    }
}
