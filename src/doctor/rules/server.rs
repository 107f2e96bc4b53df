//! Problems of the server, which no setting of a consumer fixes.

use bytesize::ByteSize;

use crate::config::Storage;
use crate::doctor::consumer_samples::ConsumerSamples;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::nats::info::Cluster;
use crate::util::text::seconds;

/// In seconds.
const SLOW_API: f64 = 0.5;
const NEARLY_FULL: f64 = 0.9;
/// Under load a replica is often a moment behind, so it must be so this many samples running.
const LAG_SAMPLES: usize = 3;

pub fn server_bound(samples: &ConsumerSamples, all_lag: Option<usize>) -> Option<Finding> {
    let server = &samples.server;
    let mut signs: Vec<String> =
        all_lag.map(|all| format!("All {all} consumers of the stream fall behind together.")).into_iter().collect();
    if server.latency > SLOW_API {
        signs.push(format!("The JetStream API takes {} to answer.", seconds(server.latency)));
    }
    let of_server = server.storage.iter().map(|(name, used, max)| ((*name).to_owned(), *used, *max));
    let limits = account_storage(samples).into_iter().chain(of_server);
    for (name, used, max) in limits.filter(|(_, used, max)| *max > 0 && *used as f64 >= NEARLY_FULL * *max as f64) {
        signs.push(format!("{} of {} are used in {name}.", ByteSize(used), ByteSize(max)));
    }
    let overloaded = server.load.is_some_and(|load| load.cpu >= NEARLY_FULL || load.slow_consumers > 0);
    if !overloaded && signs.is_empty() {
        return None;
    }
    signs.extend(server.load.map(|load| {
        format!(
            "The server uses {:.0}% of its cores and {}, and cut off {} slow clients.",
            100.0 * load.cpu,
            ByteSize(load.memory),
            load.slow_consumers
        )
    }));
    let advice = format!(
        "No consumer setting helps. Look at the server's disk, CPU and network{}, and at anything that the workers share, such as a database. \
         What can help: faster or larger storage, more cores, or sharding the subjects over more streams.",
        if server.load.is_none() { " (--monitor-url shows some)" } else { "" }
    );
    let headline = "is held back by the server, or by something that all its consumers share";
    Some(Finding::new(FindingId::ServerBound, Severity::Warning, headline, signs.join(" "), advice))
}

/// The limits of the tier that the stream is in: each one's name, the bytes used and the bytes allowed.
fn account_storage(samples: &ConsumerSamples) -> Vec<(String, u64, u64)> {
    let replicas = samples.stream_infos.last().map_or(1, |(_, info)| info.config.num_replicas);
    let Some(tier) = samples.server.account.tier(replicas) else { return Vec::new() };
    let of = |storage: Storage| {
        let (quota, tier_name) = (tier.quota(storage), tier.name.map_or(String::new(), |name| format!("{name} ")));
        Some((format!("the account's {tier_name}{} storage", storage.name()), quota.used, quota.max?))
    };
    [Storage::File, Storage::Memory].into_iter().filter_map(of).collect()
}

pub fn replica_lag(samples: &ConsumerSamples) -> Option<Finding> {
    let of_stream: Vec<_> =
        samples.stream_infos.iter().rev().take(LAG_SAMPLES).filter_map(|(_, info)| info.cluster.as_ref()).collect();
    let of_consumer: Vec<_> =
        samples.infos.iter().rev().take(LAG_SAMPLES).filter_map(|(_, info)| info.cluster.as_ref()).collect();
    let leaderless = |clusters: &[&Cluster]| {
        clusters.first().is_some_and(|cluster| cluster.leader.is_empty() && !cluster.replicas.is_empty())
    };
    if samples.unresponsive || leaderless(&of_stream) || leaderless(&of_consumer) {
        let evidence = "The consumer or its stream has no leader, or does not answer, so nothing is delivered.".into();
        let advice = "No setting helps. Bring back a majority of its servers; `nats server report jetstream` shows which are missing.";
        return Some(Finding::new(FindingId::ReplicaLag, Severity::Critical, "has no leader", evidence, advice));
    }
    let signs = [lagging("stream", &of_stream), lagging("consumer", &of_consumer)].concat();
    let advice = "No setting helps. Restart that server, or look at its disk and network: until it is current, one more failure stops the stream.";
    (!signs.is_empty()).then(|| {
        Finding::new(
            FindingId::ReplicaLag,
            Severity::Warning,
            "has a replica that is not current",
            signs.join(" "),
            advice,
        )
    })
}

/// `clusters` are newest first.
fn lagging(of: &str, clusters: &[&Cluster]) -> Vec<String> {
    let stays_behind = |name: &str| {
        clusters.iter().all(|cluster| cluster.replicas.iter().any(|replica| replica.name == name && !replica.current))
    };
    let replicas = clusters.first().into_iter().flat_map(|cluster| &cluster.replicas);
    let behind = replicas.filter(|replica| replica.offline || stays_behind(&replica.name));
    behind
        .map(|replica| match replica.offline {
            true => format!("The {of}'s replica on {} is offline.", replica.name),
            false => {
                format!("The {of}'s replica on {} is not current ({} operations behind).", replica.name, replica.lag)
            }
        })
        .collect()
}
