//! Exports spans over OTLP/HTTP, as the standard `OTEL_*` variables say.
//!
//! The SDK sends them from a thread of its own, and drops what does not fit its queue.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{anyhow, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, Key};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tracing::{info, warn};

use crate::nats::crypto_provider;

/// All that a collector can add to a shutdown.
const LAST_EXPORT: Duration = Duration::from_millis(250);
const DEFAULT_TIMEOUT_MILLIS: u64 = 10_000;

/// Sends its last spans when it is dropped.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// The variables may be meant for the app, so ones that do not suit redrive do not stop it.
    pub fn start() -> Option<Self> {
        if exporter_variable("ENDPOINT").is_none()
            || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.to_lowercase().contains("otlp"))
        {
            return None;
        }
        // reqwest's blocking client must not be made on a thread of tokio's.
        let exporter = std::thread::spawn(exporter).join().unwrap_or_else(|_| Err(anyhow!("its client did not start")));
        let exporter = exporter.inspect_err(|error| warn!("no spans will be exported: {error:#}")).ok()?;
        let mut provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_batch_exporter(Reporting { exporter, is_failing: AtomicBool::new(false) });
        if variable("OTEL_SPAN_LINK_COUNT_LIMIT").is_none() {
            // A batch has one for each message.
            provider = provider.with_max_links_per_span(u32::MAX);
        }
        info!("exporting spans over OTLP");
        Some(Self(provider.build()))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.0
            .tracer_with_scope(InstrumentationScope::builder("redrive").with_version(env!("CARGO_PKG_VERSION")).build())
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(LAST_EXPORT);
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The one for traces comes before the one for all signals.
fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn resource() -> Resource {
    let given = Resource::builder().build();
    match given.get(&Key::new("service.name")) {
        Some(name) if !name.as_str().starts_with("unknown_service") => given,
        _ => Resource::builder().with_service_name("redrive").build(),
    }
}

fn exporter() -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let protocol = match exporter_variable("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => bail!(
            "OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}; give http/protobuf or http/json, and the collector's HTTP port, usually 4318"
        ),
    };
    // The exporter would fall back to localhost.
    let endpoint = exporter_variable("ENDPOINT").and_then(|endpoint| url::Url::parse(&endpoint).ok());
    if !endpoint.is_some_and(|endpoint| ["http", "https"].contains(&endpoint.scheme())) {
        bail!("OTEL_EXPORTER_OTLP_ENDPOINT is not a URL such as http://collector:4318");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let tls = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let timeout = exporter_variable("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(DEFAULT_TIMEOUT_MILLIS);
    let client = reqwest::blocking::Client::builder()
        .tls_backend_preconfigured(tls)
        .timeout((timeout > 0).then(|| Duration::from_millis(timeout)));
    Ok(opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_http_client(client.build()?)
        .with_protocol(protocol)
        .build()?)
}

/// Logs when exports begin to fail, and when they work again.
#[derive(Debug)]
struct Reporting {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        match (&result, self.is_failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                warn!(
                    "spans are being dropped ({error}); check the collector, and OTEL_EXPORTER_OTLP_ENDPOINT. Messages are not affected"
                );
            }
            (Ok(()), true) => info!("spans are exported again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
