/* Opening and closing. */
#include "base/alloc.h"
#include "cluster/internal.h"
#include "cluster/settings.h"
#include "kube/kubeconfig.h"

#define CORE "agents.x-k8s.io/v1beta1"
#define EXTENSIONS "extensions." CORE
#define YEAR_9000_MS 221845392000000ULL

const struct kube_kind kind_sandbox = { CORE, "Sandbox", "sandboxes" };
const struct kube_kind kind_claim = { EXTENSIONS, "SandboxClaim", "sandboxclaims" };
const struct kube_kind kind_template = { EXTENSIONS, "SandboxTemplate", "sandboxtemplates" };
const struct kube_kind kind_pool = { EXTENSIONS, "SandboxWarmPool", "sandboxwarmpools" };
const struct kube_kind kind_pod = { "v1", "Pod", "pods" };
const struct kube_kind kind_secret = { "v1", "Secret", "secrets" };
const struct kube_kind kind_config = { "v1", "ConfigMap", "configmaps" };
const struct kube_kind kind_policy = { "networking.k8s.io/v1", "NetworkPolicy", "networkpolicies" };

char *cluster_name_for(const struct cluster *cluster, const char *id)
{
	return xformat("%s-%s", cluster->name, id);
}

json_t *cluster_metadata(const struct cluster *cluster, const char *name)
{
	return json_pack("{s:s, s:{s:s}}", "name", name, "labels", LABEL_INSTANCE, cluster->name);
}

json_t *cluster_time(uint64_t unix_ms)
{
	if (unix_ms == 0 || unix_ms > YEAR_9000_MS)
		return json_null();
	return json_sprintf("%.19sZ", clock_format(unix_ms + 999).text);
}

static void on_other_changed(void *cluster, json_t *before, json_t *now)
{
	machines_look_again(cluster, kube_text(now ?: before, "name"));
}

static void on_sandbox_changed(void *cluster, json_t *before, json_t *now)
{
	records_on_sandbox_changed(cluster, before, now);
	on_other_changed(cluster, before, now);
}

static void on_secret_changed(void *cluster, json_t *before, json_t *now)
{
	keys_on_secret_changed(cluster, now ?: before);
	papers_on_secret_changed(cluster, now ?: before);
}

static int follow(struct cluster *cluster, struct mirror **out, struct mirror_spec spec,
                  struct error *err)
{
	spec.owner = cluster;
	*out = mirror_new(cluster->kube, &spec);

	int r = mirror_await(*out, err);
	if (r < 0)
		mirror_free(TAKE_PTR(*out));
	return r;
}

static int follow_all(struct cluster *cluster, struct error *err)
{
	AUTO_FREE char *ours = xformat(LABEL_INSTANCE "=%s", cluster->name);
	/* Those of a pool have no label of ours until they are claimed. */
	int r = follow(
		cluster, &cluster->sandboxes,
		(struct mirror_spec){ &kind_sandbox, NULL, digest_sandbox, on_sandbox_changed },
		err);

	if (r == -ENOENT)
		return error_set(err, r,
		                 "this cluster has no Sandbox resource (" CORE "); install "
		                 "kubernetes-sigs/agent-sandbox");
	if (r < 0 ||
	    (r = follow(cluster, &cluster->pods,
	                (struct mirror_spec){ &kind_pod, ours, digest_pod, on_other_changed },
	                err)) < 0 ||
	    (r = follow(
		     cluster, &cluster->secrets,
		     (struct mirror_spec){ &kind_secret, ours, digest_secret, on_secret_changed },
		     err)) < 0)
		return r;
	r = follow(cluster, &cluster->claims,
	           (struct mirror_spec){ &kind_claim, ours, digest_claim, on_other_changed }, err)
	            ?: follow(cluster, &cluster->pools,
	                      (struct mirror_spec){ &kind_pool, ours, digest_nothing }, err);
	return r == -ENOENT ? 0 : r;
}

