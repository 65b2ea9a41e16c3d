/* The table of fields, which flags and policy files both go through. */
#include <ctype.h>

#include "base/alloc.h"
#include "base/text.h"
#include "policy/profile.h"
#include "policy/quantity.h"

#define FOR_BOTH (POLICY_FOR_RUN | POLICY_FOR_SERVE)
#define SWITCH(member) (int)offsetof(struct policy, member)
/* As a variant, beside those of enum secret_source. */
#define OPTIONAL_SECRET (-1)

static int set_mount(struct policy *policy, int writable, const char *value, struct error *err)
{
	struct span dest = span_of(value), source = dest;
	bool moved = span_take_until(&dest, ':', &source);

	if (source.len == 0 || dest.len == 0)
		return error_set(err, -EINVAL, "'%s' is not PATH or PATH:DEST", value);
	if (moved && dest.data[0] != '/' && dest.data[0] != '~')
		return error_set(err, -EINVAL, "the destination in '%s' must start with /", value);

	AUTO_FREE char *from = policy_resolve_path(policy, source);
	AUTO_FREE char *to = policy_resolve_path(policy, dest);
	return policy_add_mount(policy, from, to, writable, err);
}

static int set_output(struct policy *policy, int variant, const char *value, struct error *err)
{
	struct span host_dir = span_of(value), path;

	if (!span_take_until(&host_dir, ':', &path) || path.len == 0 || host_dir.len == 0)
		return error_set(err, -EINVAL, "'%s' is not PATH:HOSTDIR, such as /out:results",
		                 value);
	if (policy->output_count == POLICY_MOUNTS_MAX)
		return error_set(err, -E2BIG, "more than %d folders", POLICY_MOUNTS_MAX);

	AUTO_FREE char *inside = policy_resolve_path(policy, path);
	int r = policy_check_guest_path(inside, err);
	if (r < 0)
		return r;
	APPEND(policy->outputs, policy->output_count) =
		(struct policy_output){ TAKE_PTR(inside), policy_resolve_path(policy, host_dir) };
	return 0;
}

static int set_env(struct policy *policy, int variant, const char *value, struct error *err)
{
	size_t name_len = strcspn(value, "=");

	if (name_len == 0)
		return error_set(err, -EINVAL, "a variable needs a name: NAME or NAME=VALUE");
	if (value[name_len] == '=') {
		env_put(&policy->env, value);
		return 0;
	}
	const char *inherited = env_get(policy->context->env, value);
	if (!inherited)
		return error_set(err, -ENOENT, "%s is not set here; export it, or write %s=VALUE",
		                 value, value);
	env_set(&policy->env, value, inherited);
	return 0;
}

static int set_limit(struct policy *policy, int limit, const char *value, struct error *err)
{
	return limit_parse((enum limit)limit, span_of(value), &policy->limits.of[limit], err);
}

static int set_isolation(struct policy *policy, int variant, const char *value, struct error *err)
{
	int r = level_parse(value, policy->context->user == POLICY_FOR_RUN, &policy->level, err);

	policy->isolation_named |= r == 0;
	return r;
}

static int set_template(struct policy *policy, int variant, const char *value, struct error *err)
{
	if (!*value)
		return error_set(err, -EINVAL, "name a template, or 'host'");
	free(TAKE(policy->template, strcmp(value, "host") == 0 ? NULL : xstrdup(value)));
	policy->template_named = true;
	return 0;
}

static int set_allow(struct policy *policy, int for_setup, const char *value, struct error *err)
{
	struct network *network = for_setup ? &policy->setup.network : &policy->network;
	struct span rest = span_of(value), host;
	int r = 0;

	policy->allow_named |= !for_setup;
	if (for_setup)
		policy_note_place(policy, "setup", SPAN(""));
	if (span_is_nocase(span_trim(rest), "none")) {
		network_allow_nothing(network);
		return 0;
	}
	if (rest.len == 0)
		return error_set(err, -EINVAL, "name a host, or write none");
	while (r == 0 && span_take_item(&rest, ',', &host))
		r = network_allow(network, span_trim(host), NULL, err);
	return r;
}

static int set_allow_object(struct policy *policy, int for_setup, json_t *object, struct error *err)
{
	policy->allow_named |= !for_setup;
	return network_allow_json(for_setup ? &policy->setup.network : &policy->network, object,
	                          err);
}

