//! `redrive demo`: the real sidecar, between a throwaway server and a small app.

mod server;
mod shop;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::net::TcpListener;

use super::connect::connect;
use super::exit::Exit;
use super::output::{Format, Output};
use super::{dlq, serve};
use crate::cli::sending;
use crate::config::{Config, Pairs, Scope, Setting, Sources};
use crate::dlq::{Plan, Selection};
use crate::message::Headers;
use crate::nats::{JetStream, UNTIL_ANSWERED, retry};
use crate::replay::{Options, Replay, Source};
use crate::store::{Dlq, ReplayStream};
use crate::telemetry::{ProcessTelemetry, Role};
use crate::util::http;
use server::Server;
use shop::{Counts, Order, Shop};

const TEXT: Format = Format { json: false };

#[derive(clap::Args)]
pub struct Args {
    /// Keep it running with live traffic, and open the web console
    #[arg(long)]
    console: bool,
    #[command(flatten)]
    options: super::console::Args,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let stop = serve::stop_signal()?;
    let folder =
        tempfile::Builder::new().prefix("redrive-demo-").tempdir().context("cannot make a temporary folder")?;
    let server = Server::start(folder.path()).await?;
    let result = tokio::select! {
        result = async {
            let demo = Demo::set_up(server.url()).await?;
            if args.console { demo.run_with_console(&args.options).await } else { demo.run_scripted().await }
        } => result,
        () = stop => Ok(()),
    };
    server.stop().await;
    result.map(|()| Exit::Fine)
}

struct Demo {
    config: Config,
    js: JetStream,
    dlq: Dlq,
    replays: ReplayStream,
    shop: Arc<Shop>,
}

