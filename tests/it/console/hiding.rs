//! `--hide-bodies`.

use super::{Console, hold_a_key};
use crate::support::*;

const SECRET: &str = "canary";

#[tokio::test]
async fn no_route_gives_out_a_body_a_header_a_key_or_an_error() {
    let rig = Rig::new().await;
    let _sidecar = hold_a_key(&rig, SECRET).await;
    rig.replay(&["--contains", SECRET]).exits(3).await;
    let (open, hiding) = (Console::of(&rig, &[]).await, Console::of(&rig, &["--hide-bodies"]).await);
    let failed = hiding.carry_out(&hiding.post("replay").await).await;
    open.carry_out(&open.post("replay").await).await;
    assert_fields(&failed["progress"], json!({"failed": 1, "causes": [{"cause": "***", "count": 1}]}));

    let entry = format!("entries/{}", rig.dead_letters().await[0]["entry"]);
    let reads = [
        "consumers",
        "consumer?stream=ORDERS&consumer=billing",
        "doctor?window=1s",
        "keys?stream=ORDERS&consumer=billing",
        "stats",
        "entries",
        "entries?in=retries",
        &entry,
        "inspect?stream=ORDERS&sequence=1",
        "history",
        "jobs",
    ];
    for call in reads {
        eventually(&format!("{call} to tell it"), async || open.get(call).await.to_string().contains(SECRET)).await;
        eventually(&format!("{call} to hide it"), async || {
            let answer = hiding.get(call).await.to_string();
            assert!(!answer.contains(SECRET), "{call}: {answer}");
            answer.contains("***")
        })
        .await;
    }

    let searches = ["error", "contains", "where", "key"].into_iter().flat_map(|name| {
        ["GET /api/entries", "GET /api/count", "GET /api/stats", "POST /api/delete"]
            .map(|line| format!("{line}?{name}=1"))
    });
    for line in
        searches.chain([&format!("{entry}/body"), "export", "export/plan"].map(|call| format!("GET /api/{call}")))
    {
        assert_eq!(hiding.call(&line).await.status, 403, "{line}");
    }
    for correction in [json!({"transform": "."}), json!({"data": "new"})] {
        assert_eq!(hiding.post_json("replay?entries=1", correction).await.status, 403);
    }
}