static int connect_to(struct cluster *cluster, const struct policy_context *context,
                      struct error *err)
{
	AUTO_JSON json_t *found = NULL;

	cluster->name = json_get_string(cluster->settings, "name");
	return settings_check_inner(cluster->settings, "the Kubernetes API's Service",
	                            env_get(context->env, "KUBERNETES_SERVICE_HOST"), err)
	               ?: kubeconfig_find(context->env, context->cwd, context->home,
	                       json_get_string(cluster->settings, "context"), &found, err)
	               ?: kube_open(found, json_get_string(cluster->settings, "namespace"),
	                            &cluster->kube, err);
}

int cluster_open(const char *settings_path, const struct policy *policy, struct state *state,
                 struct cluster **out, struct error *err)
{
	struct cluster *cluster = NEW(struct cluster);

	cluster->names = json_object();
	cluster->doomed = json_object();
	list_init(&cluster->levels);
	list_init(&cluster->machines);
	list_init(&cluster->paper_followers);
	list_init(&cluster->chores);

	int r = level_check_policy(policy, err)
	                ?: settings_read(settings_path, &cluster->settings, err)
	                ?: connect_to(cluster, policy->context, err)
	                ?: follow_all(cluster, err)
	                ?: keys_set_up(cluster, state, err)
	                ?: fence_set_up(cluster, err)
	                ?: pools_set_up(cluster, &policy->limits, err);
	if (r < 0) {
		cluster_close(cluster);
		return r;
	}
	removal_begin_sweeping(cluster);
	*out = cluster;
	return 0;
}

void cluster_close(struct cluster *cluster)
{
	if (!cluster)
		return;
	timer_stop(&cluster->sweep);
	list_remove(&cluster->sweeper.link);
	keys_done(cluster);
	if (cluster->kube)
		kube_settle(cluster->kube);
	while (!list_empty(&cluster->chores)) {
		struct chore *chore =
			CONTAINER_OF(list_shift(&cluster->chores), struct chore, link);

		chore->drop(chore);
	}
	mirror_free(cluster->sandboxes);
	mirror_free(cluster->pods);
	mirror_free(cluster->secrets);
	mirror_free(cluster->claims);
	mirror_free(cluster->pools);
	kube_close(cluster->kube);
	pinned_done(&cluster->identity);
	json_decref(cluster->settings);
	json_decref(cluster->names);
	json_decref(cluster->doomed);
	json_decref(cluster->suspects);
	free(cluster);
}

static char *copy_of(json_t *template, const char *key)
{
	return json_object_get(template, key) ? xstrdup(json_get_string(template, key)) : NULL;
}

int cluster_open_template(const struct cluster *cluster, const char *name,
                          struct template_handle *out, struct error *err)
{
	AUTO_JSON json_t *found = settings_find_template(cluster->settings, name);
	AUTO_BUF struct buf names = { 0 };
	const char *key;
	json_t *other;

	if (found) {
		*out = (struct template_handle){
			.name = xstrdup(name),
			.record = { .start_command = copy_of(found, "start"),
			            .ready_command = copy_of(found, "ready"),
			            .cpu_millis = settings_limit(found, LIMIT_CPUS),
			            .memory_bytes = settings_limit(found, LIMIT_MEMORY) },
			.lock_fd = -1,
		};
		return 0;
	}
	json_object_foreach(json_object_get(cluster->settings, "templates"), key, other)
		buf_format(&names, "%s%s", buf_len(&names) ? ", " : "", key);
	return error_set(
		err, -ENOENT,
		"template '%.*s' not found; at the level 'kubernetes' the server's settings "
		"name them, and have: %.500s",
		SPAN_SHOWN(span_of(name)), buf_len(&names) ? buf_string(&names) : "none");
}

bool cluster_template_keeps_files(const struct cluster *cluster, const char *name)
{
	AUTO_JSON json_t *found = settings_find_template(cluster->settings, name);

	return settings_flag(found, "storage");
}
