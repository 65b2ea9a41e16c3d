#include "kube/kubeconfig.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "kube/yaml.h"

#define ACCOUNT_FOLDER "/var/run/secrets/kubernetes.io/serviceaccount"

static const char *const kinds[] = { "cluster", "user", "context" };

static int find_in_pod(const char *host, const char *port, json_t **out, struct error *err)
{
	AUTO_FREE char *url = xformat(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host,
	                              port ?: "443");
	AUTO_BUF struct buf name = { 0 };
	int r = file_read(AT_FDCWD, ACCOUNT_FOLDER "/namespace", &name, KIB);

	if (r < 0)
		return error_sys(err, r, "this pod needs a service account; cannot read %s",
		                 ACCOUNT_FOLDER);
	*out = json_pack("{s:{s:s, s:s}, s:{s:s}, s:o}", "cluster", "server", url,
	                 "certificate-authority", ACCOUNT_FOLDER "/ca.crt", "user", "tokenFile",
	                 ACCOUNT_FOLDER "/token", "namespace", json_text(buf_span(&name)));
	return 0;
}

static void make_absolute(json_t *object, const char *key, const char *folder)
{
	const char *path = json_get_string(object, key);
	AUTO_FREE char *absolute = path && *path ? path_resolve(folder, path) : NULL;

	if (absolute)
		json_object_set_new(object, key, json_text(span_of(absolute)));
}

static void settle_paths(json_t *entry, const char *folder)
{
	static const char *const keys[] = { "certificate-authority", "client-certificate",
		                            "client-key", "tokenFile" };
	json_t *plugin = json_object_get(entry, "exec");

	ARRAY_EACH(key, keys)
		make_absolute(entry, *key, folder);
	if (strchr(json_get_string(plugin, "command") ?: "", '/'))
		make_absolute(plugin, "command", folder);
}

/* Into keys such as "user NAME". The first file to have an entry wins. */
static int merge_file(json_t *all, const char *path, struct error *err)
{
	AUTO_FREE char *folder = path_parent(path);
	AUTO_JSON json_t *file = NULL;
	json_t *item;
	size_t i;

	if (yaml_read_file(path, &file, err) < 0)
		return err->code;
	if (!json_object_get(all, "current") && *(json_get_string(file, "current-context") ?: ""))
		json_object_set(all, "current", json_object_get(file, "current-context"));
	ARRAY_EACH(kind, kinds) {
		AUTO_FREE char *plural = xformat("%ss", *kind);

		json_array_foreach(json_object_get(file, plural), i, item) {
			AUTO_FREE char *key =
				xformat("%s %s", *kind, json_get_string(item, "name") ?: "");

			settle_paths(json_object_get(item, *kind), folder);
			if (!json_object_get(all, key))
				json_object_set(all, key, json_object_get(item, *kind));
		}
	}
	return 0;
}

static json_t *look_up(json_t *all, const char *kind, const char *name, struct error *err)
{
	AUTO_FREE char *key = xformat("%s %s", kind, name ?: "");
	json_t *found = json_object_get(all, key);

	if (json_is_object(found))
		return found;
	error_format(
		err, -ENOENT, false,
		"the kubeconfig has no %s '%s'; `kubectl config get-contexts` lists what it has",
		kind, name ?: "");
	return NULL;
}

int kubeconfig_find(const struct strv *env, const char *cwd, const char *home, const char *context,
                    json_t **out, struct error *err)
{
	const char *host = env_get(env, "KUBERNETES_SERVICE_HOST");
	struct span paths = span_of(env_get(env, "KUBECONFIG")), item;
	AUTO_FREE char *usual = path_resolve(home, ".kube/config");
	AUTO_JSON json_t *all = json_object();
	json_t *chosen, *cluster, *user;

	if (paths.len == 0 && host && *host)
		return find_in_pod(host, env_get(env, "KUBERNETES_SERVICE_PORT"), out, err);
	if (paths.len == 0)
		paths = span_of(usual);
	for (struct span rest = paths; span_take_item(&rest, ':', &item);) {
		AUTO_FREE char *given = span_dup(item), *path = path_resolve(cwd, given);

		if (*given && access(path, F_OK) == 0 && merge_file(all, path, err) < 0)
			return err->code;
	}
	if (json_object_size(all) == 0)
		return error_set(err, -ENOENT,
		                 "there is no kubeconfig at %.*s; set KUBECONFIG, or run hutch in "
		                 "the cluster with its Helm chart",
		                 SPAN_SHOWN(paths));
	if (!(chosen = look_up(all, "context", context ?: json_get_string(all, "current"), err)) ||
	    !(cluster = look_up(all, "cluster", json_get_string(chosen, "cluster"), err)) ||
	    !(user = look_up(all, "user", json_get_string(chosen, "user"), err)))
		return err->code;
	*out = json_pack("{s:O, s:O, s:s}", "cluster", cluster, "user", user, "namespace",
	                 json_get_string(chosen, "namespace") ?: "default");
	return 0;
}
