//! What the account allows a new stream, and which limit a refusal is about.

use bytesize::ByteSize;

use super::sizing::{Contents, SMALLEST};
use crate::config::{self, Storage};
use crate::nats::account::{AccountInfo, Tier};
use crate::nats::info::{StreamConfig, limit};
use crate::nats::{Error, JetStream, code};

/// Replica counts, the most wanted first.
const PREFERRED: [u32; 5] = [3, 5, 4, 2, 1];

pub struct Allowance {
    storage: Storage,
    /// `None` if this user may not ask.
    account: Option<AccountInfo>,
    /// The account's info leaves replicas out of what is reserved, and on 2.9 does not tell it at all.
    streams: Vec<StreamConfig>,
}

impl Allowance {
    pub async fn ask(js: &JetStream, settings: &config::Streams) -> Result<Self, Error> {
        let account = match js.account().await {
            Err(Error::Denied { .. }) => None,
            account => Some(account?),
        };
        let mut allowance = Self { storage: settings.storage, account, streams: Vec::new() };
        let has_total =
            |replicas| allowance.tier(replicas).is_some_and(|tier| tier.quota(settings.storage).max.is_some());
        let needs_size = |replicas| allowance.tier(replicas).is_some_and(|tier| tier.limits().max_bytes_required);
        if PREFERRED.into_iter().any(|n| has_total(n) && (settings.max_bytes.is_some() || needs_size(n))) {
            // Without some of them more seems free than is, and the server's refusal corrects that.
            let listed = js.list_streams().await.unwrap_or_default();
            allowance.streams = listed.found.into_iter().map(|stream| stream.config).collect();
        }
        Ok(allowance)
    }

    fn tier(&self, replicas: u32) -> Option<Tier<'_>> {
        self.account.as_ref()?.tier(replicas)
    }

    /// Whether a tier for so many replicas has this kind of storage, as far as is known.
    pub fn allows(&self, replicas: u32) -> bool {
        self.account.is_none() || self.tier(replicas).is_some_and(|tier| tier.quota(self.storage).max != Some(0))
    }

    pub fn default_replicas(&self, may_be_clustered: bool) -> u32 {
        PREFERRED.into_iter().find(|replicas| may_be_clustered && self.allows(*replicas)).unwrap_or(1)
    }

    /// For each replica, what is neither used nor reserved. `None` is unlimited.
    fn free(&self, replicas: u32) -> Option<u64> {
        let tier = self.tier(replicas)?;
        let quota = tier.quota(self.storage);
        let reserved = (self.streams.iter())
            .filter(|stream| stream.storage == self.storage.name() && tier.counts(stream.num_replicas))
            .filter_map(|stream| Some(limit(stream.max_bytes)?.saturating_mul(stream.num_replicas.max(1).into())))
            .fold(0, u64::saturating_add);
        Some(quota.max?.saturating_sub(reserved.max(quota.used)) / u64::from(replicas.max(1)))
    }

    /// A size for a stream that must have one.
    pub fn size(&self, replicas: u32, contents: Contents, max_payload: u64) -> u64 {
        let largest = self.tier(replicas).and_then(|tier| tier.max_stream_bytes(self.storage));
        contents.size(self.free(replicas), max_payload).min(largest.unwrap_or(u64::MAX))
    }

    /// The limit that refused a stream, and what helps. `asked` is its size, if a setting gave that.
    pub fn explain(&self, error: &Error, replicas: u32, asked: Option<u64>) -> Option<String> {
        let tier = self.tier(replicas);
        let owner = tier.map_or("the account".into(), |tier| tier.to_string());
        if error.is(code::NO_TIER) {
            let others = (1..=5).filter(|other| *other != replicas && self.allows(*other));
            let others: Vec<_> = others.map(|other| other.to_string()).collect();
            let values = if self.account.is_none() || others.is_empty() {
                "one that it has".into()
            } else {
                others.join(" or ")
            };
            Some(format!(
                "the account's limits have no tier R{replicas}; add it, or set REDRIVE_DLQ_REPLICAS to {values}{}",
                if replicas == 1 { ", on a cluster" } else { "" }
            ))
        } else if error.is(code::MAX_STREAMS) {
            let max = tier.and_then(|tier| limit(tier.limits().max_streams));
            Some(format!(
                "{owner} is at its max_streams{}, and redrive has three streams, and one each for retries, order and the history; raise that, or delete a stream",
                max.map_or(String::new(), |max| format!(" of {max}"))
            ))
        } else if error.is(code::MAX_STREAM_BYTES_EXCEEDED) {
            let max = tier.and_then(|tier| tier.max_stream_bytes(self.storage));
            Some(format!(
                "{owner} limits the size of a stream ({}); raise that, or set REDRIVE_DLQ_MAX_BYTES to {}",
                if self.storage == Storage::File { "disk_max_stream_bytes" } else { "mem_max_stream_bytes" },
                max.map_or("less".into(), |max| format!("at most {max} ({})", ByteSize(max)))
            ))
        } else {
            error.is_too_large_a_stream().then(|| self.explain_no_room(&owner, replicas, asked))
        }
    }

    fn explain_no_room(&self, owner: &str, replicas: u32, asked: Option<u64>) -> String {
        const IN_MEMORY: &str = "set REDRIVE_DLQ_STORAGE=memory, with which a server's restart loses the dead letters";
        let (kind, of_account, of_server, otherwise) = match self.storage {
            Storage::File => ("file storage", "max_file, or disk_storage in a JWT", "max_file_store", IN_MEMORY),
            Storage::Memory => {
                ("memory storage", "max_mem, or mem_storage in a JWT", "max_memory_store", "unset REDRIVE_DLQ_STORAGE")
            }
        };
        const SHRINK: &str = "lower another stream's max_bytes, the DLQ's too (`nats stream edit --max-bytes`)";
        let max = self.tier(replicas).and_then(|tier| tier.quota(self.storage).max);
        let free = self.free(replicas).filter(|free| *free < asked.unwrap_or(SMALLEST));
        match (max, free, asked) {
            (Some(0), ..) => format!("{owner} has no {kind}; give it some ({of_account}), or {otherwise}"),
            (_, Some(free), _) => format!(
                "{owner} has {} of {kind} left for a stream with {}; raise its limit ({of_account}), or {}",
                ByteSize(free),
                crate::util::text::count(replicas.into(), "replica", "replicas"),
                if asked.is_some() { "set REDRIVE_DLQ_MAX_BYTES to half of that or less" } else { SHRINK }
            ),
            (.., Some(size)) => format!(
                "the server has less than {} of {kind} left; raise its {of_server}, or lower REDRIVE_DLQ_MAX_BYTES. \
                 If it has none at all, {otherwise}",
                ByteSize(size)
            ),
            _ => format!(
                "the server has no {kind}, or streams have reserved all of its or the account's; raise its {of_server} \
                 or the account's limit ({of_account}), {SHRINK}, or {otherwise}"
            ),
        }
    }
}
