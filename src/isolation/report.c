#include "isolation/report.h"

#include "policy/quantity.h"

static json_t *limit_to_json(enum limit limit, uint64_t value, const struct enforcement *kept)
{
	bool in_thousandths = limit == LIMIT_CPUS || limit == LIMIT_TIMEOUT;

	if (value == UNLIMITED)
		return json_null();
	return json_pack("{s:o, s:s, s:s}", "value",
	                 in_thousandths ? json_real((double)value / 1000)
	                                : json_integer((json_int_t)value),
	                 "enforcement", kept->hard ? "hard" : "soft", "means", kept->means);
}

/* What a runtime class has for a kernel is the cluster's to say. */
static json_t *describe_pod(json_t *object, const struct pod_protections *pod)
{
	if (!pod->has_user_namespace)
		json_array_remove(json_object_get(object, "namespaces"), 0);
	if (pod->runtime_class)
		json_object_update_new(object, json_pack("{s:s, s:s}", "kernel", "runtime_class",
		                                         "runtime_class", pod->runtime_class));
	if (pod->is_unfenced)
		json_object_set_new(object, "network", json_string("open"));
	return object;
}

json_t *protections_to_json(const struct protections *protections, const struct limits *limits)
{
	json_t *by_name = json_object(), *unenforced = json_array();

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		json_object_set_new(
			by_name, limit_name(limit),
			limit_to_json(limit, limits->of[limit], &protections->limits[limit]));
	for (const char *const *item = protections->unenforced; item && *item; item++)
		json_array_append_new(unenforced, json_string(*item));

	json_t *namespaces = protections->shares_namespaces
	                             ? json_array()
	                             : json_pack("[s,s,s,s,s,s,s]", "user", "mount", "pid", "net",
	                                         "ipc", "uts", "cgroup");
	json_t *object = json_pack(
		"{s:s, s:s, s:s*, s:o, s:b, s:b, s:s, s:s, s:b, s:o, s:o}", "isolation",
		protections->level, "kernel", protections->runner ? "own" : "shared", "runner",
		protections->runner, "namespaces", namespaces, "seccomp", true, "no_new_privs",
		!protections->multiuser, "ids", protections->ids, "network",
		protections->has_network ? "gateway" : "none", "sockets_fenced",
		protections->sockets_fenced, "limits", by_name, "unenforced", unenforced);
	return protections->pod ? describe_pod(object, protections->pod) : object;
}

int protections_refuse_soft(const struct protections *protections, const struct policy *policy,
                            struct error *err)
{
	for (enum limit limit = 0; policy->strict && limit < LIMIT_COUNT; limit++) {
		const struct enforcement kept = protections->limits[limit];

		if (kept.hard || policy->limits.of[limit] == UNLIMITED)
			continue;
		return error_set(err, -ENOTSUP,
		                 "--strict accepts only hard limits, and here the %s limit is soft "
		                 "(%s); %slift it with --%s none",
		                 limit_name(limit), kept.means,
		                 limit == LIMIT_DISK || protections->pod
		                         ? ""
		                         : "run hutch in a delegated cgroup, or ",
		                 limit_name(limit));
	}
	return 0;
}
