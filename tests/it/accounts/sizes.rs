//! Limits on bytes, and on the kind of storage.

use super::*;

async fn sizes(rig: &Rig) -> Vec<u64> {
    of_own_streams(&rig.js, "max_bytes").await.iter().map(|size| size.as_u64().expect("a size")).collect()
}

async fn requiring_sizes(limits: &str) -> Rig {
    rig(&account(&format!("max_bytes_required: true, {limits}")), json!({"max_bytes": MIB})).await
}

#[tokio::test]
async fn required_sizes_are_a_share_of_what_others_have_not_reserved() {
    let rig = requiring_sizes("max_file: 1GB").await;
    rig.js.add_stream("BALLAST", "ballast", json!({"max_bytes": 923 * MIB})).await;
    let sidecar = rig.sidecar().start().await;
    dies_and_is_replayed(&rig).await;
    let sizes = sizes(&rig).await;
    assert!(sizes[0] == 100 * MIB / 8 && sizes.iter().sum::<u64>() < 100 * MIB / 3, "{sizes:?}");
    assert_contains(&sidecar.stderr(), &["max_bytes_required, so REDRIVE_DLQ was created with a limit of 12.5 MiB"]);
    assert_eq!(of_own_streams(&rig.js, "discard").await, ["new", "new", "old"]);
}

#[tokio::test]
async fn required_sizes_fit_a_small_server_and_leave_it_room() {
    let config =
        format!("jetstream {{ store_dir: store, max_file_store: 64MB }}\n{}", account("max_bytes_required: true"));
    let rig = rig(&config, json!({"max_bytes": MIB})).await;
    rig.redrive(&["setup"]).exits(0).await;
    assert!(sizes(&rig).await.iter().sum::<u64>() <= 32 * MIB);
}

#[tokio::test]
async fn the_largest_size_of_a_stream_is_kept_to_or_named() {
    let rig = requiring_sizes("max_file: 1GB, disk_max_stream_bytes: 4MB").await;
    let refused = rig.redrive(&["setup", "--dlq-max-bytes", "5MiB"]).exits(1).await;
    assert_contains(&refused.stderr(), &["disk_max_stream_bytes", "REDRIVE_DLQ_MAX_BYTES to at most 4194304"]);
    rig.redrive(&["setup", "--dlq-max-bytes", "4194304"]).exits(0).await;
    assert_eq!(sizes(&rig).await, [4 * MIB; 3]);
}

#[tokio::test]
async fn a_dlq_larger_than_the_account_is_refused_with_what_is_left() {
    let rig = requiring_sizes("max_file: 100MB").await;
    let refused = rig.sidecar().env("REDRIVE_DLQ_MAX_BYTES", "100MiB").exits(1).await;
    assert_contains(&refused.stderr(), &["99.0 MiB of file storage left", "max_file", "REDRIVE_DLQ_MAX_BYTES"]);
}

#[tokio::test]
async fn the_nack_resources_can_be_made_to_fit_an_account_that_requires_sizes() {
    let rig = requiring_sizes("max_file: 150MB").await;
    let nack = ["setup", "--print", "nack", "--json", "--max-bytes-required", "--dlq-max-bytes", "100MiB"];
    for item in Redrive::new(&nack).exits(0).await.report()["items"].as_array().unwrap() {
        let spec = &item["spec"];
        let config = json!({"max_bytes": spec["maxBytes"], "subjects": spec["subjects"], "discard": spec["discard"]});
        rig.js.add_stream(spec["name"].as_str().unwrap(), "", config).await;
    }
    assert_eq!(sizes(&rig).await, [100 * MIB, 100 * MIB / 8, 100 * MIB / 32]);
}

#[tokio::test]
async fn without_file_storage_memory_is_used_only_when_asked_for_and_with_a_warning() {
    let server = "jetstream { store_dir: store, max_file_store: 0, max_memory_store: 64MB }".to_owned();
    for (config, limit) in [(server, "max_file_store"), (account("max_file: 0, max_mem: 64MB"), "max_file, or")] {
        let rig = rig(&config, json!({"storage": "memory"})).await;
        let refused = rig.sidecar().exits(1).await;
        assert_contains(&refused.stderr(), &["no file storage", limit, "REDRIVE_DLQ_STORAGE=memory"]);
        let sidecar = rig.sidecar().env("REDRIVE_DLQ_STORAGE", "memory").start().await;
        dies_and_is_replayed(&rig).await;
        assert_eq!(of_own_streams(&rig.js, "storage").await, ["memory"; 3]);
        assert_contains(&sidecar.stderr(), &["REDRIVE_DLQ has memory storage"]);
    }
}

#[tokio::test]
async fn a_cluster_without_room_is_not_taken_for_one_that_lacks_servers() {
    let (nodes, _routes) = cluster(|_| "jetstream { store_dir: store, max_file_store: 64MB }".into()).await;
    let js = JetStream::connect(&nodes[0].url(), ConnectOptions::new()).await;
    add_stream_to_cluster(&js, 3).await;
    let setup = Redrive::new(&["setup", "--dlq-max-bytes", "1GiB"]).env("NATS_URL", nodes[0].url());
    assert_contains(&setup.exits(1).await.stderr(), &["max_file_store", "REDRIVE_DLQ_MAX_BYTES"]);
    assert_eq!(js.api("STREAM.NAMES", Value::Null).await["streams"], json!([STREAM]));
}

#[tokio::test]
async fn advisories_that_a_full_stream_dropped_unread_are_warned_of() {
    let rig = requiring_sizes("max_file: 100MB").await;
    let mut first = rig.watcher().start().await;
    first.stop().await;
    rig.js.update_stream("REDRIVE_ADVISORIES", json!({"max_bytes": 8192})).await;
    for _ in 0..60 {
        rig.publish("given up").await;
        rig.js.terminate(STREAM, CONSUMER).await;
    }
    let mut second = rig.watcher().start().await;
    assert_contains(
        &second.wait_for_log("may have dropped").await,
        &["nats stream edit REDRIVE_ADVISORIES --max-bytes"],
    );
    assert!(!first.stderr().contains("may have dropped"));
}
