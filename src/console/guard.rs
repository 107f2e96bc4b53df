//! Who may use the console.
//!
//! The token keeps out other users of the machine. The `Host` check keeps out a web page whose
//! name has been pointed at this address, and the `Origin` check any other page.

use std::net::{IpAddr, SocketAddr};

use axum::http::header::{AUTHORIZATION, HOST, HeaderMap, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, Uri};
use sha2::{Digest, Sha256};

use super::error::{ApiError, ApiResult};
use crate::config;

pub struct Guard {
    token: String,
    /// The token was made here, so nobody knows it until it is printed.
    generated: bool,
    proxies: Vec<String>,
    listen_host: String,
    read_only: bool,
}

impl Guard {
    pub fn new(settings: &config::Console, listen: &str, read_only: bool) -> Self {
        let given = settings.token.as_ref().map(|token| token.expose().to_owned());
        Self {
            generated: given.is_none(),
            token: given.unwrap_or_else(|| crate::util::unique_token() + &crate::util::unique_token()),
            proxies: settings.hosts.clone(),
            listen_host: listen.rsplit_once(':').map_or(listen, |(host, _)| host).to_lowercase(),
            read_only,
        }
    }

    /// The token is in the fragment, which a browser sends to no server or proxy.
    pub fn link(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        if self.generated { format!("http://{address}/#token={}", self.token) } else { format!("http://{address}/") }
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    pub fn check_site(&self, headers: &HeaderMap) -> ApiResult<()> {
        let is_proxy = |site: &Authority| self.proxies.iter().any(|name| name.eq_ignore_ascii_case(site.host()));
        let is_ours = |site: &Authority| {
            let name = site.host().to_lowercase();
            name == "localhost" || name == self.listen_host || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        };
        let forbidden = |header| {
            ApiError::new(
                StatusCode::FORBIDDEN,
                format!("this {header} is not the console's; give a reverse proxy's name in REDRIVE_CONSOLE_HOST"),
            )
        };
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.filter(|host| is_ours(host) || is_proxy(host)).ok_or_else(|| forbidden("Host"))?;
        let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
        let origin = Uri::try_from(origin.as_bytes())
            .ok()
            .filter(|uri| uri.scheme().is_some())
            .and_then(|uri| uri.into_parts().authority);
        origin.filter(|origin| *origin == host || is_proxy(origin)).map(drop).ok_or_else(|| forbidden("Origin"))
    }

    pub fn check_token(&self, headers: &HeaderMap) -> ApiResult<()> {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        // Digests are compared, so the time that it takes says nothing of the token.
        if given.is_some_and(|given| Sha256::digest(given) == Sha256::digest(&self.token)) {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; open the link that `redrive console` printed",
        ))
    }

    pub fn check_method(&self, method: &Method) -> ApiResult<()> {
        if self.read_only && method != Method::GET {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "this console is read-only"));
        }
        Ok(())
    }
}
