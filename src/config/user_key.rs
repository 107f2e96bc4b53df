//! The key that a user logs in with, and which wins where several are set.

use super::catalog::Setting;
use super::reader::Reader;
use super::source::Source;
use super::supplied::{self, Supplied};

#[derive(Clone, Debug)]
pub enum UserKey {
    Creds(Supplied),
    Nkey(Supplied),
    /// Without a seed, it is a bearer token.
    Jwt {
        jwt: Supplied,
        seed: Option<Supplied>,
    },
}

impl UserKey {
    /// In the order of the `nats` CLI. As there, one that loses is not read.
    pub(super) fn read(read: &mut Reader<'_>) -> Option<Self> {
        let environment = read.environment();
        let [user, password, creds, nkey] =
            [Setting::NatsUser, Setting::NatsPassword, Setting::NatsCreds, Setting::NatsNkey]
                .map(|one| read.found(one));
        let has_password = user.and(password).is_some();
        let is_alone = user.or(creds).or(nkey).or(read.found(Setting::NatsJwt)).is_none();
        if is_alone && read.found(Setting::NatsSeed).is_some() {
            read.report(
                "NATS_SEED signs for NATS_JWT, which is not set; set that too, or give a seed alone as NATS_NKEY",
            );
        }
        let mut key = |setting| read.optional(setting, |text| supplied::key(text, environment));
        match (creds, nkey) {
            // These go beside a password, since an auth callout may want both.
            (Some(_), _) => key(Setting::NatsCreds).map(Self::Creds),
            (_, Some(nkey)) if !(has_password && matches!(nkey.source, Source::Context(_))) => {
                key(Setting::NatsNkey).map(Self::Nkey)
            }
            _ if has_password => None,
            _ => Some(Self::Jwt { jwt: key(Setting::NatsJwt)?, seed: key(Setting::NatsSeed) }),
        }
    }
}