static void note_secret(struct policy *policy, int source, struct span name)
{
	policy_note_place(policy, "secret", name);
	if (source == SECRET_FROM_VARIABLE || source == OPTIONAL_SECRET)
		profile_note_secret(policy, name, source == OPTIONAL_SECRET);
}

static int set_secret(struct policy *policy, int source, const char *value, struct error *err)
{
	note_secret(policy, source, (struct span){ value, strcspn(value, "=") });
	if (source == SECRET_FROM_VARIABLE || source == OPTIONAL_SECRET)
		return secrets_declare(&policy->secrets, span_of(value), err);
	return secrets_set_source(&policy->secrets, (enum secret_source)source, span_of(value),
	                          err);
}

static int set_secret_object(struct policy *policy, int source, json_t *object, struct error *err)
{
	note_secret(policy, source, span_of(json_get_string(object, "name") ?: ""));
	return secrets_declare_json(&policy->secrets, object, err);
}

static int set_secret_help(struct policy *policy, int variant, const char *value, struct error *err)
{
	free(TAKE(policy->secret_help, *value ? xstrdup(value) : NULL));
	return 0;
}

static int set_resolve(struct policy *policy, int variant, const char *value, struct error *err)
{
	return network_map_name(&policy->network, span_of(value), err);
}

static int set_host_port(struct policy *policy, int variant, const char *value, struct error *err)
{
	return network_open_host_port(&policy->network, span_of(value), err);
}

static int set_publish(struct policy *policy, int variant, const char *value, struct error *err)
{
	struct span inner = span_of(value), outer = inner;
	struct published_port ports;

	span_take_until(&inner, ':', &outer);
	if (!port_parse(outer, &ports.host_port) || !port_parse(inner, &ports.port))
		return error_set(err, -EINVAL, "'%s' is not PORT or HOSTPORT:PORT", value);
	if (policy->published_count == ARRAY_LEN(policy->published))
		return error_set(err, -E2BIG, "more than %d ports", HOST_PORTS_MAX);
	policy->published[policy->published_count++] = ports;
	return 0;
}

static int set_audit(struct policy *policy, int variant, const char *value, struct error *err)
{
	free(policy->audit_path);
	policy->audit_path = policy_resolve_path(policy, span_of(value));
	return 0;
}

static int set_setup(struct policy *policy, int variant, const char *value, struct error *err)
{
	free(policy->setup.command);
	policy->setup.command = xstrdup(value);
	return 0;
}

static int set_setup_file(struct policy *policy, int variant, const char *value, struct error *err)
{
	if (policy->setup.files.count == POLICY_MOUNTS_MAX)
		return error_set(err, -E2BIG, "more than %d files", POLICY_MOUNTS_MAX);
	policy_note_place(policy, "setup", SPAN(""));
	strv_push(&policy->setup.files, policy_resolve_path(policy, span_of(value)));
	return 0;
}

int policy_parse_switch(const char *value, bool *out, struct error *err)
{
	*out = strcmp(value, "true") == 0;
	if (!*out && strcmp(value, "false") != 0)
		return error_set(err, -EINVAL, "'%s' is not true or false", value);
	return 0;
}

static int set_switch(struct policy *policy, int offset, const char *value, struct error *err)
{
	return policy_parse_switch(value, (bool *)((char *)policy + offset), err);
}

static int set_changes(struct policy *policy, int changes, const char *value, struct error *err)
{
	bool on;
	int r = policy_parse_switch(value, &on, err);

	if (r < 0)
		return r;
	if (policy->changes == CHANGES_AS_MOUNTED || policy->changes == (enum changes)changes)
		policy->changes = on ? (enum changes)changes : CHANGES_AS_MOUNTED;
	else if (on)
		return error_set(err, -EINVAL, "choose one of --scratch and --review");
	return 0;
}

static int set_pattern(struct policy *policy, int hides, const char *value, struct error *err)
{
	struct strv *patterns = hides ? &policy->hidden : &policy->exempt;

	if (!*value)
		return error_set(err, -EINVAL, "name a path or a pattern, such as '**/.env'");
	if (patterns->count == POLICY_MOUNTS_MAX)
		return error_set(err, -E2BIG, "more than %d patterns", POLICY_MOUNTS_MAX);
	policy_note_place(policy, "pattern", span_of(value));
	strv_add(patterns, value);
	return 0;
}

