//! What can go wrong between redrive and the server.

use serde::Deserialize;

/// The JetStream API's `err_code` values that redrive acts on.
pub mod code {
    pub const BAD_REQUEST: u32 = 10003;
    pub const CONSUMER_NOT_FOUND: u32 = 10014;
    pub const CLUSTER_NO_PEERS: u32 = 10005;
    pub const MESSAGE_NOT_FOUND: u32 = 10037;
    pub const NOT_ENABLED_FOR_ACCOUNT: u32 = 10039;
    pub const SEQUENCE_NOT_FOUND: u32 = 10043;
    pub const DELETE_FAILED: u32 = 10057;
    pub const STREAM_NAME_IN_USE: u32 = 10058;
    pub const STREAM_NOT_FOUND: u32 = 10059;
    pub const SUBJECTS_OVERLAP: u32 = 10065;
    pub const WRONG_LAST_SEQUENCE: u32 = 10071;
    pub const REPLICAS_NOT_SUPPORTED: u32 = 10074;
    pub const NOT_ENABLED: u32 = 10076;
    pub const STORE_FAILED: u32 = 10077;
    pub const MAX_ACK_PENDING_EXCEEDED: u32 = 10121;
    pub const INACTIVE_THRESHOLD_EXCEEDED: u32 = 10153;
    pub const DUPLICATE_IN_PROGRESS: u32 = 10158;
    pub const CONCURRENT_WRITE: u32 = 10164;
    pub const CLUSTER_UNAVAILABLE: u32 = 10008;
    pub const CLUSTER_NOT_LEADER: u32 = 10009;
    pub const STREAM_OFFLINE: u32 = 10118;
    pub const CONSUMER_OFFLINE: u32 = 10119;
    pub const INCOMPLETE_RESULTS: u32 = 10004;
    pub const LAST_SEQUENCE_UNAVAILABLE: u32 = 10163;
    pub const TOO_MANY_REQUESTS: u32 = 10167;
    pub const STREAM_OFFLINE_WITH_REASON: u32 = 10194;
    pub const CONSUMER_OFFLINE_WITH_REASON: u32 = 10195;
    pub const MEMBER_CHANGE_IN_PROGRESS: u32 = 10202;
    pub const MAX_CONSUMERS: u32 = 10026;
    pub const MAX_STREAMS: u32 = 10027;
    pub const NO_MEMORY_LEFT: u32 = 10028;
    pub const NO_STORAGE_LEFT: u32 = 10047;
    pub const MAX_BYTES_REQUIRED: u32 = 10113;
    pub const NO_TIER: u32 = 10120;
    pub const MAX_STREAM_BYTES_EXCEEDED: u32 = 10122;

