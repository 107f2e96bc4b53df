//! `REDRIVE_TOTAL_RATE`. How closely it is kept is measured in the simulation and the benchmark.

use std::time::Duration;

use crate::permissions::{Rights, SCOPED, expect_no_violation, locked, login};
use crate::support::*;

#[tokio::test]
async fn sidecars_share_one_rate_under_the_released_permissions_as_they_go() {
    let rig = locked(&[("run", Rights::Released.of("run", SCOPED).await)]).await;
    rig.create(json!({}), json!({"ack_wait": nanos(2000)})).await;
    Rights::Released.setup(&rig).await;
    rig.publish_many("order", 200).await;
    let mut sidecars = Vec::new();
    for number in 0..3 {
        let sidecar = login(rig.sidecar(), "run").env("REDRIVE_APP_PATH", format!("/{number}"));
        sidecars.push(sidecar.env("REDRIVE_TOTAL_RATE", "40/s").start().await);
    }
    let has_sent = |path| rig.app.requests().iter().any(|request| request.path == path);
    eventually("each to have had a turn", async || ["/0", "/1", "/2"].into_iter().all(has_sent)).await;
    sidecars[0].kill().await;
    rig.app.wait_for_requests(120).await;
    sidecars[1].stop().await;
    rig.expect_all_processed().await;
    let requests = rig.app.requests();
    assert!(requests[199].at - requests[0].at > Duration::from_millis(4500));
    expect_no_violation(&rig);
}
