//! Turns pcap and pcapng captures into conversations.

use crate::abi::session::{MAX_MESSAGES, NEXT};
use crate::model::{Address, Endpoint};
use anyhow::{Result, anyhow, bail};
use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_parser::data::{PacketData, get_packetdata};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, LegacyPcapSlice, Linktype, PcapBlockOwned, PcapNGSlice};
use std::collections::HashMap;
use std::net::SocketAddr;

pub const MAX_CAPTURE: u64 = 1 << 30;
const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

pub fn is_capture(start: [u8; 4]) -> bool {
    let is_pcap = |magic| matches!(magic, 0xa1b2_c3d4 | 0xa1b2_3c4d);
    start == PCAPNG || is_pcap(u32::from_le_bytes(start)) || is_pcap(u32::from_be_bytes(start))
}

/// The data that one side of a connection has sent.
#[derive(Default)]
struct Side<'a> {
    first: Option<u32>,
    /// Each payload, with its offset in the stream and the number of payloads that the other side had sent before it.
    pieces: Vec<(i32, usize, &'a [u8])>,
}

struct Flow<'a> {
    server: SocketAddr,
    /// The client's side, and then the server's.
    sides: [Side<'a>; 2],
}

/// Returns one input for each conversation, made of the messages that the target's peer sent. Only conversations with
/// the endpoint's transport count. If any of those is on the endpoint's port, the others are left out.
pub fn conversations(capture: &[u8], endpoint: &Endpoint) -> Result<Vec<Vec<u8>>> {
    let port = if let Address::Tcp(port) | Address::Udp(port) = endpoint.address { port } else { 0 };
    let (mut flows, mut latest) = (Vec::<Flow>::new(), HashMap::new());
    for packet in packets(capture)? {
        let (hosts, transport) = match (&packet.net, &packet.transport) {
            (Some(LaxNetSlice::Ipv4(ip)), Some(transport)) => {
                ([ip.header().source_addr().into(), ip.header().destination_addr().into()], transport)
            }
            (Some(LaxNetSlice::Ipv6(ip)), Some(transport)) => {
                ([ip.header().source_addr().into(), ip.header().destination_addr().into()], transport)
            }
            _ => continue,
        };
        let (ports, payload, tcp) = match transport {
            TransportSlice::Tcp(tcp) if !endpoint.is_datagram() => {
                ([tcp.source_port(), tcp.destination_port()], tcp.payload(), Some(tcp))
            }
            TransportSlice::Udp(udp) if endpoint.is_datagram() => {
                ([udp.source_port(), udp.destination_port()], udp.payload(), None)
            }
            _ => continue,
        };
        let [from, to] = [0, 1].map(|end| SocketAddr::new(hosts[end], ports[end]));
        let (opens, number) = (tcp.is_some_and(|tcp| tcp.syn()), tcp.map_or(0, |tcp| tcp.sequence_number()));
        let is_call = opens && tcp.is_some_and(|tcp| !tcp.ack());
        let key = (from.min(to), from.max(to));
        // A SYN with a new sequence number starts a new conversation, since a pair of ports can be reused.
        let is_same = |&index: &usize| !is_call || flows[index].sides[0].first == Some(number.wrapping_add(1));
        let index = latest.get(&key).copied().filter(is_same).unwrap_or_else(|| {
            let is_from_server = !is_call && (opens || from.port() == port && to.port() != port);
            flows.push(Flow { server: if is_from_server { from } else { to }, sides: Default::default() });
            flows.len() - 1
        });
        latest.insert(key, index);
        let Flow { server, sides } = &mut flows[index];
        let (own, start) = (usize::from(from == *server), number.wrapping_add(opens.into()));
        let (first, heard) = (*sides[own].first.get_or_insert(start), sides[1 - own].pieces.len());
        if !payload.is_empty() {
            sides[own].pieces.push((start.wrapping_sub(first) as i32, heard, payload));
        }
    }
    let has_port = flows.iter().any(|flow| flow.server.port() == port);
    flows.retain(|flow| !has_port || flow.server.port() == port);
    let said = flows
        .into_iter()
        .map(|mut flow| messages(&mut flow.sides[usize::from(endpoint.is_client)].pieces, endpoint.is_datagram()));
    Ok(said.filter(|said| !said.is_empty()).collect())
}

/// Joins one side's payloads into an input. Each datagram is one message. On a stream, a message is everything that was
/// sent before the other side next sent something.
fn messages(pieces: &mut [(i32, usize, &[u8])], are_datagrams: bool) -> Vec<u8> {
    pieces.sort_by_key(|(place, ..)| *place);
    let (mut all, mut end, mut turn) = (Vec::<Vec<u8>>::new(), i64::MIN, None);
    for &(place, heard, bytes) in &*pieces {
        let known = if are_datagrams { 0 } else { end.saturating_sub(place.into()).max(0) as usize };
        let Some(new @ [_, ..]) = bytes.get(known..) else { continue };
        match all.last_mut() {
            Some(last) if !are_datagrams && Some(heard) <= turn => last.extend(new),
            _ => all.push(new.into()),
        }
        (end, turn) = (i64::from(place) + bytes.len() as i64, turn.max(Some(heard)));
    }
    all[..all.len().min(MAX_MESSAGES)].join(NEXT)
}

