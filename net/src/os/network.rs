//! Which of a host's addresses and ports a rank uses.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use if_addrs::{IfAddr, Interface};
use mio::net::TcpListener;
use rankwise_core::{Error, Rank, Result};

use super::{fork::CloseOnFork, sockets, sockets::refusal};

/// Stands for all of a host's addresses, of both families.
pub(crate) const EVERYWHERE: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

/// What `RANKWISE_INTERFACE` and `RANKWISE_PORTS` allow.
#[derive(Clone)]
pub(crate) struct Network {
    /// The addresses of the chosen interface; none if the choice is ours.
    chosen: Vec<IpAddr>,
    pub ports: Option<RangeInclusive<u16>>,
}

impl Network {
    pub fn new(
        rank: Rank,
        interface: Option<&str>,
        ports: Option<RangeInclusive<u16>>,
    ) -> Result<Self> {
        let Some(wanted) = interface else { return Ok(Self { chosen: Vec::new(), ports }) };
        let all = interfaces().map_err(|error| refusal(rank, "list its interfaces", &error))?;
        let address = parse_ip(wanted);
        let is_wanted = |one: &&Interface| one.name == wanted || Some(one.ip()) == address;
        let chosen: Vec<_> = all.iter().filter(is_wanted).map(Interface::ip).collect();
        if chosen.is_empty() {
            let all: Vec<_> =
                all.iter().map(|one| format!("{} ({})", one.name, one.ip())).collect();
            return Err(Error::invalid(format!(
                "RANKWISE_INTERFACE is {wanted:?}, but the host of rank {rank} has only {}",
                all.join(", ")
            )));
        }
        Ok(Self { chosen, ports })
    }

    /// An address of the chosen interface, if there is one; of the family of `like` if possible.
    pub fn chosen(&self, like: IpAddr) -> Option<IpAddr> {
        self.chosen.iter().copied().min_by_key(|ip| ip.is_ipv4() != like.is_ipv4())
    }

    /// Listens on a free port at the address of `at`, and says where that is.
    pub fn listen(
        &self,
        rank: Rank,
        mut at: SocketAddr,
    ) -> Result<(CloseOnFork<TcpListener>, SocketAddr)> {
        let ports = self.ports.clone().unwrap_or(0..=0);
        let mut outcome = Err(io::ErrorKind::AddrInUse.into());
        // The ranks of one host start at different ports, and seldom have to try a second.
        for port in ports.clone().cycle().skip(rank % ports.len()).take(ports.len()) {
            at.set_port(port);
            outcome = listen_at(at);
            if !outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
                break;
            }
        }
        let outcome = outcome.and_then(|listener| Ok((listener.local_addr()?, listener)));
        outcome.map(|(address, listener)| (listener, address)).map_err(|error| {
            let range = (self.ports.as_ref()).map(|ports| {
                format!(" at any of RANKWISE_PORTS={}-{}", ports.start(), ports.end())
            });
            let attempt = format!("listen on {}{}", at.ip(), range.unwrap_or_default());
            refusal(rank, attempt, &error)
        })
    }
}

/// Like [`sockets::listen`], but [`EVERYWHERE`] also works on a host without IPv6.
pub(crate) fn listen_at(address: SocketAddr) -> io::Result<CloseOnFork<TcpListener>> {
    match sockets::listen(address) {
        // With the port taken in one family, listening in the other would split the callers.
        Err(error) if address.ip() == EVERYWHERE && error.kind() != io::ErrorKind::AddrInUse => {
            sockets::listen((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        outcome => outcome,
    }
}

/// An address, with or without the brackets of IPv6.
pub(crate) fn parse_ip(text: &str) -> Option<IpAddr> {
    text.trim_matches(['[', ']']).parse().ok()
}

/// The addresses at which other hosts might reach this one.
pub(crate) fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let mut all = interfaces()?;
    all.retain(|one| !one.is_loopback());
    all.sort_by_key(|one| (!one.is_oper_up(), one.ip().is_ipv6()));
    let own = all.iter().map(Interface::ip);
    Ok(own.chain(all.is_empty().then_some(Ipv4Addr::LOCALHOST.into())).collect())
}

/// The name of the interface that has `ip`.
pub(crate) fn interface_with(ip: IpAddr) -> Option<String> {
    let has_it = |one: &Interface| one.ip() == ip || (ip.is_loopback() && one.is_loopback());
    interfaces().ok()?.into_iter().find(has_it).map(|one| one.name)
}

/// Puts first those of another host's addresses that are on a network of this one. Last come any
/// that this host has too, as every host with a container bridge may.
pub(crate) fn sort_by_promise(addresses: &mut [IpAddr]) {
    let own = interfaces().unwrap_or_default();
    addresses.sort_by_key(|&ip| {
        (own.iter().any(|one| one.ip() == ip), !own.iter().any(|one| is_on_network(ip, &one.addr)))
    });
}

fn is_on_network(ip: IpAddr, network: &IfAddr) -> bool {
    match (ip, network) {
        (IpAddr::V4(ip), IfAddr::V4(own)) => ip & own.netmask == own.ip & own.netmask,
        (IpAddr::V6(ip), IfAddr::V6(own)) => ip & own.netmask == own.ip & own.netmask,
        _ => false,
    }
}

/// Link-local addresses are left out: they mean nothing without naming one's own interface.
fn interfaces() -> io::Result<Vec<Interface>> {
    Ok(if_addrs::get_if_addrs()?.into_iter().filter(|one| !one.is_link_local()).collect())
}
