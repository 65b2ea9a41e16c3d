#include "policy/policy.h"

#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/quantity.h"

#define FOR_BOTH (POLICY_FOR_RUN | POLICY_FOR_SERVE)

void policy_init(struct policy *policy, const struct policy_context *context)
{
	static const struct limits for_serve = { {
		[LIMIT_MEMORY] = GIB,
		[LIMIT_CPUS] = 2000,
		[LIMIT_PIDS] = 1024,
		[LIMIT_DISK] = 10 * GIB,
		[LIMIT_TIMEOUT] = 24ULL * 3600 * 1000,
	} };
	/* A run's scratch space is memory, so the disk limit must be the first to be reached. */
	uint64_t memory = MAX(context->host_memory * 3 / 4 / (256 * MIB), 1) * 256 * MIB;
	const struct limits for_run = { {
		[LIMIT_MEMORY] = memory,
		[LIMIT_CPUS] = UNLIMITED,
		[LIMIT_PIDS] = 4096,
		[LIMIT_DISK] = memory / 2,
		[LIMIT_TIMEOUT] = UNLIMITED,
	} };

	*policy = (struct policy){
		.context = context,
		.limits = context->user == POLICY_FOR_RUN ? for_run : for_serve,
	};
}

void policy_done(struct policy *policy)
{
	for (size_t i = 0; i < policy->mount_count; i++) {
		free(policy->mounts[i].source);
		free(policy->mounts[i].dest);
		free(policy->mounts[i].real_source);
	}
	for (size_t i = 0; i < policy->output_count; i++) {
		free(policy->outputs[i].path);
		free(policy->outputs[i].host_dir);
	}
	free(policy->mounts);
	free(policy->outputs);
	strv_done(&policy->env);
	*policy = (struct policy){ 0 };
}

static char *resolve(const struct policy *policy, struct span path)
{
	bool at_home = span_take_prefix(&path, "~/") || span_is(path, "~");
	AUTO_FREE char *text = span_dup(at_home && span_is(path, "~") ? SPAN(".") : path);

	return path_resolve(at_home ? policy->context->home : policy->context->cwd, text);
}

static int check_guest_path(const char *path, struct error *err)
{
	static const char *const reserved[] = { "/proc", "/dev", GUEST_PROGRAMS };

	if (strcmp(path, "/") == 0)
		return error_set(err, -EINVAL, "/ is the sandbox's own root; name a path below it");
	if (path_within(path, "/dev/shm") && strcmp(path, "/dev/shm") != 0)
		return 0;
	ARRAY_EACH(top, reserved) {
		if (path_within(path, *top))
			return error_set(err, -EINVAL,
			                 "%s belongs to the sandbox; choose a path outside it",
			                 *top);
	}
	return 0;
}

int policy_add_mount(struct policy *policy, const char *source, const char *dest, bool writable,
                     struct error *err)
{
	int r = check_guest_path(dest, err);
	if (r < 0)
		return r;

	/* Kept in order of destination, so that a folder comes before what is mounted inside it. */
	size_t at = 0;
	while (at < policy->mount_count && strcmp(policy->mounts[at].dest, dest) < 0)
		at++;
	if (at < policy->mount_count && strcmp(policy->mounts[at].dest, dest) == 0) {
		free(policy->mounts[at].source);
		free(policy->mounts[at].dest);
	} else if (policy->mount_count == POLICY_MOUNTS_MAX) {
		return error_set(err, -E2BIG, "more than %d paths; show a folder that holds them",
		                 POLICY_MOUNTS_MAX);
	} else {
		APPEND(policy->mounts, policy->mount_count) = (struct policy_mount){ 0 };
		memmove(&policy->mounts[at + 1], &policy->mounts[at],
		        (policy->mount_count - 1 - at) * sizeof(*policy->mounts));
	}
	policy->mounts[at] = (struct policy_mount){ xstrdup(source), xstrdup(dest), writable };
	return 0;
}

const struct policy_mount *policy_mount_at(const struct policy *policy, const char *path)
{
	for (size_t i = policy->mount_count; i-- > 0;)
		if (path_within(path, policy->mounts[i].dest))
			return &policy->mounts[i];
	return NULL;
}

bool policy_writes_to_host(const struct policy *policy)
{
	for (size_t i = 0; i < policy->mount_count; i++)
		if (policy->mounts[i].writable)
			return true;
	return false;
}

static int set_mount(struct policy *policy, int writable, const char *value, struct error *err)
{
	struct span dest = span_of(value), source = dest;
	bool moved = span_take_until(&dest, ':', &source);

	if (source.len == 0 || dest.len == 0)
		return error_set(err, -EINVAL, "'%s' is not PATH or PATH:DEST", value);
	if (moved && dest.data[0] != '/' && dest.data[0] != '~')
		return error_set(err, -EINVAL, "the destination in '%s' must start with /", value);

	AUTO_FREE char *from = resolve(policy, source);
	AUTO_FREE char *to = resolve(policy, dest);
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

	AUTO_FREE char *inside = resolve(policy, path);
	int r = check_guest_path(inside, err);
	if (r < 0)
		return r;
	APPEND(policy->outputs, policy->output_count) =
		(struct policy_output){ TAKE_PTR(inside), resolve(policy, host_dir) };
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
	if (strcmp(value, "process") != 0)
		return error_set(err, -ENOTSUP, "this version has no level '%s', only 'process'",
		                 value);
	policy->isolation_named = true;
	return 0;
}

static int set_template(struct policy *policy, int variant, const char *value, struct error *err)
{
	if (strcmp(value, "host") != 0)
		return error_set(err, -ENOENT, "this version has no template '%s', only 'host'",
		                 value);
	policy->template_named = true;
	return 0;
}

static int set_allow(struct policy *policy, int variant, const char *value, struct error *err)
{
	if (strcmp(value, "none") != 0)
		return error_set(err, -ENOTSUP,
		                 "this version cannot let connections out, so '%s' cannot be "
		                 "allowed; only 'none' is accepted",
		                 value);
	policy->allow_named = true;
	return 0;
}

const struct policy_field policy_fields[] = {
	{ "isolation", "LEVEL", "The kind of wall: process", FIELD_SINGLE, FOR_BOTH, set_isolation,
	  0 },
	{ "template", "NAME", "The root file system: host", FIELD_SINGLE, FOR_BOTH, set_template,
	  0 },
	{ "ro", "PATH[:DEST]", "Show a host path, read-only", FIELD_LIST, FOR_BOTH, set_mount,
	  false },
	{ "rw", "PATH[:DEST]", "Show a host path, writable", FIELD_LIST, FOR_BOTH, set_mount,
	  true },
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
	{ "allow", "HOST", "Where connections may go: none", FIELD_LIST, FOR_BOTH, set_allow, 0 },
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

	for (const struct policy_field *field = policy_fields; field->name; field++) {
		size_t distance = text_distance(name, span_of(field->name));

		if (distance < best_distance) {
			best = field;
			best_distance = distance;
		}
	}
	return best;
}

int policy_set(struct policy *policy, const struct policy_field *field, const char *value,
               struct error *err)
{
	if (!(field->users & policy->context->user))
		return error_set(err, -EINVAL, "applies to `hutch %s` only",
		                 field->users == POLICY_FOR_RUN ? "run" : "serve");
	return field->set(policy, field->variant, value, err);
}
