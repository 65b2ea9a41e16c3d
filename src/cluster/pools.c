/*
 * A pool is named after its blueprint. So a claim cannot get a pod of another size or image, even
 * while servers with old and new settings run side by side.
 */
#include <ctype.h>

#include "base/alloc.h"
#include "cluster/internal.h"
#include "cluster/settings.h"

#define NAME_SHOWN 16

char *pool_name(const struct cluster *cluster, json_t *template, json_t *blueprint)
{
	AUTO_FREE char *text = json_dumps(blueprint, JSON_COMPACT | JSON_SORT_KEYS);
	AUTO_FREE char *shown =
		span_dup(span_head(span_of(kube_text(template, "name")), NAME_SHOWN));

	for (char *at = shown; *at; at++)
		*at = islower((uint8_t)*at) || isdigit((uint8_t)*at) ? *at : '-';
	return xformat("%s-%s-%.10s", cluster->name, shown, sha256_of(span_of(text)).text);
}

/* So that the pools, and their idle pods, go when the chart is uninstalled. */
static int find_owners(struct cluster *cluster, json_t **out, struct error *err)
{
	const char *name = json_get_string(cluster->settings, "owner");
	AUTO_JSON json_t *owner = NULL;

	if (name && kube_ask(cluster->kube, (struct kube_request){ KUBE_GET, &kind_config, name },
	                     &owner, err) < 0)
		return err->code;
	*out = !name ? json_array()
	             : json_pack("[{s:s, s:s, s:s, s:s}]", "apiVersion", kind_config.version,
	                         "kind", kind_config.name, "name", name, "uid",
	                         kube_text(owner, "metadata.uid"));
	return 0;
}

/* Takes over the spec. */
static int apply(struct cluster *cluster, const struct kube_kind *kind, const char *name,
                 json_t *owners, json_t *spec, struct error *err)
{
	AUTO_JSON json_t *applied = NULL,
			 *object = json_pack("{s:o, s:o}", "metadata",
	                                     cluster_metadata(cluster, name), "spec", spec);

	json_object_set(json_object_get(object, "metadata"), "ownerReferences", owners);
	if (kube_ask(cluster->kube, (struct kube_request){ KUBE_APPLY, kind, name, .body = object },
	             &applied, err) < 0)
		return err->code;
	if (kind == &kind_pool)
		mirror_note(cluster->pools, applied);
	return 0;
}

static int set_up(struct cluster *cluster, json_t *template, struct limits limits, json_t *owners,
                  struct strv *wanted, struct error *err)
{
	for (enum limit limit = LIMIT_MEMORY; limit <= LIMIT_CPUS; limit++)
		limits.of[limit] =
			MIN(limits.of[limit], settings_limit(template, limit) ?: UNLIMITED);

	json_t *spec = blueprint_of(cluster, template, &limits);
	char *name = pool_name(cluster, template, spec);

	strv_push(wanted, name);
	/* Theirs would let pods out to the internet, and keep us out. */
	json_object_set_new(spec, "networkPolicyManagement", json_string("Unmanaged"));
	return apply(cluster, &kind_template, name, owners, spec, err)
	               ?: apply(cluster, &kind_pool, name, owners,
	                        json_pack("{s:O, s:{s:s}}", "replicas",
	                                  json_object_get(template, "pool"), "sandboxTemplateRef",
	                                  "name", name),
	                        err);
}

/* Sandboxes that were claimed from one do not need it any more. */
static void remove_others(struct cluster *cluster, const struct strv *wanted)
{
	const char *name;
	json_t *pool;

	json_object_foreach(mirror_all(cluster->pools), name, pool) {
		if (strv_has(wanted, name))
			continue;
		kube_send(cluster->kube, &(struct kube_request){ KUBE_DELETE, &kind_pool, name });
		kube_send(cluster->kube,
		          &(struct kube_request){ KUBE_DELETE, &kind_template, name });
	}
}

int pools_set_up(struct cluster *cluster, const struct limits *ceiling, struct error *err)
{
	AUTO_STRV struct strv wanted = { 0 };
	AUTO_JSON json_t *owners = NULL;
	int r = find_owners(cluster, &owners, err);
	const char *name;
	json_t *template;

	json_object_foreach(json_object_get(cluster->settings, "templates"), name, template) {
		if (r < 0 || json_integer_value(json_object_get(template, "pool")) == 0)
			continue;
		r = cluster->pools ? set_up(cluster, template, *ceiling, owners, &wanted, err)
		                   : error_set(err, -ENOENT,
		                               "the template %s has a `pool`, which needs Agent "
		                               "Sandbox's extensions; install those too",
		                               name);
	}
	if (r == 0 && cluster->pools)
		remove_others(cluster, &wanted);
	return r;
}
