//! The socket address of a server or client target. It is always inside the target's own network, so it has no host.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Address {
    Tcp(u16),
    Udp(u16),
    Unix(String),
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: Address,
    /// Whether the target connects to this address, with Squall as its server. Otherwise the target listens on it.
    pub is_client: bool,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (transport, place) = text.split_once(':').unwrap_or_default();
        match (&*transport.to_lowercase(), place.parse()) {
            ("tcp", Ok(port @ 1..)) => Ok(Self::Tcp(port)),
            ("udp", Ok(port @ 1..)) => Ok(Self::Udp(port)),
            ("unix", _) if !place.is_empty() && !place.contains('\0') => Ok(Self::Unix(place.into())),
            _ => Err("expected tcp:PORT, udp:PORT or unix:PATH, and no host: Squall talks only to a program that it has started".into()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(port) => write!(to, "tcp:{port}"),
            Self::Udp(port) => write!(to, "udp:{port}"),
            Self::Unix(path) => write!(to, "unix:{path}"),
        }
    }
}

impl Endpoint {
    pub fn is_datagram(&self) -> bool {
        matches!(self.address, Address::Udp(_))
    }

    /// The command-line option that names this endpoint, such as `--serve tcp:80`.
    pub fn option(&self) -> String {
        format!("--{} {}", if self.is_client { "connect" } else { "serve" }, self.address)
    }

    /// The endpoint in the runtime's notation, which [`ENDPOINT`](crate::abi::path::ENDPOINT) describes.
    pub fn for_runtime(&self) -> String {
        let role = if self.is_client { 'c' } else { 's' };
        match &self.address {
            Address::Tcp(port) => format!("{role}t{port}"),
            Address::Udp(port) => format!("{role}d{port}"),
            Address::Unix(path) => format!("{role}u{path}"),
        }
    }
}
