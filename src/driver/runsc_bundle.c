/* The OCI bundle that tells runsc what to start: hutch-init, on the sandbox's own root. */
#include <inttypes.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/path.h"
#include "driver/runsc.h"
#include "link/gvisor.h"
#include "link/orders.h"

/* What hutch-init needs for its link, and what a guest has unless it is told otherwise. */
#define OPEN_FILES 4096

/* These are gVisor's, and mean nothing on the host. */
static json_t *describe_capabilities(void)
{
	static const char *const names[] = {
		"CHOWN",     "DAC_OVERRIDE", "FOWNER",    "FSETID",     "KILL",
		"SETUID",    "SETGID",       "SETFCAP",   "SETPCAP",    "NET_BIND_SERVICE",
		"NET_ADMIN", "NET_RAW",      "SYS_ADMIN", "SYS_PTRACE", "SYS_RESOURCE",
	};
	json_t *list = json_array();

	ARRAY_EACH(name, names)
		json_array_append_new(list, json_sprintf("CAP_%s", *name));
	return json_pack("{sO sO so}", "bounding", list, "effective", list, "permitted", list);
}

static json_t *describe_process(const struct runsc_site *site, struct span order,
                                const struct strv *variables)
{
	AUTO_FREE char *agent = field_text(order, FIELD_ARG);
	AUTO_FREE char *folder = path_parent(agent ?: "/");
	json_t *env = json_array();
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	if (site->has_one_id)
		json_array_append_new(env, json_string(GVISOR_ONE_ID "=1"));
	for (size_t i = 0; i < variables->count; i++)
		json_array_append_new(env, json_string(variables->items[i]));
	return json_pack("{s[os] so ss s{si si} so s[{ss si si}]}", "args",
	                 json_sprintf("%s/hutch-init", folder), "gvisor", "env", env, "cwd", "/",
	                 "user", "uid", 0, "gid", 0, "capabilities", describe_capabilities(),
	                 "rlimits", "type", "RLIMIT_NOFILE", "soft",
	                 (int)MIN(files.rlim_max, OPEN_FILES), "hard",
	                 (int)MIN(files.rlim_max, INT32_MAX));
}

static int describe_mounts(const struct runsc_site *site, struct span order, json_t *mounts,
                           struct error *err)
{
	uint64_t shm_bytes = field_number(order, ORDER_SHM_BYTES, UNLIMITED);
	json_t *options = json_pack("[s]", "mode=1777");

	if (shm_bytes != UNLIMITED)
		json_array_append_new(options, json_sprintf("size=%" PRIu64, shm_bytes));
	json_array_append_new(mounts, json_pack("{ss ss ss so}", "destination", "/dev/shm", "type",
	                                        "tmpfs", "source", "shm", "options", options));
	for (size_t i = 0; i < site->mount_count; i++) {
		const struct runsc_mount *mount = &site->mounts[i];
		json_t *entry = json_pack("{ss ss ss s[ss]}", "destination", mount->path, "type",
		                          "bind", "source", mount->source, "options", "rbind",
		                          mount->writable ? "rw" : "ro");

		if (json_array_append_new(mounts, entry) < 0)
			return error_set(err, -EILSEQ,
			                 "gVisor cannot show a path that is not UTF-8; rename it");
	}
	return 0;
}

static json_t *describe_ids(const struct runsc_site *site)
{
	if (!site->has_one_id)
		return json_object();

	json_t *map =
		json_pack("[{si si si}]", "containerID", 0, "hostID", RUNSC_SOLE_ID, "size", 1);
	return json_pack("{s[{ss}] sO so}", "namespaces", "type", "user", "uidMappings", map,
	                 "gidMappings", map);
}

int runsc_bundle_write(const struct runsc_site *site, struct span order,
                       const struct strv *variables, struct error *err)
{
	AUTO_JSON json_t *spec = json_pack("{ss ss s{ss} so s[] so}", "ociVersion", "1.0.0",
	                                   "hostname", "hutch", "root", "path", DRIVER_ROOT,
	                                   "process", describe_process(site, order, variables),
	                                   "mounts", "linux", describe_ids(site));
	AUTO_BUF struct buf text = { 0 };
	int r = describe_mounts(site, order, json_object_get(spec, "mounts"), err);

	if (r < 0)
		return r;
	json_add(&text, spec);

	AUTO_CLOSE int fd = mkdir(RUNSC_BUNDLE, 0755) < 0
	                            ? last_errno()
	                            : fd_open(AT_FDCWD, RUNSC_BUNDLE "/config.json",
	                                      O_WRONLY | O_CREAT | O_EXCL, 0644);
	r = fd < 0 ? fd : fd_write_all(fd, buf_span(&text));
	return r < 0 ? error_sys(err, r, "cannot write runsc's bundle") : 0;
}
