/* The pods that we ask for. Without `root`, they meet the Pod Security Standard `restricted`. */
#include <inttypes.h>

#include "base/alloc.h"
#include "cluster/internal.h"
#include "cluster/settings.h"
#include "confine/ids.h"

/* It holds a window's worth for each of a thousand connections, from each of two servers. */
#define SIDECAR_MEMORY "256Mi"

static json_t *text_list(const char *const *items)
{
	json_t *list = json_array();

	for (; *items; items++)
		json_array_append_new(list, json_string(*items));
	return list;
}
#define LIST_OF(...) text_list((const char *const[]){ __VA_ARGS__, NULL })

static json_t *powerless(void)
{
	return json_pack("{s:i, s:i, s:b, s:b, s:b, s:{s:[s]}}", "runAsUser", GUEST_ID,
	                 "runAsGroup", GUEST_ID, "runAsNonRoot", true, "privileged", false,
	                 "allowPrivilegeEscalation", false, "capabilities", "drop", "ALL");
}

/* What root has in a sandbox at the other levels; see creds_multiuser(). */
static json_t *as_root(void)
{
	return json_pack("{s:i, s:i, s:b, s:{s:[s], s:o}}", "runAsUser", 0, "runAsGroup", 0,
	                 "privileged", false, "capabilities", "drop", "ALL", "add",
	                 LIST_OF("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETUID",
	                         "SETGID", "SETFCAP", "NET_BIND_SERVICE"));
}

/* The sidecar has the same, as it must be able to weigh all of a guest's files. */
static json_t *security_for(json_t *template)
{
	return settings_flag(template, "root") ? as_root() : powerless();
}

/* Takes over the last two. */
static json_t *container(const char *name, const char *image, json_t *template, json_t *command,
                         json_t *security)
{
	return json_pack("{s:s, s:s, s:O*, s:o, s:o, s:[]}", "name", name, "image", image,
	                 "imagePullPolicy", json_object_get(template, "imagePullPolicy"), "command",
	                 command, "securityContext", security, "volumeMounts");
}

static json_t *own_container(const struct cluster *cluster, json_t *template, const char *name,
                             const char *role, const char *argument)
{
	json_t *security = security_for(template);
	json_t *made = container(name, json_get_string(cluster->settings, "image"), template,
	                         LIST_OF(POD_SIDECAR, role, argument), security);

	json_object_set_new(security, "readOnlyRootFilesystem", json_true());
	json_object_set_new(made, "resources",
	                    json_pack("{s:{s:s, s:s}, s:{s:s, s:s}}", "requests", "cpu", "5m",
	                              "memory", "8Mi", "limits", "cpu", "1", "memory",
	                              SIDECAR_MEMORY));
	return made;
}

static json_t *resources(json_t *template, const struct limits *limits)
{
	const struct {
		enum limit limit;
		const char *name, *unit, *share;
	} kinds[] = {
		{ LIMIT_CPUS, "cpu", "m", "cpuRequest" },
		{ LIMIT_MEMORY, "memory", "", "memoryRequest" },
		{ LIMIT_DISK, "ephemeral-storage", "", "" },
	};
	json_t *most = json_object(), *least = json_object();

	ARRAY_EACH(kind, kinds) {
		uint64_t value = limits->of[kind->limit];
		double share = json_number_value(json_object_get(template, kind->share));

		if (value == UNLIMITED)
			continue;
		json_object_set_new(most, kind->name,
		                    json_sprintf("%" PRIu64 "%s", value, kind->unit));
		json_object_set_new(least, kind->name,
		                    json_sprintf("%.0f%s", (double)value * share, kind->unit));
	}
	return json_pack("{s:o, s:o}", "limits", most, "requests", least);
}

static json_t *guest_container(json_t *template, const struct limits *limits, const char *name,
                               json_t *command)
{
	json_t *made = container(name, json_get_string(template, "image"), template, command,
	                         security_for(template));

	json_object_set_new(made, "resources", resources(template, limits));
	return made;
}

static void mount(json_t *container, const char *volume, const char *part, const char *path,
                  bool writable)
{
	json_array_append_new(json_object_get(container, "volumeMounts"),
	                      json_pack("{s:s, s:s*, s:s, s:b}", "name", volume, "subPath", part,
	                                "mountPath", path, "readOnly", !writable));
}

static json_t *files_container(json_t *template, const struct limits *limits)
{
	json_t *command = LIST_OF(POD_PROGRAMS "/hutch-init", "pod-files");
	json_t *made = guest_container(template, limits, "files", command);

	json_array_extend(command, json_object_get(template, "keep"));
	mount(made, "programs", NULL, POD_PROGRAMS, false);
	mount(made, "files", NULL, POD_FILES, true);
	mount(made, "etc", NULL, POD_ETC, true);
	return made;
}

