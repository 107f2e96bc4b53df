//! A duration, a rate, a size or a time is never read as something else.

use crate::console::Console;
use crate::support::*;

#[tokio::test]
async fn what_has_two_readings_is_refused_with_the_remedy() {
    for (args, remedy) in [
        (&["config", "--dlq-max-age", "1M"][..], "30d"),
        (&["config", "--nats-timeout", "1M30s"], "30d"),
        (&["config", "--backoff", "1s,2M"], "30d"),
        (&["config", "--rate", "600/M"], "30d"),
        (&["dlq", "replay", "--all", "--rate", "600/2M"], "30d"),
        (&["doctor", "--window", "1M"], "30d"),
        (&["dlq", "ls", "--since", "1M"], "30d"),
        (&["config", "--timeout", "1 5s"], "unit"),
        (&["config", "--timeout", "1,5s"], "1.5s"),
        (&["config", "--backoff", "1,5s"], "0.5s"),
        (&["config", "--dlq-max-age", "30ms"], "100ms"),
    ] {
        assert_contains(&Redrive::new(args).exits(2).await.stderr(), &[args[args.len() - 2], remedy]);
    }
}

#[tokio::test]
async fn a_year_and_a_size_reach_the_server_as_documented() {
    let rig = Rig::new().await;
    rig.redrive(&["setup", "--dlq-max-age", "1Y", "--dlq-max-bytes", "64Mi"]).exits(0).await;
    let expected = json!({"max_age": nanos(365 * 86_400_000), "max_bytes": 64 << 20});
    assert_fields(&rig.js.stream(DLQ).await["config"], expected);
}

#[tokio::test]
async fn a_value_that_is_too_small_to_be_likely_gets_a_warning() {
    let config = Redrive::new(&["config", "--dlq-max-age", "6m", "--memory", "2048"]).exits(0).await;
    assert_contains(&config.stderr(), &["m is minutes", "counts bytes"]);
    assert_contains(&Redrive::new(&["config", "--backoff", "0,5s"]).exits(0).await.stderr(), &["two waits", "0.5s"]);
    let config = Redrive::new(&["config", "--dlq-max-age", "0", "--memory", "2MiB", "--backoff", "0,1s,5s"]);
    assert_eq!(config.exits(0).await.stderr(), "");
}

#[tokio::test]
async fn rm_deletes_nothing_for_a_time_that_may_be_a_slip() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    for (until, cause) in
        [("1M", "month"), ("0", "2h"), ("-2h", "no sign"), ("2026-03-01 09:30", "zone"), ("2200-01-01", "future")]
    {
        let failed = rig.redrive(&["dlq", "rm", "--yes", "--until", until]).exits(2).await;
        assert_contains(&failed.stderr(), &[cause]);
    }
    assert_contains(&rig.redrive(&["dlq", "ls", "--since=1h", "--until=2h"]).exits(0).await.stderr(), &["swap"]);
    assert_eq!(rig.redrive(&["dlq", "ls", "--json", "--until=2200-01-01"]).exits(0).await.json_lines().len(), 1);

    rig.redrive(&["dlq", "rm", "--yes", "--since=1h", "--until=2200-01-01"]).exits(0).await;
    rig.wait_for_dead_letters(0).await;
}

#[tokio::test]
async fn the_console_reads_times_as_the_commands_do() {
    let rig = Rig::new().await;
    let console = Console::start(rig.redrive(&["console"])).await;
    let link = url::Url::parse(&console.link).unwrap();
    let address = link.socket_addrs(|| None).unwrap()[0];
    let bearer = link.fragment().unwrap().replace("token=", "Bearer ");
    for (call, cause) in [
        ("POST /api/delete?until=1M", "month"),
        ("POST /api/delete?until=2026-03-01T09:30", "zone"),
        ("POST /api/delete?until=2200-01-01", "future"),
        ("POST /api/delete?since=1h&until=2h", "swap"),
    ] {
        let answer = http(address, call, &[("authorization", &bearer)], "").await;
        assert_contains(answer.json(400)["error"].as_str().unwrap(), &[cause]);
    }
}
