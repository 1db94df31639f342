//! UDP endpoints on loopback.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use unisono_core::{Address, Datagrams};
use unisono_tcp::Udp;

fn endpoint() -> Udp {
    Udp::bind("127.0.0.1:0".parse().unwrap()).unwrap()
}

fn send(from: &mut Udp, to: &Address, packets: &[Vec<u8>]) {
    let packets: Vec<_> = packets.iter().map(Vec::as_slice).collect();
    assert_eq!(from.send(to, &packets), packets.len());
}

fn receive(at: &mut Udp, from: &Address, count: usize) -> Vec<Vec<u8>> {
    let (mut packets, start) = (Vec::new(), Instant::now());
    while packets.len() < count {
        assert!(start.elapsed() < Duration::from_secs(30), "{} of {count} came", packets.len());
        at.receive(&mut |sender, packet| {
            assert_eq!(sender, Some(*from));
            packets.push(packet.to_vec());
        });
    }
    packets.sort();
    packets
}

/// In ascending order: runs longer than a datagram, with and without a shorter end.
fn mixture(longest: usize) -> Vec<Vec<u8>> {
    let lens = [[100; 70].as_slice(), &[7, 7, 1], &[longest; 9], &[99, 100]].concat();
    lens.into_iter().zip(0..).map(|(len, number)| vec![number; len]).collect()
}

/// No other test on this machine uses it.
fn own_group(endpoint: &Udp) -> u32 {
    Udp::socket_address(&endpoint.address()).port().into()
}

#[test]
fn packets_keep_their_bounds_and_name_their_sender() {
    let (mut a, mut b) = (endpoint(), endpoint());
    let packets = mixture(a.longest());
    send(&mut a, &b.address(), &packets);
    assert_eq!(receive(&mut b, &a.address(), packets.len()), packets);
}

#[test]
fn as_many_packets_as_its_depth_can_wait() {
    let (mut a, mut b) = (endpoint(), endpoint());
    let (packet, depth) = ([vec![1; a.longest()]], b.depth());
    (0..depth).for_each(|_| send(&mut a, &b.address(), &packet));
    receive(&mut b, &a.address(), depth);
}

#[test]
fn a_group_reaches_each_member_until_its_last_leave() {
    let [mut sender, mut stays, mut leaves, mut stranger] = [(); 4].map(|()| endpoint());
    let (number, from, packets) = (own_group(&sender), sender.address(), mixture(sender.longest()));
    let group = sender.join(number).unwrap();
    assert_eq!([stays.join(number), stays.join(number), leaves.join(number)], [(); 3].map(|()| Ok(group)));
    stranger.join(own_group(&stranger)).unwrap();
    send(&mut sender, &group, &packets);
    for member in [&mut stays, &mut leaves] {
        assert_eq!(receive(member, &from, packets.len()), packets);
        member.leave(number);
    }
    send(&mut sender, &group, &packets);
    assert_eq!(receive(&mut stays, &from, packets.len()), packets);
    for deaf in [&mut sender, &mut leaves, &mut stranger] {
        assert_eq!(deaf.receive(&mut |_, _| ()), 0);
    }
}

#[test]
fn a_peer_that_has_gone_costs_no_packet_to_another() {
    let (mut a, mut b, gone) = (endpoint(), endpoint(), endpoint().address());
    let packet = [vec![1]];
    send(&mut a, &gone, &packet);
    send(&mut a, &b.address(), &packet);
    assert_eq!(receive(&mut b, &a.address(), 1), packet);
}

#[test]
fn a_wildcard_answers_from_the_address_that_was_called() {
    let has_ipv6 = std::net::UdpSocket::bind("[::1]:0").is_ok();
    let cases = [
        ("0.0.0.0:0", "127.0.0.1:0", "127.0.0.9"),
        ("[::]:0", "127.0.0.1:0", "127.0.0.9"),
        ("[::]:0", "[::1]:0", "::1"),
    ];
    for (wildcard, client, called) in cases.into_iter().take(if has_ipv6 { 3 } else { 1 }) {
        let [mut server, mut client] = [wildcard, client].map(|it| Udp::bind(it.parse().unwrap()).unwrap());
        let port = Udp::socket_address(&server.address()).port();
        let called = Udp::address_of(SocketAddr::new(called.parse().unwrap(), port));
        let packets = mixture(server.longest().min(client.longest()));
        send(&mut client, &called, &packets);
        assert_eq!(receive(&mut server, &client.address(), packets.len()), packets);
        send(&mut server, &client.address(), &packets);
        assert_eq!(receive(&mut client, &called, packets.len()), packets);
    }
}