impl Demo {
    /// None of the user's settings apply: the demo touches nothing but its own server.
    async fn set_up(url: &str) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let app = format!("http://{}", listener.local_addr()?);
        let settings = [
            (Setting::NatsUrl, url),
            (Setting::App, &app),
            (Setting::Stream, "ORDERS"),
            (Setting::Consumer, "billing"),
            (Setting::CreateConsumer, "true"),
            (Setting::MaxAttempts, "3"),
            (Setting::Backoff, "200ms"),
        ];
        let sources = Sources::gather(
            settings.map(|(setting, value)| (setting.key().to_owned(), value.to_owned())).into(),
            &Pairs::new(),
        );
        let config = crate::config::parse(&sources, &[])?;
        let js = connect(&config).await?;
        js.call::<IgnoredAny>("STREAM.CREATE.ORDERS", &json!({ "name": "ORDERS", "subjects": ["orders.>"] })).await?;
        let shop = Arc::new(Shop::default());
        tokio::spawn(http::serve(listener, shop.clone().router()));
        let (telemetry, own) = (ProcessTelemetry::new(Role::Run, &config)?, (js.clone(), config.clone()));
        let sidecar = telemetry.parts[0].clone();
        sidecar.lock().js = Some(js.clone());
        let serving = tokio::spawn(async move {
            crate::sidecar::process::serve(&own.0, &own.1, &telemetry, std::future::pending()).await
        });
        while sidecar.status().unready.is_some() {
            if serving.is_finished() {
                return Err(serving.await?.err().unwrap_or(anyhow::anyhow!("the sidecar has stopped")));
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        Ok(Self {
            dlq: Dlq::new(&js, &config.streams),
            replays: ReplayStream::new(&js, &config.streams),
            js,
            shop,
            config,
        })
    }

    async fn run_scripted(&self) -> anyhow::Result<()> {
        say("A throwaway NATS server is running, and redrive feeds its ORDERS stream to a small billing app.")?;
        say("\n1. Twenty orders arrive. Most are good, two fail once, and three can never be billed.")?;
        self.publish((1..=20).map(Order::mixed)).await?;
        let dead = self.wait_until_drained().await?;
        let Counts { billed, billed_on_retry: retried, .. } = self.shop.counts();
        say(format!(
            "   {billed} were billed, {retried} of them on a retry. {dead} are dead letters, kept whole with the app's error:"
        ))?;
        say("\n$ redrive dlq ls")?;
        dlq::list::print(&self.dlq, &Selection::default(), TEXT, false).await?;
        self.outage().await?;
        self.replay().await?;
        say("\nThat is all. The server and its data are removed.")
    }

    async fn run_with_console(&self, options: &super::console::Args) -> anyhow::Result<()> {
        self.js
            .put_consumer("ORDERS", "shipping", &json!({ "durable_name": "shipping", "ack_policy": "explicit" }))
            .await?;
        self.publish((1..=600).map(Order::mixed)).await?;
        self.wait_until_drained().await?;
        self.shop.add_chf_rate();
        say(
            "Orders keep arriving. Billing had a bug with francs, now fixed, so those can be replayed. Nobody serves shipping.",
        )?;
        let traffic = async {
            for order in 601.. {
                let kind = if order % 300 == 7 { Order::mixed } else { Order::good };
                retry(UNTIL_ANSWERED, || self.publish([kind(order)].into_iter())).await?;
                tokio::time::sleep(Duration::from_millis(fastrand::u64(20..180))).await;
            }
            Ok(())
        };
        let config = Config { scope: Scope::default(), ..self.config.clone() };
        tokio::try_join!(traffic, super::console::serve(options, &self.js, &config)).map(drop)
    }

    async fn outage(&self) -> anyhow::Result<()> {
        say("\n2. The app's database goes down for three seconds, and 200 good orders arrive. Each try gets a 500.")?;
        let Counts { billed, failed, .. } = self.shop.counts();
        let dead = self.wait_until_drained().await?;
        self.shop.set_database_down(true);
        self.publish((101..=300).map(Order::good)).await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
        self.shop.set_database_down(false);
        let failed = self.shop.counts().failed - failed;
        say(format!(
            "   A plain consumer would spend all 600 attempts. redrive saw an outage, and made {failed} requests."
        ))?;
        let dead = self.wait_until_drained().await? - dead;
        let billed = self.shop.counts().billed - billed;
        say(format!("   The database is back: {billed} were billed, and {dead} became dead letters."))
    }

    async fn replay(&self) -> anyhow::Result<()> {
        say("\n3. Someone adds the missing exchange rate, and sends those orders again, to the billing app alone.")?;
        self.shop.add_chf_rate();
        say("\n$ redrive dlq replay --error CHF --yes")?;
        let plan =
            Plan::make(&self.dlq, &Selection { error: Some("CHF".into()), ..Selection::default() }, |_| true).await?;
        let replay = Replay::prepare(&self.dlq, &self.replays, (Source::Dlq, plan), Options::default()).await?;
        let totals = sending::send(&replay, std::future::pending()).await;
        sending::report(&replay, &totals, TEXT, &())?;
        sending::exit(&replay, totals)?;
        say("\n$ redrive dlq stats")?;
        dlq::stats::print(&self.dlq, &self.replays, &Selection::default(), TEXT).await
    }

    async fn publish(&self, orders: impl Iterator<Item = Order>) -> anyhow::Result<()> {
        for order in orders {
            self.js.publish("orders.created", &Headers::default(), serde_json::to_vec(&order)?.into()).await?;
        }
        Ok(())
    }

    /// Waits until every order is billed or dead, and returns how many dead letters there are.
    async fn wait_until_drained(&self) -> anyhow::Result<u64> {
        let wait = async {
            while self.js.consumer("ORDERS", "billing").await?.is_some_and(|info| info.unfinished() > 0) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(self.js.stream(&self.dlq.stream).await?.map_or(0, |info| info.state.messages))
        };
        tokio::time::timeout(Duration::from_secs(20), wait)
            .await
            .context("the demo got stuck; REDRIVE_LOG=debug shows why")?
    }
}

fn say(line: impl Display) -> anyhow::Result<()> {
    let mut out = Output::new();
    out.line(line)?;
    out.flush()
}
