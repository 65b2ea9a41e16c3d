/* One tenant's use of the cluster: what is in force there, and what is refused. */
#include "base/alloc.h"
#include "cluster/internal.h"
#include "cluster/settings.h"
#include "isolation/report.h"
#include "policy/trifecta.h"

#define ALL_OF_IPV4_BITS 96

struct variant {
	struct list link;
	json_t *traits;
	struct protections protections;
	struct pod_protections pod;
	const char *unenforced[4];
};

static int refuse(const char *what, const char *cure, struct error *err)
{
	return error_set(err, -EINVAL, "the level 'kubernetes' cannot have %s; %s", what, cure);
}

static int refuse_addresses(const struct host_pattern *pattern, struct error *err)
{
	AUTO_FREE char *what = xformat("a rule for an address or a CIDR range, as %s is",
	                               host_pattern_format(pattern).text);

	return refuse(
		what,
		"pods get out by name alone, so allow a name, which --resolve can point there",
		err);
}

static int check_rules(const struct policy *policy, struct error *err)
{
	const struct network *network = &policy->network;
	AUTO_JSON json_t *ports = json_object();

	for (size_t i = 0; i < network->rule_count; i++) {
		const struct host_pattern *host = &network->rules[i].host;
		AUTO_FREE char *port = xformat("%d", host->port);

		if (host->kind == HOST_RANGE)
			return refuse_addresses(host, err);
		/* A server's default is such a rule, and here opens the web's two ports. */
		if (host->port == PORTS_ANY && policy->allow_named)
			return refuse("a rule for every port", "name the ports", err);
		json_object_set_new(ports, port, json_true());
	}
	return json_object_size(ports) > POD_PORTS_MAX - 2
	               ? refuse("rules for more than 30 different ports", "use fewer", err)
	               : 0;
}

int level_check_policy(const struct policy *policy, struct error *err)
{
	if (policy->mount_count > 0)
		return refuse("--ro or --rw", "put the files into the template's image", err);
	if (policy->devices.count > 0 || policy->gpu)
		return refuse("--device or --gpu", "leave it out", err);
	if (policy->network.host_port_count > 0)
		return refuse("--host-port", "allow the service by its name, with --resolve", err);
	return check_rules(policy, err) ?: trifecta_enforce(policy, err);
}

/* Even that is not all kept, which the protections say. */
static bool allows_public(const struct network *network)
{
	for (size_t i = 0; i < network->rule_count; i++)
		if (network->rules[i].host.kind == HOST_PUBLIC)
			return !network_narrows_any(network);
	return false;
}

static int refuse_unfenced(const char *cure, struct error *err)
{
	return error_set(
		err, -EINVAL,
		"this cluster does not enforce NetworkPolicy, so no rule can keep a sandbox "
		"from the network; %s",
		cure);
}

int cluster_check_rules(const struct isolation *level, const struct client_rules *rules,
                        struct error *err)
{
	if (level->protections.pod->is_unfenced && rules->denied_count > 0)
		return refuse_unfenced("leave `denyOut` and `allow_internet_access` out", err);
	for (size_t i = 0; i < rules->allowed_count; i++)
		if (rules->allowed[i].kind == HOST_RANGE &&
		    rules->allowed[i].range.bits > ALL_OF_IPV4_BITS)
			return refuse_addresses(&rules->allowed[i], err);
	return 0;
}