static json_t *sandbox_container(json_t *template, const struct limits *limits)
{
	uint64_t disk = limits->of[LIMIT_DISK];
	AUTO_FREE char *bytes = disk == UNLIMITED ? xstrdup("none") : xformat("%" PRIu64, disk);
	json_t *made = guest_container(template, limits, "sandbox",
	                               LIST_OF(POD_PROGRAMS "/hutch-init", "pod", bytes));
	json_t *folder;
	size_t i;

	mount(made, "programs", NULL, POD_PROGRAMS, false);
	mount(made, "trust", NULL, POD_TRUST, false);
	mount(made, "etc", "profile", POD_PROFILE, false);
	if (!settings_flag(template, "root")) {
		mount(made, "etc", "passwd", "/etc/passwd", false);
		mount(made, "etc", "group", "/etc/group", false);
	}
	json_array_foreach(json_object_get(template, "keep"), i, folder) {
		AUTO_FREE char *part = xformat(POD_KEPT "%s", json_string_value(folder));

		mount(made, "files", part, json_string_value(folder), true);
	}
	return made;
}

static json_t *volumes(json_t *template)
{
	json_t *list =
		json_pack("[{s:s, s:{s:s}}]", "name", "identity", "emptyDir", "medium", "Memory");
	const char *const plain[] = { "programs", "trust", "etc",
		                      settings_flag(template, "storage") ? NULL : "files" };

	ARRAY_EACH(name, plain) {
		if (*name)
			json_array_append_new(list,
			                      json_pack("{s:s, s:{}}", "name", *name, "emptyDir"));
	}
	return list;
}

/* Takes over the containers. */
static json_t *pod(const struct cluster *cluster, json_t *template, const char *role,
                   json_t *containers)
{
	static const char *const passed[] = { "runtimeClassName", "priorityClassName",
		                              "imagePullSecrets", "nodeSelector",
		                              "tolerations",      "affinity" };
	/* clang-format off */
	json_t *spec = json_pack(
		"{s:o, s:s, s:s, s:i, s:b, s:b, s:s, s:{s:[s]}, s:{s:{s:s}, s:i, s:s, s:[{s:s, s:s}]}}",
		"containers", containers,
		"hostname", "hutch",
		"restartPolicy", "Never",
		"terminationGracePeriodSeconds", 5,
		"automountServiceAccountToken", false,
		"enableServiceLinks", false,
		"dnsPolicy", "None",
		"dnsConfig", "nameservers", "127.0.0.1",
		"securityContext",
			"seccompProfile", "type", "RuntimeDefault",
			"fsGroup", GUEST_ID,
			/* Or each resume would make every file writable by its group. */
			"fsGroupChangePolicy", "OnRootMismatch",
			"sysctls", "name", "net.ipv4.ip_unprivileged_port_start", "value", "0");
	/* clang-format on */

	ARRAY_EACH(key, passed) {
		if (json_object_get(template, *key))
			json_object_set(spec, *key, json_object_get(template, *key));
	}
	if (!settings_flag(template, "hostUsers"))
		json_object_set_new(spec, "hostUsers", json_false());
	return json_pack("{s:{s:{s:s, s:s}}, s:o}", "metadata", "labels", LABEL_INSTANCE,
	                 cluster->name, LABEL_ROLE, role, "spec", spec);
}

static json_t *claims(json_t *template, const struct limits *limits)
{
	uint64_t bytes = limits->of[LIMIT_DISK] == UNLIMITED ? 10 * GIB : limits->of[LIMIT_DISK];

	return json_pack("[{s:{s:s}, s:{s:[s], s:O*, s:{s:{s:o}}}}]", "metadata", "name", "files",
	                 "spec", "accessModes", "ReadWriteOnce", "storageClassName",
	                 json_object_get(template, "storageClassName"), "resources", "requests",
	                 "storage", json_sprintf("%" PRIu64, bytes));
}

json_t *blueprint_of(const struct cluster *cluster, json_t *template, const struct limits *limits)
{
	json_t *programs = own_container(cluster, template, "programs", "prepare", NULL);
	json_t *sidecar = own_container(cluster, template, "sidecar", "serve",
	                                cluster->identity.fingerprint.text);
	json_t *made = pod(cluster, template, ROLE_SANDBOX,
	                   json_pack("[o, o]", sandbox_container(template, limits), sidecar));

	mount(programs, "programs", NULL, POD_PROGRAMS, true);
	mount(programs, "identity", NULL, POD_IDENTITY, true);
	mount(sidecar, "identity", NULL, POD_IDENTITY, false);
	mount(sidecar, "files", NULL, POD_FILES, true);
	mount(sidecar, "trust", NULL, POD_TRUST, true);
	json_object_update_new(json_object_get(made, "spec"),
	                       json_pack("{s:[o, o], s:o}", "initContainers", programs,
	                                 files_container(template, limits), "volumes",
	                                 volumes(template)));
	return json_pack("{s:o, s:s, s:o*}", "podTemplate", made, "failedPodPolicy", "Recreate",
	                 "volumeClaimTemplates",
	                 settings_flag(template, "storage") ? claims(template, limits) : NULL);
}

json_t *blueprint_of_probe(const struct cluster *cluster, bool is_control)
{
	json_t *defaults = json_object_get(cluster->settings, "defaults");
	bool waits = !is_control && !settings_flag(cluster->settings, "unfenced");
	json_t *probe = own_container(cluster, defaults, "probe", "probe",
	                              waits ? POD_FENCED : POD_UNFENCED);

	return json_pack("{s:o}", "podTemplate",
	                 pod(cluster, defaults, is_control ? ROLE_CONTROL : ROLE_SANDBOX,
	                     json_pack("[o]", probe)));
}
