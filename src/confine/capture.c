#include "confine/capture.h"

#include <arpa/inet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>

#include "base/fd.h"
#include "confine/netlink.h"

#define LOOPBACK_INDEX 1
#define TABLE "hutch"
#define CHAIN "out"
#define NAT_PRIORITY (-100)
#define CREATE (NLM_F_CREATE | NLM_F_ACK)

struct expression {
	size_t element, data;
};

static int route_everything_home(uint8_t family)
{
	const struct rtmsg route = {
		.rtm_family = family,
		.rtm_table = RT_TABLE_LOCAL,
		.rtm_protocol = RTPROT_STATIC,
		.rtm_scope = RT_SCOPE_HOST,
		.rtm_type = RTN_LOCAL,
	};
	struct netlink out = { 0 };

	netlink_begin(&out, RTM_NEWROUTE, CREATE, &route, sizeof(route));
	netlink_add(&out, RTA_OIF, &(int){ LOOPBACK_INDEX }, sizeof(int));
	/* Else a program that asks for its own address would be told its destination's. */
	if (family == AF_INET)
		netlink_add_be32(&out, RTA_PREFSRC, INADDR_LOOPBACK);
	return netlink_send(&out, NETLINK_ROUTE);
}

int capture_add_second_address(uint8_t prefix_length)
{
	const struct ifaddrmsg address = {
		.ifa_family = AF_INET,
		.ifa_prefixlen = prefix_length,
		.ifa_scope = RT_SCOPE_HOST,
		.ifa_index = LOOPBACK_INDEX,
	};
	struct netlink out = { 0 };

	netlink_begin(&out, RTM_NEWADDR, CREATE, &address, sizeof(address));
	netlink_add_be32(&out, IFA_LOCAL, INADDR_LOOPBACK + 1);
	return netlink_send(&out, NETLINK_ROUTE);
}

static void begin_message(struct netlink *out, uint16_t type, uint16_t flags)
{
	const struct nfgenmsg header = { NFPROTO_INET, NFNETLINK_V0, htons(NFNL_SUBSYS_NFTABLES) };
	bool is_batch_mark = flags == 0;

	netlink_begin(out, is_batch_mark ? type : (uint16_t)(NFNL_SUBSYS_NFTABLES << 8 | type),
	              flags, &header, sizeof(header));
}

static struct expression begin_expression(struct netlink *out, const char *name)
{
	size_t element = netlink_open(out, NFTA_LIST_ELEM);

	netlink_add_text(out, NFTA_EXPR_NAME, name);
	return (struct expression){ element, netlink_open(out, NFTA_EXPR_DATA) };
}

static void end_expression(struct netlink *out, struct expression expression)
{
	netlink_close(out, expression.data);
	netlink_close(out, expression.element);
}

static void add_value(struct netlink *out, uint16_t type, const void *value, size_t size)
{
	size_t data = netlink_open(out, type);

	netlink_add(out, NFTA_DATA_VALUE, value, size);
	netlink_close(out, data);
}

static void compare(struct netlink *out, const void *value, size_t size)
{
	struct expression expression = begin_expression(out, "cmp");

	netlink_add_be32(out, NFTA_CMP_SREG, NFT_REG_1);
	netlink_add_be32(out, NFTA_CMP_OP, NFT_CMP_EQ);
	add_value(out, NFTA_CMP_DATA, value, size);
	end_expression(out, expression);
}

static void match_meta(struct netlink *out, uint32_t key, uint8_t value)
{
	struct expression expression = begin_expression(out, "meta");

	netlink_add_be32(out, NFTA_META_KEY, key);
	netlink_add_be32(out, NFTA_META_DREG, NFT_REG_1);
	end_expression(out, expression);
	compare(out, &value, sizeof(value));
}

static void match_bytes(struct netlink *out, uint32_t header, uint32_t offset, const void *value,
                        uint32_t size)
{
	struct expression expression = begin_expression(out, "payload");

	netlink_add_be32(out, NFTA_PAYLOAD_DREG, NFT_REG_1);
	netlink_add_be32(out, NFTA_PAYLOAD_BASE, header);
	netlink_add_be32(out, NFTA_PAYLOAD_OFFSET, offset);
	netlink_add_be32(out, NFTA_PAYLOAD_LEN, size);
	end_expression(out, expression);
	compare(out, value, size);
}

static size_t begin_rule(struct netlink *out)
{
	begin_message(out, NFT_MSG_NEWRULE, CREATE | NLM_F_APPEND);
	netlink_add_text(out, NFTA_RULE_TABLE, TABLE);
	netlink_add_text(out, NFTA_RULE_CHAIN, CHAIN);
	return netlink_open(out, NFTA_RULE_EXPRESSIONS);
}

