#include "sandbox/internal.h"

static json_t *describe_mounts(const struct policy *policy)
{
	json_t *mounts = json_array();

	for (size_t i = 0; i < policy->mount_count; i++) {
		const struct policy_mount *mount = &policy->mounts[i];

		json_array_append_new(
			mounts, json_pack("[o, o, b]",
		                          json_text(span_of(mount->real_source ?: mount->source)),
		                          json_text(span_of(mount->dest)), mount->writable));
	}
	return mounts;
}

json_t *describe_size(const struct limits *limits)
{
	json_t *size = json_array();

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (limit != LIMIT_TIMEOUT)
			json_array_append_new(size, json_integer((json_int_t)limits->of[limit]));
	return size;
}

struct sha256_text sandbox_outfit(const struct sandbox *sandbox)
{
	const struct policy *policy = sandbox->fleet->policy;
	const struct protections *protections = sandbox->protections;
	json_t *limits = describe_size(&sandbox->info.limits), *ports = json_array();
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < policy->network.host_port_count; i++)
		json_array_append_new(ports, json_integer(policy->network.host_ports[i]));

	AUTO_JSON json_t *all =
		json_pack("[s, s?, b, b, o, o, o]", protections->level, protections->ids,
	                  protections->multiuser, protections->has_network, limits, ports,
	                  describe_mounts(policy));
	json_add(&text, all);
	return sha256_of(buf_span(&text));
}
