//! The metrics and the status tell consumers apart.

use super::*;
use crate::admin::Admin;
use crate::monitoring::{scrape, wait_for};

#[tokio::test]
async fn each_consumer_has_its_series_from_the_start_and_its_row() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    add_shipping(&rig).await;
    rig.app.answer(|request| Reply::status(if request.path.ends_with(CONSUMER) { 422 } else { 200 }));
    let _process = admin.on(run(&rig, BOTH)).start().await;
    let dead = |name| format!(r#"redrive_dead_letters_total{{consumer="{name}",reason="rejected",stream="ORDERS"}}"#);
    assert_eq!(scrape(&admin).await[&dead(CONSUMER)], 0.0);
    rig.publish("an order").await;
    let expected = [
        (&*dead(CONSUMER), 1),
        (&dead("shipping"), 0),
        (r#"redrive_deliveries_total{consumer="shipping",outcome="accepted",stream="ORDERS"}"#, 1),
        (r#"redrive_backlog{consumer="shipping",stream="ORDERS"}"#, 0),
        (r#"redrive_ready{consumer="billing",stream="ORDERS"}"#, 1),
        ("redrive_dlq_messages", 1),
    ];
    wait_for(&admin, &expected).await;
    let rows = rig.redrive(&["status", "--json"]).exits(0).await.json_lines();
    for rows in [&rows, admin.status().await.as_array().unwrap()] {
        assert_eq!([&rows[0]["consumer"], &rows[1]["consumer"]], [CONSUMER, "shipping"]);
        assert_eq!(column(rows, "dead_letters"), [1, 0]);
    }
}

#[tokio::test]
async fn a_list_of_one_has_the_shape_of_one() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let _process = admin.on(run(&rig, "ORDERS/billing")).start().await;
    wait_for(&admin, &[("redrive_ready", 1), (r#"redrive_dead_letters_total{reason="failed"}"#, 0)]).await;
    assert_eq!(admin.status().await["consumer"], CONSUMER);
}
