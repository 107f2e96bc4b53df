//! Accounts whose limits are for streams with some number of replicas only.

use nkeys::KeyPair;

use super::*;
use crate::connect::keys::jwt;

struct Tiered {
    js: JetStream,
    user: String,
    nodes: Vec<Server>,
    _routes: [Port; 3],
}

impl Tiered {
    /// A cluster with the usual stream and consumer, in an account that has one tier.
    async fn new(replicas: u32, disk_storage: u64) -> Self {
        let (operator, system, account) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
        let tier = json!({"disk_storage": disk_storage, "streams": -1, "consumer": -1});
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1,
            "tiered_limits": {format!("R{replicas}"): tier},
        });
        let accounts = json!({
            system.public_key(): jwt(&operator, &system, json!({"type": "account"})),
            account.public_key(): jwt(&operator, &account, json!({"type": "account", "limits": limits})),
        });
        let (trusted, system) = (jwt(&operator, &operator, json!({"type": "operator"})), system.public_key());
        let config = format!(
            "operator: {trusted:?}\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload: {accounts:#}"
        );
        let (nodes, _routes) = cluster(|_| config.clone()).await;
        let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1, "bearer_token": true});
        let user = jwt(&account, &KeyPair::new_user(), claims);
        let login = ConnectOptions::with_jwt(user.clone(), |_| async { Ok(Vec::new()) });
        let js = JetStream::connect(&nodes[0].url(), login).await;
        add_stream_to_cluster(&js, replicas).await;
        js.add_consumer(STREAM, CONSUMER, json!({})).await;
        Self { js, user, nodes, _routes }
    }

    fn redrive(&self, args: &[&str]) -> Redrive {
        Redrive::new(args).env("NATS_URL", self.nodes[0].url()).env("NATS_JWT", &self.user)
    }
}

async fn works_in_the_only_tier(replicas: u32, other: &str) {
    let (tiered, app) = (Tiered::new(replicas, 100 * MIB).await, App::unix().await);
    let refused = tiered.redrive(&["setup", "--dlq-replicas", other]).exits(1).await;
    assert_contains(&refused.stderr(), &[&format!("no tier R{other}"), &format!("REDRIVE_DLQ_REPLICAS to {replicas}")]);

    app.answer(|_| Reply::status(422));
    let _sidecar =
        tiered.redrive(&["run", "--stream", STREAM, "--consumer", CONSUMER, "--app", &app.url()]).start().await;
    tiered.js.publish(SUBJECT, &[], "bad").await;
    tiered.js.wait_until_drained(STREAM, CONSUMER).await;
    assert_eq!(tiered.redrive(&["dlq", "ls", "--json"]).exits(0).await.json_lines().len(), 1);
    eventually("both advisory consumers", async || {
        let names = tiered.js.try_api(&format!("CONSUMER.NAMES.{ADVISORIES}"), Value::Null).await;
        names.is_some_and(|names| names["total"] == 2)
    })
    .await;
    assert_eq!(of_own_streams(&tiered.js, "num_replicas").await, [replicas; 3]);
}

#[tokio::test]
async fn an_account_with_only_the_tier_r1_gets_one_replica() {
    works_in_the_only_tier(1, "3").await;
}

#[tokio::test]
async fn an_account_with_only_the_tier_r3_is_listed_through_a_replicated_consumer() {
    works_in_the_only_tier(3, "1").await;
}

#[tokio::test]
async fn the_doctor_reads_the_streams_tier() {
    let tiered = Tiered::new(1, MIB).await;
    tiered.js.publish(SUBJECT, &[], vec![0; 990_000]).await;
    eventually("the doctor to see the tier nearly full", async || {
        let mut doctor = tiered.redrive(&["doctor", "--window", "3s", "--json"]).spawn();
        doctor.wait().await;
        doctor.stdout().contains("of 1.0 MiB are used in the account's R1 file storage")
    })
    .await;
}