    /// With these, the server says to try again.
    pub(super) const TRANSIENT: [u32; 12] = [
        CLUSTER_UNAVAILABLE,
        CLUSTER_NOT_LEADER,
        CLUSTER_NO_PEERS,
        MEMBER_CHANGE_IN_PROGRESS,
        INCOMPLETE_RESULTS,
        STREAM_OFFLINE,
        STREAM_OFFLINE_WITH_REASON,
        CONSUMER_OFFLINE,
        CONSUMER_OFFLINE_WITH_REASON,
        CONCURRENT_WRITE,
        LAST_SEQUENCE_UNAVAILABLE,
        TOO_MANY_REQUESTS,
    ];
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {server}: {cause}; check that the server is running, and NATS_URL")]
    Unreachable { server: String, cause: String },
    #[error("{server} refused the connection: {cause}")]
    Refused { server: String, cause: String },
    #[error(
        "{server} has no room for a connection ({cause}); a redrive command opens up to two, so raise the account's or the server's max_connections"
    )]
    TooManyConnections { server: String, cause: String },
    #[error(
        "the server refuses more subscriptions, and redrive needs up to 8 on a connection, and tries for 5 more with each further consumer; raise max_subscriptions, of the server, the account or the user"
    )]
    TooManySubscriptions,
    #[error("not connected to NATS")]
    Disconnected,
    #[error("no answer on {0} in time")]
    Timeout(String),
    #[error(
        "another subscriber answers on {subject}, with {answer:?}; find it with `nats server request subscriptions --detail`, and narrow its subjects, or it may acknowledge deliveries too"
    )]
    StrayAnswer { subject: String, answer: String },
    #[error("{0} has characters that NATS does not take")]
    Unsendable(&'static str),
    #[error("nothing answers on {0}")]
    NoResponders(String),
    #[error(
        "this NATS user may not {action} {subject}; add that subject to its permissions (`redrive setup --print permissions` lists them all)"
    )]
    Denied { action: &'static str, subject: String },
    #[error("{size} bytes is more than the server's max_payload of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error(
        "JetStream is not enabled on this server or for this account; start nats-server with -js, enable it for the account, or set REDRIVE_JS_DOMAIN or REDRIVE_JS_API_PREFIX to reach another"
    )]
    NoJetStream,
    #[error(
        "no JetStream answers on {0}.>; check REDRIVE_JS_DOMAIN or REDRIVE_JS_API_PREFIX, and the leaf node or the import"
    )]
    NoRemoteJetStream(String),
    #[error("the replicas of {0} lack messages that its leader has; see `nats stream info {0}`, and try again")]
    Behind(String),
    #[error(
        "cannot read {stream}: its pulls fail ({why}); check that CONSUMER.MSG.NEXT reaches it, through any import or leaf node"
    )]
    PullsFail { stream: String, why: String },
    #[error(
        "the server's list of {of} lacks {missing}: offline, or slow to answer; `nats server report jetstream` shows which servers are missing"
    )]
    Incomplete { of: String, missing: String },
    #[error(
        "the stream {stream} takes no more consumers: {limit}, or delete a consumer that is no longer used (`nats consumer report {stream}`)"
    )]
    TooManyConsumers { stream: String, limit: String },
    #[error(
        "a message of {0} seems too large to be read across the leaf node; raise max_payload on the leaf node to 4/3 of the largest message, or connect redrive to the hub"
    )]
    TooLargeForLeaf(String),
    #[error("redrive leaves the last tenth of its limit unused")]
    Full,
    #[error("an entry of {0} is more than nine tenths of its whole limit")]
    NeverFits(bytesize::ByteSize),
    #[error("{}", .0.description)]
    Api(ApiError),
    #[error("the server's answer was not understood: {0}")]
    Unexpected(String),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiError {
    pub err_code: u32,
    pub description: String,
}

impl Error {
    pub fn is(&self, code: u32) -> bool {
        matches!(self, Self::Api(error) if error.err_code == code)
    }

    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Denied { .. })
    }

    pub fn is_duplicate_in_progress(&self) -> bool {
        self.is(code::DUPLICATE_IN_PROGRESS)
    }

    /// Whether a stream, or its account, has no room for a write.
    pub fn is_full(&self) -> bool {
        let is_at_limit = matches!(self, Self::Api(error) if error.description.contains("maximum"));
        self.is_account_full() || (self.is(code::STORE_FAILED) && is_at_limit) || matches!(self, Self::Full)
    }

    pub fn is_account_full(&self) -> bool {
        matches!(self, Self::Api(error) if error.description.contains("resource"))
    }

    /// Whether a stream was refused for want of room, which a smaller one may find.
    pub fn is_too_large_a_stream(&self) -> bool {
        let Self::Api(ApiError { err_code, description }) = self else { return false };
        match *err_code {
            code::NO_STORAGE_LEFT | code::NO_MEMORY_LEFT | code::MAX_STREAM_BYTES_EXCEEDED => true,
            code::CLUSTER_NO_PEERS => description.contains("insufficient storage") && !description.contains("offline"),
            _ => false,
        }
    }

    /// Whether the server may have acted on the request, although it has not said so.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Disconnected | Self::Timeout(_) | Self::StrayAnswer { .. })
    }

    /// Whether the same call may work in a moment, as after a restart or an election.
    pub fn is_transient(&self) -> bool {
        self.is_unanswered()
            || matches!(self, Self::NoResponders(_) | Self::NoRemoteJetStream(_) | Self::Incomplete { .. })
            || code::TRANSIENT.iter().any(|code| self.is(*code))
    }
}

/// Turns the API's "not found" answers into `None`.
pub fn found<T>(result: Result<T, Error>, missing: &[u32]) -> Result<Option<T>, Error> {
    match result {
        Err(error) if missing.iter().any(|code| error.is(*code)) => Ok(None),
        other => other.map(Some),
    }
}
