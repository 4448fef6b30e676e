//! The channels that tests run over. UCX is among them if `TEST_UCX` is set, as it is in CI.

use std::env;

pub const TOKEN: &str = "a token that is long enough to encrypt with";

pub fn all() -> impl Iterator<Item = &'static str> {
    ["tcp", "shm", "tls"].into_iter().chain(env::var_os("TEST_UCX").map(|_| "ucx"))
}

/// The variables that choose one.
pub fn settings(channel: &str) -> Vec<(&'static str, String)> {
    let transport = if channel == "tls" { "tcp" } else { channel };
    let mut settings = vec![("RANKWISE_TRANSPORT", transport.to_owned())];
    if channel == "tls" {
        settings.extend([("RANKWISE_ENCRYPT", "1".into()), ("RANKWISE_TOKEN", TOKEN.into())]);
    }
    settings
}

/// The same for a process whose environment has been cleared.
#[allow(dead_code, reason = "some tests have only threads")]
pub fn variables(channel: &str) -> Vec<(&'static str, String)> {
    let of_ucx = ["LD_LIBRARY_PATH", "UCX_TLS", "UCX_NET_DEVICES"].into_iter();
    let inherited = of_ucx.filter_map(|name| Some((name, env::var(name).ok()?)));
    settings(channel).into_iter().chain(inherited).collect()
}
