//! The syscalls on sockets, and how much of each we provide.

use super::syntax::syscalls;
use crate::net::{calls as net, messages, options};

syscalls! {
    41 socket => partial(net::socket, "Unix, TCP, UDP, and `NETLINK_ROUTE` for listing interfaces and addresses"),
    42 connect => full(net::connect),
    43 accept => full(net::accept),
    44 sendto => partial(messages::sendto, "no out-of-band data"),
    45 recvfrom => full(messages::recvfrom),
    46 sendmsg => partial(messages::sendmsg, "no out-of-band data; descriptors pass between guests only"),
    47 recvmsg => full(messages::recvmsg),
    48 shutdown => full(net::shutdown),
    49 bind => full(net::bind),
    50 listen => partial(net::listen, "the backlog is always 4096"),
    51 getsockname => full(net::getsockname),
    52 getpeername => full(net::getpeername),
    53 socketpair => full(net::socketpair),
    54 setsockopt => partial(options::setsockopt, "common options; no multicast groups, timestamps or packet information"),
    55 getsockopt => partial(options::getsockopt, "as `setsockopt`"),
    288 accept4 => full(net::accept4),
    299 recvmmsg => full(messages::recvmmsg),
    307 sendmmsg => partial(messages::sendmmsg, "waits for room for the first message only"),

    missing:
}
