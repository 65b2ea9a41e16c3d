/*
 * What confine/capture.c does, by the means that every gVisor has. Its loopback answers to all of
 * an address's subnet, so one with no prefix makes every IPv4 address local. Its NAT table is set
 * the way that the first iptables did it: whole, as one array of rules.
 */
#include <arpa/inet.h>
#include <net/if.h>
/* After those, which they defer to. */
#include <linux/netfilter/nf_nat.h>
#include <linux/netfilter_ipv4/ip_tables.h>

#include "base/fd.h"
#include "init/gvisor/gvisor.h"

#define VERDICT_ACCEPT (-NF_ACCEPT - 1)

/* A match and a target both begin with their size and their name. */
static void add_part(struct buf *out, const char *name, const void *data, size_t size)
{
	struct xt_entry_target head = { .u.user.target_size =
		                                (uint16_t)XT_ALIGN(sizeof(head) + size) };

	memcpy(head.u.user.name, name, strlen(name));
	buf_add(out, (struct span){ (char *)&head, sizeof(head) });
	buf_add(out, (struct span){ data, size });
	while (buf_len(out) != XT_ALIGN(buf_len(out)))
		buf_add_u8(out, 0);
}

static void add_rule(struct buf *rules, struct ipt_ip ip, struct span match, const char *target,
                     const void *data, size_t size)
{
	struct ipt_entry entry = { ip, .target_offset = (uint16_t)(sizeof(entry) + match.len) };
	AUTO_BUF struct buf parts = { 0 };

	buf_add(&parts, match);
	add_part(&parts, target, data, size);
	entry.next_offset = (uint16_t)(sizeof(entry) + buf_len(&parts));
	buf_add(rules, (struct span){ (char *)&entry, sizeof(entry) });
	buf_add(rules, buf_span(&parts));
}

static void add_accept(struct buf *rules, struct ipt_ip ip)
{
	add_rule(rules, ip, SPAN(""), XT_STANDARD_TARGET, &(int){ VERDICT_ACCEPT }, sizeof(int));
}

/* A `from` of 0 is any port. */
static void add_redirect(struct buf *rules, uint16_t protocol, uint16_t from, uint16_t to)
{
	const struct nf_nat_ipv4_multi_range_compat range = {
		1,
		{ { NF_NAT_RANGE_PROTO_SPECIFIED, .min.all = htons(to), .max.all = htons(to) } },
	};
	const struct xt_tcp tcp = { { 0, UINT16_MAX }, { from, from } };
	const struct xt_udp udp = { { 0, UINT16_MAX }, { from, from } };
	AUTO_BUF struct buf match = { 0 };

	if (from && protocol == IPPROTO_TCP)
		add_part(&match, "tcp", &tcp, sizeof(tcp));
	else if (from)
		add_part(&match, "udp", &udp, sizeof(udp));
	add_rule(rules, (struct ipt_ip){ .proto = protocol }, buf_span(&match), "REDIRECT", &range,
	         sizeof(range));
}

static void add_outgoing_rules(struct buf *rules, const struct capture *capture)
{
	for (size_t i = 0; i < capture->loopback_port_count; i++)
		add_redirect(rules, IPPROTO_TCP, capture->loopback_ports[i], CAPTURE_TCP_PORT);
	add_accept(rules, (struct ipt_ip){ .dst = { htonl(INADDR_LOOPBACK & IN_CLASSA_NET) },
	                                   .dmsk = { htonl(IN_CLASSA_NET) } });
	add_redirect(rules, IPPROTO_TCP, 0, CAPTURE_TCP_PORT);
	add_redirect(rules, IPPROTO_UDP, CAPTURE_DNS_PORT, CAPTURE_DNS_PORT);
}

static uint32_t count_rules(struct span rules)
{
	struct ipt_entry entry;
	uint32_t count = 0;

	for (; rules.len > 0; count++) {
		memcpy(&entry, rules.data, sizeof(entry));
		rules = span_after(rules, entry.next_offset);
	}
	return count;
}

static int redirect_connections(const struct capture *capture)
{
	static const unsigned hooks[] = { NF_INET_PRE_ROUTING, NF_INET_LOCAL_IN, NF_INET_LOCAL_OUT,
		                          NF_INET_POST_ROUTING };
	static const char last[XT_FUNCTION_MAXNAMELEN] = XT_ERROR_TARGET;
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP);
	AUTO_BUF struct buf rules = { 0 }, whole = { 0 };
	struct ipt_replace table = { .name = "nat" };

	if (fd < 0)
		return last_errno();
	ARRAY_EACH(hook, hooks) {
		table.valid_hooks |= 1U << *hook;
		table.hook_entry[*hook] = (unsigned)buf_len(&rules);
		if (*hook == NF_INET_LOCAL_OUT)
			add_outgoing_rules(&rules, capture);
		table.underflow[*hook] = (unsigned)buf_len(&rules);
		add_accept(&rules, (struct ipt_ip){ 0 });
	}
	add_rule(&rules, (struct ipt_ip){ 0 }, SPAN(""), XT_ERROR_TARGET, last, sizeof(last));
	table.size = (unsigned)buf_len(&rules);
	table.num_entries = count_rules(buf_span(&rules));

	buf_add(&whole, (struct span){ (char *)&table, sizeof(table) });
	buf_add(&whole, buf_span(&rules));
	return setsockopt(fd, IPPROTO_IP, IPT_SO_SET_REPLACE, buf_span(&whole).data,
	                  (socklen_t)buf_len(&whole)) < 0
	               ? last_errno()
	               : 0;
}

int gvisor_divert_network(const struct capture *capture, struct error *err)
{
	int r = capture_add_second_address(capture->connections ? 0 : 8);

	if ((r == 0 || r == -EEXIST) && capture->connections)
		r = redirect_connections(capture);
	return r < 0 && r != -EEXIST ? error_sys(err, r, "cannot capture gVisor's network") : 0;
}
