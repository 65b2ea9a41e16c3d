/*
 * A cluster accepts a NetworkPolicy whether or not anything in it enforces one. So two small pods
 * try the same connection: one under the sandboxes' policy, and a control that is let out. Only the
 * control's success shows that the other's failure is the policy's doing.
 */
#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/internal.h"
#include "cluster/settings.h"

#define PROBE_WITHIN_MS 180000
#define COMPLAIN_AFTER_MS 30000

struct probe {
	char *name;
	bool is_fenced;
};

static json_t *selector(const struct cluster *cluster, const char *role)
{
	return json_pack("{s:{s:s, s:s}}", "matchLabels", LABEL_INSTANCE, cluster->name, LABEL_ROLE,
	                 role);
}

/* Takes over the rules. */
static int apply_policy(struct cluster *cluster, const char *role, json_t *ingress, json_t *egress,
                        struct error *err)
{
	AUTO_FREE char *name = cluster_name_for(cluster, role);
	AUTO_JSON json_t *policy = json_pack("{s:o, s:{s:o, s:[ss], s:o, s:o}}", "metadata",
	                                     cluster_metadata(cluster, name), "spec", "podSelector",
	                                     selector(cluster, role), "policyTypes", "Ingress",
	                                     "Egress", "ingress", ingress, "egress", egress);

	return kube_ask(cluster->kube,
	                (struct kube_request){ KUBE_APPLY, &kind_policy, name, .body = policy },
	                NULL, err);
}

static int apply_policies(struct cluster *cluster, struct error *err)
{
	json_t *servers = json_pack("[{s:o}]", "podSelector", selector(cluster, ROLE_SERVER));

	json_array_extend(servers, json_object_get(cluster->settings, "servers"));
	return apply_policy(cluster, ROLE_SANDBOX,
	                    json_pack("[{s:o, s:[{s:s, s:i}]}]", "from", servers, "ports",
	                              "protocol", "TCP", "port", POD_PORT),
	                    json_array(), err)
	               ?: apply_policy(cluster, ROLE_CONTROL, json_array(), json_pack("[{}]"), err);
}

static int launch(struct cluster *cluster, struct probe *probe, bool is_control, struct error *err)
{
	json_t *spec = blueprint_of_probe(cluster, is_control);
	char unique[9];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	probe->name = xformat("%s-probe-%s", cluster->name, unique);
	json_object_update_new(spec, json_pack("{s:o, s:s}", "shutdownTime",
	                                       cluster_time(clock_unix_ms() + PROBE_WITHIN_MS),
	                                       "shutdownPolicy", "Delete"));

	AUTO_JSON json_t *object = json_pack("{s:o, s:o}", "metadata",
	                                     cluster_metadata(cluster, probe->name), "spec", spec);
	int r = kube_ask(cluster->kube,
	                 (struct kube_request){ KUBE_CREATE, &kind_sandbox, .body = object }, NULL,
	                 err);
	return r == -EEXIST ? 0 : r;
}

static void on_time(struct timer *timer)
{
}

static int await_verdict(struct cluster *cluster, struct probe *probe, struct error *err)
{
	CLEANUP(timer_stop) struct timer deadline = { 0 }, complaint = { 0 };
	bool has_complained = false;

	timer_start(&deadline, PROBE_WITHIN_MS, on_time);
	timer_start(&complaint, COMPLAIN_AFTER_MS, on_time);
	for (;; loop_run_once()) {
		json_t *pod = mirror_get(cluster->pods, probe->name);
		const char *obstacle =
			kube_text(mirror_get(cluster->sandboxes, probe->name), "obstacle");
		const char *why = pod ? kube_text(pod, "trouble")
		                  : *obstacle
		                          ? obstacle
		                          : "it has no pod; is Agent Sandbox's controller running?";

		probe->is_fenced = strcmp(kube_text(pod, "verdict"), POD_FENCED) == 0;
		if (*kube_text(pod, "verdict"))
			return settings_check_inner(cluster->settings, "a pod",
			                            kube_text(pod, "ip"), err);
		if (settings_flag(pod, "hopeless") || strstr(obstacle, "forbidden") ||
		    !timer_active(&deadline))
			return error_set(
				err, -EIO,
				"the Sandbox %s, which tries the NetworkPolicy, did not run: %s",
				probe->name, why);
		if (!timer_active(&complaint) && !TAKE(has_complained, true))
			log_line("still waiting for the Sandbox %s: %s", probe->name, why);
	}
}

static int judge(struct cluster *cluster, bool control_is_fenced, bool is_fenced, struct error *err)
{
	const char *finding =
		control_is_fenced ? "it cannot be shown that this cluster enforces NetworkPolicy, "
				    "as even a pod that is let out cannot connect to the "
				    "Kubernetes API"
				  : "this cluster does not enforce NetworkPolicy";

	cluster->is_fenced = is_fenced && !control_is_fenced;
	if (cluster->is_fenced)
		return 0;
	if (!settings_flag(cluster->settings, "unfenced"))
		return error_set(
			err, -ENOTSUP,
			"%s, so sandboxes might reach whatever a pod can; install a network "
			"plugin that enforces it, or accept that with `unfenced: true`",
			finding);
	log_line("%s: sandboxes can go around the gateway, to whatever a pod can reach", finding);
	return 0;
}

int fence_set_up(struct cluster *cluster, struct error *err)
{
	struct probe probes[2] = { 0 }, *control = &probes[0], *subject = &probes[1];
	int r = apply_policies(cluster, err)
	                ?: launch(cluster, control, true, err)
	                ?: launch(cluster, subject, false, err)
	                ?: await_verdict(cluster, control, err)
	                ?: await_verdict(cluster, subject, err);

	ARRAY_EACH(probe, probes) {
		if (probe->name)
			kube_send(cluster->kube, &(struct kube_request){ KUBE_DELETE, &kind_sandbox,
			                                                 probe->name });
		free(probe->name);
	}
	return r ?: judge(cluster, control->is_fenced, subject->is_fenced, err);
}