static void describe(struct variant *variant, const struct pod_level *level)
{
	bool has_root = settings_flag(variant->traits, "root");
	const char **unenforced = variant->unenforced;

	variant->pod = (struct pod_protections){
		.runtime_class = json_get_string(variant->traits, "runtimeClassName"),
		.has_user_namespace = !settings_flag(variant->traits, "hostUsers"),
		.keeps_files = settings_flag(variant->traits, "storage"),
		.is_unfenced = !level->cluster->is_fenced,
	};
	variant->protections = (struct protections){
		.level = level_name(LEVEL_KUBERNETES),
		.ids = has_root ? "runtime" : "single",
		.multiuser = has_root,
		.sockets_fenced = true,
		.has_network = policy_has_network(level->policy),
		.pod = &variant->pod,
		.unenforced = variant->unenforced,
		.limits = {
			[LIMIT_MEMORY] = { true, "the pod's resources" },
			[LIMIT_CPUS] = { true, "the pod's resources" },
			[LIMIT_PIDS] = { false, "polling" },
			[LIMIT_DISK] = { false, "rlimit, polling and eviction" },
			[LIMIT_TIMEOUT] = { true, "shutdownTime" },
		},
	};
	if (variant->pod.is_unfenced)
		*unenforced++ = "the network's rules: the cluster does not enforce NetworkPolicy";
	*unenforced++ = "the disk limit, for deleted files that are held open";
	if (variant->pod.runtime_class)
		*unenforced++ = "the pids limit, if the runtime shows the container no cgroup";
}

const struct protections *level_protections(struct pod_level *level, json_t *about)
{
	AUTO_JSON json_t *traits = level_traits(about);

	LIST_EACH(link, &level->variants) {
		struct variant *known = CONTAINER_OF(link, struct variant, link);

		if (json_equal(known->traits, traits))
			return &known->protections;
	}

	struct variant *variant = NEW(struct variant);
	variant->traits = TAKE_PTR(traits);
	describe(variant, level);
	list_append(&level->variants, &variant->link);
	return &variant->protections;
}

json_t *level_traits(json_t *about)
{
	return json_pack("{s:b, s:b, s:b, s:O*}", "root", settings_flag(about, "root"), "hostUsers",
	                 settings_flag(about, "hostUsers"), "storage",
	                 settings_flag(about, "storage"), "runtimeClassName",
	                 json_object_get(about, "runtimeClassName"));
}

int level_offer(struct isolation *isolation, enum level level, const struct protections **out,
                struct error *err)
{
	*out = &isolation->protections;
	return level == LEVEL_KUBERNETES
	               ? 0
	               : error_set(err, -ENOTSUP,
	                           "its sandboxes are pods; a template's `runtimeClassName` "
	                           "selects gVisor or Kata for them");
}

void level_close(struct isolation *isolation)
{
	struct pod_level *level = CONTAINER_OF(isolation, struct pod_level, base);

	list_remove(&level->link);
	while (!list_empty(&level->variants)) {
		struct variant *variant =
			CONTAINER_OF(list_shift(&level->variants), struct variant, link);

		json_decref(variant->traits);
		free(variant);
	}
	egress_free(isolation->egress);
	free(level->scope);
	free(level);
}

int cluster_open_level(struct cluster *cluster, const struct policy *policy, const char *scope,
                       json_t *remembered, struct isolation **out, struct error *err)
{
	struct pod_level *level = NEW(struct pod_level);
	struct isolation *isolation = &level->base;

	*level = (struct pod_level){
		{ &pod_machine_ops }, .cluster = cluster, .policy = policy, .scope = xstrdup(scope)
	};
	list_init(&level->variants);
	list_append(&cluster->levels, &level->link);
	isolation->start_within_ms =
		1000 *
		(uint64_t)json_integer_value(json_object_get(cluster->settings, "startTimeout"));
	isolation->protections =
		*level_protections(level, json_object_get(cluster->settings, "defaults"));

	int r = level_check_policy(policy, err)
	                ?: protections_refuse_soft(&isolation->protections, policy, err);
	if (r == 0 && !cluster->is_fenced && !allows_public(&policy->network))
		r = refuse_unfenced("the only policy there can be is --allow public", err);
	if (r < 0 || (r = egress_new_lasting(policy, remembered, &isolation->egress, err)) < 0) {
		level_close(isolation);
		return r;
	}
	egress_set_inner_ranges(isolation->egress,
	                        json_object_get(cluster->settings, "clusterRanges"));
	*out = isolation;
	return 0;
}
