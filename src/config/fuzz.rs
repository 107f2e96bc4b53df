use super::catalog::{CONFIG_KEY, Setting};
use super::{Pairs, Sources, context, file, parse, redacted};
use crate::fuzz::run;
use crate::message::subject;

/// These would have a made-up path opened.
const PATHS: &[Setting] = &[
    Setting::NatsContext,
    Setting::NatsCreds,
    Setting::NatsNkey,
    Setting::NatsJwt,
    Setting::NatsSeed,
    Setting::NatsCert,
    Setting::NatsKey,
    Setting::NatsCa,
];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "ms", "ns", "years", "EiB", "/s", "{subject}", "unix://", "http://", "tls://", "[::1]", "none", "[[a]]", "\"\"\"", "~/",
    "M", "$A", "${", "%i", " #", "\u{feff}", "“",
];

fn is_setting(key: &str) -> bool {
    Setting::ALL.iter().any(|setting| setting.key() == key)
}

/// Whether these settings are accepted. If so, they can be used; if not, a reason is given.
fn accepts(mut pairs: Pairs) -> bool {
    pairs.retain(|key, _| key != CONFIG_KEY && !key.ends_with("_file") && PATHS.iter().all(|path| path.key() != key));
    for setting in Setting::ALL {
        pairs.get(setting.key()).map(|text| redacted(*setting, text));
    }
    let config = match parse(&Sources::gather(pairs, &Pairs::new()), &[]) {
        Ok(config) => config,
        Err(invalid) => {
            assert!(!invalid.to_string().is_empty());
            return false;
        }
    };
    assert!(subject::is_pattern(&config.streams.namespace.subject(config.scope.tokens())));
    assert!(config.app.batch > 0 && config.sidecar.concurrency > 0 && !config.sidecar.backoff.is_empty());
    for wait in config.sidecar.backoff.iter().chain([&config.app.timeout, &config.sidecar.outage_grace]) {
        assert!(i64::try_from(wait.as_nanos() * 2).is_ok());
    }
    true
}

#[test]
fn a_value_is_usable_or_refused() {
    let defaults = Setting::ALL.iter().map(|setting| setting.row()).filter(|row| !row.default.is_empty());
    let mut samples: Vec<String> = defaults.map(|row| format!("{}={}", row.key, row.default)).collect();
    #[rustfmt::skip]
    samples.extend([
        "app=http://127.0.0.1:8080/in/{subject}?a=1", "app=unix:///run/app.sock", "rate=100/s", "rate=1.5/2m",
        "nats_url=nats://a:b@one:4222,nats://two", "filter=a.*,b.>", "admin_addr=:9090", "stream=ORDERS",
        "dlq_max_bytes=1.5GiB", "dlq_max_age=30d", "health_path=/up/{consumer}", "consumers=A/b,C/d",
    ].map(String::from));
    run("setting values", &samples, WORDS, |line| {
        let line = String::from_utf8_lossy(line);
        let known = line.split_once('=').filter(|(key, _)| is_setting(key));
        known.is_some_and(|(key, value)| accepts([(key.to_owned(), value.to_owned())].into()))
    });
}

#[test]
fn a_settings_file_is_usable_or_refused() {
    let samples = [
        "consumer = 2031\nreject_status = [400, 422]\napp = \"unix:///a\" # b\n[nats]\nurl = 'nats://x:4222'\n",
        "timeout = \"30s\"\ndlq = { replicas = 3, max.age = \"1d\" }\nbatch = 10\n",
        "batch = 2\n[[consumers]]\nstream = 'A'\nconsumer = 'b'\n",
    ];
    run("settings files", &samples, WORDS, |text| match file::parse(&String::from_utf8_lossy(text)) {
        Ok(file::File { pairs, .. }) => {
            assert!(pairs.keys().all(|key| key.len() <= file::MAX_KEY_BYTES));
            accepts(pairs)
        }
        Err(_) => false,
    });
}

#[test]
fn a_context_gives_only_known_settings() {
    let samples = [r#"{"url":"nats://x:4222","user":"a","password":"b","creds":"~/c","inbox_prefix":"_A","nsc":""}"#];
    let file = tempfile::NamedTempFile::new().unwrap();
    run("contexts", &samples, WORDS, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        let Ok(pairs) = context::read(file.path().to_str().unwrap(), &Pairs::new()) else { return false };
        assert!(pairs.keys().all(|key| is_setting(key)));
        accepts(pairs)
    });
}