/* meta l4proto PROTOCOL [th dport FROM] redirect to :TO */
static void add_redirect(struct netlink *out, uint8_t protocol, uint16_t from, uint16_t to)
{
	size_t rule = begin_rule(out);

	match_meta(out, NFT_META_L4PROTO, protocol);
	if (from)
		match_bytes(out, NFT_PAYLOAD_TRANSPORT_HEADER, 2, &(uint16_t){ htons(from) }, 2);

	struct expression expression = begin_expression(out, "immediate");
	netlink_add_be32(out, NFTA_IMMEDIATE_DREG, NFT_REG_1);
	add_value(out, NFTA_IMMEDIATE_DATA, &(uint16_t){ htons(to) }, 2);
	end_expression(out, expression);

	expression = begin_expression(out, "redir");
	netlink_add_be32(out, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
	end_expression(out, expression);
	netlink_close(out, rule);
}

/* meta nfproto FAMILY daddr PREFIX accept */
static void add_exception(struct netlink *out, uint8_t family, uint32_t offset, const void *prefix,
                          uint32_t size)
{
	size_t rule = begin_rule(out);

	match_meta(out, NFT_META_NFPROTO, family);
	match_bytes(out, NFT_PAYLOAD_NETWORK_HEADER, offset, prefix, size);

	struct expression expression = begin_expression(out, "immediate");
	netlink_add_be32(out, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
	size_t data = netlink_open(out, NFTA_IMMEDIATE_DATA);
	size_t verdict = netlink_open(out, NFTA_DATA_VERDICT);
	netlink_add_be32(out, NFTA_VERDICT_CODE, NF_ACCEPT);
	netlink_close(out, verdict);
	netlink_close(out, data);
	end_expression(out, expression);
	netlink_close(out, rule);
}

static int redirect_connections(const struct capture *capture)
{
	struct netlink out = { 0 };

	begin_message(&out, NFNL_MSG_BATCH_BEGIN, 0);
	begin_message(&out, NFT_MSG_NEWTABLE, CREATE);
	netlink_add_text(&out, NFTA_TABLE_NAME, TABLE);

	begin_message(&out, NFT_MSG_NEWCHAIN, CREATE);
	netlink_add_text(&out, NFTA_CHAIN_TABLE, TABLE);
	netlink_add_text(&out, NFTA_CHAIN_NAME, CHAIN);
	netlink_add_text(&out, NFTA_CHAIN_TYPE, "nat");
	size_t hook = netlink_open(&out, NFTA_CHAIN_HOOK);
	netlink_add_be32(&out, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
	netlink_add_be32(&out, NFTA_HOOK_PRIORITY, (uint32_t)NAT_PRIORITY);
	netlink_close(&out, hook);

	for (size_t i = 0; i < capture->loopback_port_count; i++)
		add_redirect(&out, IPPROTO_TCP, capture->loopback_ports[i], CAPTURE_TCP_PORT);
	add_exception(&out, NFPROTO_IPV4, 16, &(uint8_t){ IN_LOOPBACKNET }, 1);
	add_exception(&out, NFPROTO_IPV6, 24, &in6addr_loopback, sizeof(in6addr_loopback));
	add_redirect(&out, IPPROTO_TCP, 0, CAPTURE_TCP_PORT);
	add_redirect(&out, IPPROTO_UDP, CAPTURE_DNS_PORT, CAPTURE_DNS_PORT);
	begin_message(&out, NFNL_MSG_BATCH_END, 0);
	return netlink_send(&out, NETLINK_NETFILTER);
}

static int open_socket(int family, int type, uint16_t port)
{
	const struct sockaddr_in v4 = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	const struct sockaddr_in6 both = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	AUTO_CLOSE int fd = socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 ||
	    (family == AF_INET ? bind(fd, (const struct sockaddr *)&v4, sizeof(v4))
	                       : bind(fd, (const struct sockaddr *)&both, sizeof(both))) < 0)
		return last_errno();
	return type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0 ? last_errno() : TAKE_FD(fd);
}

int capture_open_lookups(void)
{
	return open_socket(AF_INET, SOCK_DGRAM, CAPTURE_DNS_PORT);
}

int capture_open_connections(int family)
{
	return open_socket(family, SOCK_STREAM, CAPTURE_TCP_PORT);
}

int capture_set_up(const struct capture *capture, int *dns_fd, int *tcp_fd, struct error *err)
{
	if (capture->lookups && (*dns_fd = capture_open_lookups()) < 0)
		return *dns_fd;
	int r = capture->lookups ? capture_add_second_address(8) : 0;
	if (r < 0 || !capture->connections)
		return r;

	/* A kernel may be without IPv6. Its addresses are then unreachable, which is safe. */
	bool has_v6 = route_everything_home(AF_INET6) == 0;
	r = *tcp_fd = capture_open_connections(has_v6 ? AF_INET6 : AF_INET);
	if (r < 0 || (r = route_everything_home(AF_INET)) < 0)
		return r;
	r = redirect_connections(capture);
	if (r < 0)
		return error_sys(
			err, r,
			"a network needs the kernel modules nf_tables, nft_chain_nat and "
			"nft_redir; load them, or give --allow none. Setting up nftables failed");
	return 0;
}