/// Parses a capture's packets. A truncated capture gives the packets before the cut.
fn packets(capture: &[u8]) -> Result<impl Iterator<Item = LaxSlicedPacket<'_>>> {
    let damaged = || anyhow!("its header is damaged");
    let (mut links, mut frames) = (Vec::<Linktype>::new(), Vec::new());
    let blocks: Box<dyn Iterator<Item = PcapBlockOwned>> = if capture.starts_with(&PCAPNG) {
        Box::new(PcapNGSlice::from_slice(capture).map_err(|_| damaged())?.map_while(Result::ok))
    } else {
        let file = LegacyPcapSlice::from_slice(capture).map_err(|_| damaged())?;
        links.push(file.header.network);
        Box::new(file.map_while(Result::ok))
    };
    for block in blocks {
        let (interface, frame) = match block {
            PcapBlockOwned::Legacy(packet) => (0, packet.data),
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                (packet.if_id as usize, &packet.data[..packet.packet_data().len()])
            }
            PcapBlockOwned::NG(Block::SimplePacket(packet)) => (0, &packet.data[..packet.packet_data().len()]),
            PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => {
                links.push(interface.linktype);
                continue;
            }
            PcapBlockOwned::NG(Block::SectionHeader(_)) => {
                links.clear();
                continue;
            }
            _ => continue,
        };
        frames.extend(links.get(interface).map(|&link| (link, frame)));
    }
    let decode = |(link, frame): (Linktype, _)| match link {
        // BSD's loopback header is four bytes for the address family, in either byte order, so it is skipped unread.
        Linktype::NULL | Linktype::LOOP => LaxSlicedPacket::from_ip(<[u8]>::get(frame, 4..)?).ok(),
        _ => match get_packetdata(frame, link, frame.len())? {
            PacketData::L2(frame) => LaxSlicedPacket::from_ethernet(frame).ok(),
            PacketData::L3(_, packet) => LaxSlicedPacket::from_ip(packet).ok(),
            _ => None,
        },
    };
    if let Some((link, _)) = frames.first().filter(|_| frames.iter().all(|&frame| decode(frame).is_none())) {
        bail!("it has no IP packet that can be read, on a link of type {}", link.0);
    }
    Ok(frames.into_iter().filter_map(decode))
}

#[cfg(test)]
mod tests {
    use super::*;
    use etherparse::PacketBuilder;
    use proptest::prelude::*;

    const SERVER: Endpoint = Endpoint { address: Address::Tcp(21), is_client: false };

    /// The frames of one conversation, which has a reply in the middle, a retransmission, a late segment, and sequence
    /// numbers that wrap.
    fn frames(link: &[u8]) -> Vec<Vec<u8>> {
        let pieces = [
            (true, 0, ""),
            (false, 7, "hello"),
            (true, 1, "US"),
            (true, 5, " a"),
            (true, 3, "ER"),
            (true, 1, "USE"),
            (false, 12, "ok"),
            (true, 7, "QUIT"),
        ];
        let frame = |(is_client, at, text): (bool, u32, &str)| {
            let (from, to) = if is_client { (5000, 2121) } else { (2121, 5000) };
            let (tcp, mut frame) = (
                PacketBuilder::ipv4([127, 0, 0, 1], [127, 0, 0, 1], 9).tcp(from, to, at.wrapping_sub(3), 9),
                link.to_vec(),
            );
            if text.is_empty() { tcp.syn() } else { tcp.ack(1) }.write(&mut frame, text.as_bytes()).unwrap();
            frame
        };
        pieces.map(frame).into()
    }

    fn words(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn pcap(link: u32, frames: Vec<Vec<u8>>) -> Vec<u8> {
        let records = frames
            .into_iter()
            .flat_map(|frame| [words(&[0, 0, frame.len() as u32, frame.len() as u32]), frame].concat());
        words(&[0xa1b2_c3d4, 0x4_0002, 0, 0, 65_535, link]).into_iter().chain(records).collect()
    }

    fn pcapng(link: u32, frames: Vec<Vec<u8>>) -> Vec<u8> {
        let blocks = frames.into_iter().flat_map(|mut frame| {
            let (len, whole) = (frame.len() as u32, frame.len().next_multiple_of(4) as u32 + 32);
            frame.resize(whole as usize - 32, 0);
            [words(&[6, whole, 0, 0, 0, len, len]), frame, words(&[whole])].concat()
        });
        words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28, 1, 20, link, 0, 20]).into_iter().chain(blocks).collect()
    }

    #[test]
    fn every_link_and_format_gives_the_same_conversation() {
        let links: [(_, &[u8]); 5] = [
            (1, b"\0\0\0\0\0\0\0\0\0\0\0\0\x08\0"),
            (0, b"\x02\0\0\0"),
            (101, b""),
            (113, b"\0\0\x03\x04\0\x06\0\0\0\0\0\0\0\0\x08\0"),
            (276, b"\x08\0\0\0\0\0\0\x01\x03\x04\0\x06\0\0\0\0\0\0\0\0"),
        ];
        for capture in
            links.into_iter().flat_map(|(link, header)| [pcap, pcapng].map(|format| format(link, frames(header))))
        {
            assert!(is_capture(*capture.first_chunk().unwrap()));
            assert_eq!(conversations(&capture, &SERVER).unwrap(), [b"USER a<|next|>QUIT"]);
            assert_eq!(conversations(&capture, &Endpoint { is_client: true, ..SERVER }).unwrap(), [b"hello<|next|>ok"]);
        }
    }

    proptest! {
        #![proptest_config(crate::sys::seeded())]

        #[test]
        fn a_damaged_capture_gives_no_more_than_it_holds(is_new: bool, changes: Vec<(prop::sample::Index, u8)>) {
            let mut capture = if is_new { pcapng } else { pcap }(101, frames(b""));
            changes.iter().take(6).for_each(|(at, byte)| *at.get_mut(&mut capture) = *byte);
            prop_assert!(conversations(&capture, &SERVER).unwrap_or_default().concat().len() < capture.len());
        }
    }
}
