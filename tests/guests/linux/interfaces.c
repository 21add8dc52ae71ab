/* Network interfaces, through netlink and ioctl. Only loopback is the same on every machine, so the other
   interfaces are checked only for agreement between the two. */
#include "check.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <linux/rtnetlink.h>

static int any_socket;
static struct ifreq request;

static int ask(const char *name, int what) {
    memset(&request, 0, sizeof request);
    strcpy(request.ifr_name, name);
    return ioctl(any_socket, what, &request);
}

static const char *text_of(struct sockaddr *address) {
    static char text[NI_MAXHOST];
    getnameinfo(address, sizeof(struct sockaddr_in6), text, sizeof text, NULL, 0, NI_NUMERICHOST);
    return text;
}

static void listing(void) {
    struct ifaddrs *list;
    int disagreements = 0;
    SHOW(getifaddrs(&list));
    for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        ask(entry->ifa_name, SIOCGIFFLAGS);
        disagreements += (uint16_t)request.ifr_flags != (uint16_t)entry->ifa_flags;
        if (strcmp(entry->ifa_name, "lo")) continue;
        printf("family %d, flags %x\n", entry->ifa_addr->sa_family, entry->ifa_flags);
        if (entry->ifa_addr->sa_family == AF_PACKET) {
            struct sockaddr_ll *link = (void *)entry->ifa_addr;
            printf("index %d, type %d, length %d\n", link->sll_ifindex, link->sll_hatype, link->sll_halen);
        } else {
            TEXT(text_of(entry->ifa_addr));
            TEXT(text_of(entry->ifa_netmask));
        }
    }
    for (struct if_nameindex *entry = if_nameindex(); entry->if_name; entry++) {
        char name[IF_NAMESIZE];
        disagreements += if_nametoindex(entry->if_name) != entry->if_index;
        disagreements += strcmp(if_indextoname(entry->if_index, name), entry->if_name) != 0;
    }
    SHOW(disagreements);
}

static void requests(void) {
    struct ifreq entries[2];
    struct ifconf list = { sizeof entries - 1, (char *)entries };
    SHOW((ioctl(any_socket, SIOCGIFCONF, &list), list.ifc_len));
    TEXT(entries[0].ifr_name);
    TEXT(text_of(&entries[0].ifr_addr));
    list.ifc_buf = NULL;
    SHOW((ioctl(any_socket, SIOCGIFCONF, &list), list.ifc_len >= sizeof *entries));
    SHOW((ask("lo", SIOCGIFINDEX), request.ifr_ifindex));
    SHOW((ask("lo", SIOCGIFMTU), request.ifr_mtu));
    SHOW((ask("lo", SIOCGIFMETRIC), request.ifr_metric));
    SHOW((ask("lo", SIOCGIFTXQLEN), request.ifr_qlen));
    SHOW((ask("lo", SIOCGIFHWADDR), request.ifr_hwaddr.sa_family));
    int kinds[] = { SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFBRDADDR, SIOCGIFDSTADDR };
    for (int i = 0; i < 4; i++) TEXT((ask("lo", kinds[i]), text_of(&request.ifr_addr)));
    SHOW(ask("absent", SIOCGIFFLAGS));
    SHOW(ask("", SIOCGIFNAME));
    SHOW(ioctl(any_socket, SIOCGIFMTU, BAD));
}

static void ask_for_link(int fd, int index, int flags) {
    struct { struct nlmsghdr header; struct ifinfomsg link; } question = {
        { sizeof question, RTM_GETLINK, NLM_F_REQUEST | flags, 77 }, { .ifi_index = index } };
    static struct { struct nlmsghdr header; int words[8192]; } answer;
    SHOW(write(fd, &question, sizeof question));
    long size;
    while ((size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT)) > 0) {
        struct sockaddr_nl from = { .nl_pid = 9 };
        SHOW(recvfrom(fd, &answer, sizeof answer, 0, (void *)&from, &(socklen_t){ sizeof from }) == size);
        printf("type %d, sequence %d, first word %d, from %d, to us %d\n", answer.header.nlmsg_type,
               answer.header.nlmsg_seq, answer.words[0], from.nl_pid, answer.header.nlmsg_pid == getpid());
    }
}

static void netlink(void) {
    int first = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), second = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_ROUTE);
    struct sockaddr_nl address = { AF_NETLINK, 0, getpid(), RTMGRP_LINK };
    ask_for_link(first, 1, NLM_F_ACK);
    ask_for_link(first, 999999, 0);
    SHOW(bind(second, (void *)&address, sizeof address));
    address.nl_pid = 0;
    SHOW(bind(second, (void *)&address, sizeof address));
    SHOW((getsockname(second, (void *)&address, &(socklen_t){ sizeof address }), (int)address.nl_pid < 0));
    SHOW(address.nl_groups);
    SHOW(write(first, "short", 5));
    SHOW(events_of(first));
    SHOW(listen(first, 1));
    SHOW(socket(AF_NETLINK, SOCK_STREAM, NETLINK_ROUTE));
}

/* To sort these, glibc connects one IPv6 datagram socket to an address of each family. */
static void resolving(void) {
    struct addrinfo *list;
    SHOW(getaddrinfo(NULL, "9", &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &list));
    for (; list; list = list->ai_next) TEXT(text_of(list->ai_addr));
}

int main(void) {
    any_socket = socket(AF_INET, SOCK_DGRAM, 0);
    listing(), requests(), netlink(), resolving();
}