static int set_device(struct policy *policy, int variant, const char *value, struct error *err)
{
	if (policy->devices.count == POLICY_MOUNTS_MAX)
		return error_set(err, -E2BIG, "more than %d devices", POLICY_MOUNTS_MAX);
	strv_push(&policy->devices, policy_resolve_path(policy, span_of(value)));
	return 0;
}

static int set_name(struct policy *policy, int variant, const char *value, struct error *err)
{
	int r = policy_check_name(value, err);

	if (r == 0)
		free(TAKE(policy->name, xstrdup(value)));
	return r;
}

const struct policy_field policy_fields[] = {
	{ "profile", "NAME", "Start from a policy by name: claude, codex, gemini, opencode, aider",
	  FIELD_LIST, POLICY_FOR_RUN, profile_set, 0 },
	{ "isolation", "LEVEL",
	  "The kind of wall: process, gvisor, microvm, or for run the weaker landlock",
	  FIELD_SINGLE, FOR_BOTH, set_isolation, 0 },
	{ "emulate", "", "Let a microVM run without KVM: slow, and not a security boundary",
	  FIELD_SWITCH, FOR_BOTH, set_switch, SWITCH(emulate) },
	{ "template", "NAME", "The root file system: host, a stored template or an image",
	  FIELD_SINGLE, FOR_BOTH, set_template, 0 },
	{ "ro", "PATH[:DEST]", "Show a host path, read-only", FIELD_LIST, FOR_BOTH, set_mount,
	  false },
	{ "rw", "PATH[:DEST]", "Show a host path, writable", FIELD_LIST, FOR_BOTH, set_mount,
	  true },
	{ "rw-project", "", "As --rw . would, but only for a project's folder, and not over --ro .",
	  FIELD_SWITCH, POLICY_FOR_RUN, set_switch, SWITCH(writes_project) },
	{ "scratch", "", "Make the current folder writable, and drop the changes", FIELD_SWITCH,
	  POLICY_FOR_RUN, set_changes, CHANGES_DROPPED },
	{ "review", "", "The same, but changes reach the host once you accept them", FIELD_SWITCH,
	  POLICY_FOR_RUN, set_changes, CHANGES_REVIEWED },
	{ "hide", "GLOB", "Make paths unreadable, besides .env and key files", FIELD_LIST,
	  POLICY_FOR_RUN, set_pattern, true },
	{ "show", "GLOB", "Exempt paths from hiding", FIELD_LIST, POLICY_FOR_RUN, set_pattern,
	  false },
	{ "name", "NAME",
	  "Keep the home folder between runs, and let exec, allow and publish reach it",
	  FIELD_SINGLE, POLICY_FOR_RUN, set_name, 0 },
	{ "keep-home", "", "The same, under a name made from the profile and the current folder",
	  FIELD_SWITCH, POLICY_FOR_RUN, set_switch, SWITCH(keeps_home) },
	{ "git-user", "", "Tell git your name and email", FIELD_SWITCH, POLICY_FOR_RUN, set_switch,
	  SWITCH(tells_git_user) },
	{ "file", "PATH=TEXT", "Put a file in the sandbox", FIELD_LIST, POLICY_FOR_RUN,
	  profile_set_file, 0, profile_set_file_object },
	{ "device", "PATH", "Show a device node", FIELD_LIST, POLICY_FOR_RUN, set_device, 0 },
	{ "gpu", "", "Show the NVIDIA devices and their driver's libraries", FIELD_SWITCH,
	  POLICY_FOR_RUN, set_switch, SWITCH(gpu) },
	{ "out", "PATH:HOSTDIR", "At exit, copy the regular files in PATH to HOSTDIR", FIELD_LIST,
	  POLICY_FOR_RUN, set_output, 0 },
	{ "env", "NAME[=VALUE]", "Pass a variable", FIELD_LIST, FOR_BOTH, set_env, 0 },
	{ "memory", "SIZE", "Limit memory, such as 2G; none lifts a limit", FIELD_SINGLE, FOR_BOTH,
	  set_limit, LIMIT_MEMORY },
	{ "cpus", "CORES", "Limit processor time, such as 1.5", FIELD_SINGLE, FOR_BOTH, set_limit,
	  LIMIT_CPUS },
	{ "pids", "COUNT", "Limit processes and threads", FIELD_SINGLE, FOR_BOTH, set_limit,
	  LIMIT_PIDS },
	{ "disk", "SIZE", "Limit what is written, apart from --rw paths", FIELD_SINGLE, FOR_BOTH,
	  set_limit, LIMIT_DISK },
	{ "timeout", "TIME", "Limit wall time, such as 30s", FIELD_SINGLE, FOR_BOTH, set_limit,
	  LIMIT_TIMEOUT },
	{ "allow", "HOST[:PORT]",
	  "Let connections out: a name, *.name, CIDR, a preset, public or none", FIELD_LIST,
	  FOR_BOTH, set_allow, false, set_allow_object },
	{ "secret", "NAME=HOST",
	  "Give a placeholder for the variable NAME; only HOST gets its value", FIELD_LIST,
	  FOR_BOTH, set_secret, SECRET_FROM_VARIABLE, set_secret_object },
	{ "secret-file", "NAME=PATH", "Take that secret from a file instead", FIELD_LIST, FOR_BOTH,
	  set_secret, SECRET_FROM_FILE },
	{ "secret-command", "NAME=CMD", "Or from a command on the host, run every 5 minutes",
	  FIELD_LIST, FOR_BOTH, set_secret, SECRET_FROM_COMMAND },
	{ "optional-secret", "NAME=HOST", "A secret that is left out if NAME is not set",
	  FIELD_LIST, POLICY_FOR_RUN, set_secret, OPTIONAL_SECRET, set_secret_object },
	{ "secret-help", "TEXT", "What to say if none of those is set", FIELD_SINGLE,
	  POLICY_FOR_RUN, set_secret_help, 0 },
	{ "resolve", "NAME=ADDR", "Connect to ADDR for NAME, even if it is private", FIELD_LIST,
	  FOR_BOTH, set_resolve, 0 },
	{ "publish", "[HOSTPORT:]PORT", "Reach a port inside from the host's loopback", FIELD_LIST,
	  POLICY_FOR_RUN, set_publish, 0 },
	{ "host-port", "PORT", "Reach a port of the host's loopback from inside", FIELD_LIST,
	  FOR_BOTH, set_host_port, 0 },
	{ "audit", "FILE", "Add a JSON line for each lookup, connection and request", FIELD_SINGLE,
	  FOR_BOTH, set_audit, 0 },
	{ "setup", "CMD", "First run CMD, without the host's files or any secret", FIELD_SINGLE,
	  POLICY_FOR_RUN, set_setup, 0 },
	{ "setup-allow", "HOST[:PORT]", "Where that first command may connect", FIELD_LIST,
	  POLICY_FOR_RUN, set_allow, true, set_allow_object },
	{ "setup-file", "PATH", "A file that it may read", FIELD_LIST, POLICY_FOR_RUN,
	  set_setup_file, 0 },
	{ "strict", "", "Refuse soft limits, and private data with untrusted content and a way out",
	  FIELD_SWITCH, FOR_BOTH, set_switch, SWITCH(strict) },
	{ 0 },
};

const struct policy_field *policy_find_field(struct span name)
{
	for (const struct policy_field *field = policy_fields; field->name; field++)
		if (span_is(name, field->name))
			return field;
	return NULL;
}

const struct policy_field *policy_guess_field(struct span name)
{
	const struct policy_field *best = NULL;
	size_t best_distance = name.len > 4 ? 3 : 2;
	AUTO_FREE char *lower = span_dup(name);

	for (char *at = lower; *at; at++)
		*at = (char)tolower((uint8_t)*at);
	for (const struct policy_field *field = policy_fields; field->name; field++) {
		size_t distance = text_distance(span_of(lower), span_of(field->name));

		if (distance < best_distance) {
			best = field;
			best_distance = distance;
		}
	}
	return best;
}

int policy_check_user(const struct policy *policy, const struct policy_field *field,
                      struct error *err)
{
	if (!(field->users & policy->context->user))
		return error_set(err, -EINVAL, "applies to `hutch %s` only",
		                 field->users == POLICY_FOR_RUN ? "run" : "serve");
	return 0;
}

int policy_set(struct policy *policy, const struct policy_field *field, const char *value,
               struct error *err)
{
	return policy_check_user(policy, field, err)
	               ?: field->set(policy, field->variant, value, err);
}
