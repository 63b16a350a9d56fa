//! The store on Redis or Valkey: standalone, under Sentinel, or as a Cluster.
//!
//! In a Cluster the partitions are spread over 64 hash tags, called shards, each with its own
//! indexes. Elsewhere there is one shard, so that a group costs one call and one write for each index.

mod client;
mod commit;
mod connection;
mod inspect;
mod operations;
mod probe;
mod read;
mod script;
mod settings;

pub use client::Redis;
pub use settings::RedisSettings;
