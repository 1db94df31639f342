//! UD endpoints on the first and the last port of this machine.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use unisono_core::{Address, Datagrams, Settings};
use unisono_verbs::{LinkLayer, Port, Subscription, UdEndpoint, ports};

/// Even and odd ones are on different ports.
fn port(number: usize) -> Port {
    let ports = ports(&Settings::default(), 0).unwrap();
    ports[number % 2 * (ports.len() - 1)].clone()
}

fn endpoints<const N: usize>() -> [UdEndpoint; N] {
    std::array::from_fn(|number| UdEndpoint::open(&port(number)).unwrap())
}

/// Sends packets of many lengths, more than a send queue holds, and sees them arrive in order.
fn assert_arrive(from: &mut UdEndpoint, to: &Address, at: &mut [&mut UdEndpoint]) {
    let lens = [1, 600, from.longest()].into_iter().cycle().take(from.depth().min(150));
    let packets: Vec<_> = lens.zip(0..).map(|(len, number)| vec![number; len]).collect();
    let packets: Vec<_> = packets.iter().map(Vec::as_slice).collect();
    let (mut sent, mut arrived, start) = (0, vec![0; at.len()], Instant::now());
    while arrived.iter().any(|&count| count < packets.len()) {
        assert!(start.elapsed() < Duration::from_secs(60), "of {sent} packets, {arrived:?} came");
        sent += from.send(to, &packets[sent..]);
        for (endpoint, count) in at.iter_mut().zip(&mut arrived) {
            endpoint.receive(&mut |sender, packet| {
                assert_eq!((sender, &*packet), (Some(from.address()), packets[*count]));
                *count += 1;
            });
        }
        std::thread::yield_now();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn packets_name_their_sender_and_a_wrong_address_stops_nothing() {
    let [mut a, mut b] = endpoints();
    assert_eq!(a.send(&Address([0; 32]), &[b"lost"]), 1);
    assert_arrive(&mut a, &b.address(), &mut [&mut b]);
    assert_arrive(&mut b, &a.address(), &mut [&mut a]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_group_reaches_each_member_until_its_last_leave() {
    let [mut sender, mut far, mut near, mut leaves] = endpoints();
    let (number, group) = (std::process::id(), sender.join(std::process::id()).unwrap());
    let joins = [far.join(number), far.join(number), near.join(number), leaves.join(number)];
    assert_eq!(joins, [(); 4].map(|()| Ok(group)));
    assert_arrive(&mut sender, &group, &mut [&mut far, &mut near, &mut leaves]);
    far.leave(number);
    leaves.leave(number);
    assert_arrive(&mut sender, &group, &mut [&mut far, &mut near]);
    for deaf in [&mut sender, &mut leaves] {
        assert_eq!(deaf.receive(&mut |_, _| ()), 0);
    }
}

/// On InfiniBand the test above goes through it.
#[test]
#[ignore = "needs an RDMA device and librdmacm"]
fn librdmacm_joins_a_group_or_says_why_not() {
    let (port, group) = (port(0), IpAddr::from([239, 192, 0, 7]));
    let local = Ipv6Addr::from(port.address.gid).to_canonical();
    if port.link_layer == LinkLayer::Ethernet && local.is_ipv4() {
        assert_eq!(Subscription::new(local, group).unwrap().group().gid[12..], [239, 192, 0, 7]);
    }
    let error = Subscription::new([127, 0, 0, 1].into(), group).err().unwrap();
    assert!(error.to_string().contains("join the multicast group 239.192.0.7"), "{error}");
}
