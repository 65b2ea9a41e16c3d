#include "policy/policy.h"

#include "base/alloc.h"
#include "base/path.h"
#include "policy/profile.h"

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
	network_done(&policy->network);
	secrets_done(&policy->secrets);
	free(policy->audit_path);
	free(policy->setup.command);
	network_done(&policy->setup.network);
	strv_done(&policy->setup.files);
	strv_done(&policy->setup.real_files);
	strv_done(&policy->hidden);
	strv_done(&policy->exempt);
	strv_done(&policy->devices);
	for (size_t i = 0; i < policy->file_count; i++)
		policy_file_done(&policy->files[i]);
	free(policy->files);
	free(policy->name);
	free(policy->template);
	free(policy->profile);
	strv_done(&policy->optional_secrets);
	strv_done(&policy->required_secrets);
	free(policy->secret_help);
	json_decref(policy->places);
	free(policy->kept_home);
	free(policy->layer);
	*policy = (struct policy){ 0 };
}

void policy_note_place(struct policy *policy, const char *kind, struct span entry)
{
	AUTO_FREE char *key = xformat("%s %.*s", kind, (int)entry.len, entry.data);

	if (!policy->place) {
		json_object_del(policy->places, key);
		return;
	}
	if (!policy->places)
		policy->places = json_object();
	json_object_set_new_nocheck(policy->places, key, json_text(span_of(policy->place)));
}

const char *policy_place(const struct policy *policy, const char *kind, const char *entry)
{
	AUTO_FREE char *key = xformat("%s %s", kind, entry);

	return json_get_string(policy->places, key);
}

int policy_blame(const struct policy *policy, const char *kind, const char *entry,
                 struct error *err)
{
	const char *place = policy_place(policy, kind, entry);

	if (place)
		error_prefix(err, "%s", place);
	return err->code;
}

char *policy_resolve_path(const struct policy *policy, struct span path)
{
	bool at_home = span_take_prefix(&path, "~/") || span_is(path, "~");
	AUTO_FREE char *text = span_dup(at_home && span_is(path, "~") ? SPAN(".") : path);

	return path_resolve(at_home ? policy->context->home : policy->context->cwd, text);
}

int policy_check_guest_path(const char *path, struct error *err)
{
	static const char *const reserved[] = { "/proc", "/dev", GUEST_PROGRAMS, GUEST_STAND_INS };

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

int policy_check_name(const char *name, struct error *err)
{
	size_t len =
		strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");

	if (len == 0 || len > 64 || name[len] || name[0] == '.' || name[0] == '-')
		return error_set(
			err, -EINVAL,
			"'%s' is not a name: use up to 64 letters, digits, '.', '_' and '-', "
			"and start with a letter or a digit",
			name);
	return 0;
}

int policy_add_mount(struct policy *policy, const char *source, const char *dest, bool writable,
                     struct error *err)
{
	int r = policy_check_guest_path(dest, err);
	if (r < 0)
		return r;

	/* Kept in order of destination, so that a folder comes before what is mounted inside it. */
	size_t at = 0;
	while (at < policy->mount_count && strcmp(policy->mounts[at].dest, dest) < 0)
		at++;
	if (at < policy->mount_count && strcmp(policy->mounts[at].dest, dest) == 0) {
		free(policy->mounts[at].source);
		free(policy->mounts[at].dest);
		free(policy->mounts[at].real_source);
	} else if (policy->mount_count == POLICY_MOUNTS_MAX) {
		return error_set(err, -E2BIG, "more than %d paths; show a folder that holds them",
		                 POLICY_MOUNTS_MAX);
	} else {
		APPEND(policy->mounts, policy->mount_count) = (struct policy_mount){ 0 };
		memmove(&policy->mounts[at + 1], &policy->mounts[at],
		        (policy->mount_count - 1 - at) * sizeof(*policy->mounts));
	}
	policy->mounts[at] = (struct policy_mount){ xstrdup(source), xstrdup(dest), writable };
	policy_note_place(policy, "mount", span_of(dest));
	return 0;
}

void policy_file_done(struct policy_file *file)
{
	free(file->path);
	free(file->text);
	free(file->if_secret);
}

struct policy_file *policy_put_file(struct policy *policy, const char *path, const char *text)
{
	size_t at = 0;

	while (at < policy->file_count && strcmp(policy->files[at].path, path) != 0)
		at++;
	if (at == policy->file_count)
		APPEND(policy->files, policy->file_count) = (struct policy_file){ 0 };
	policy_file_done(&policy->files[at]);
	policy->files[at] = (struct policy_file){ xstrdup(path), xstrdup(text) };
	return &policy->files[at];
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

bool policy_needs_layer(const struct policy *policy)
{
	return policy->changes == CHANGES_REVIEWED ||
	       (policy->changes == CHANGES_DROPPED && !policy->context->memory_holds_layers);
}

static int finish_secret(struct policy *policy, const struct secret *secret, struct error *err)
{
	AUTO_FREE char *origin = xformat(SECRET_ORIGIN "%s", secret->name);
	int r = 0;

	if (!secret->declared)
		return error_set(err, -EINVAL, "%s has a source but no host; add --secret %s=HOST",
		                 secret->name, secret->name);
	if (env_get(&policy->env, secret->name))
		return error_set(err, -EINVAL,
		                 "%s is a secret, so --env would give it away; drop the --env",
		                 secret->name);
	for (size_t i = 0; r == 0 && i < secret->host_count; i++)
		r = network_allow(&policy->network,
		                  span_of(host_pattern_format(&secret->hosts[i]).text), origin,
		                  err);
	return r;
}

static int finish_secrets(struct policy *policy, struct error *err)
{
	struct secrets *secrets = &policy->secrets;

	if (secrets_find(secrets, AWS_SECRET_KEY)) {
		secrets_add_companion(secrets, AWS_KEY_ID, AWS_SECRET_KEY);
		if (env_get(policy->context->env, AWS_SESSION_TOKEN) ||
		    secrets_find(secrets, AWS_SESSION_TOKEN))
			secrets_add_companion(secrets, AWS_SESSION_TOKEN, AWS_SECRET_KEY);
	}
	for (size_t i = 0; i < secrets->count; i++)
		if (finish_secret(policy, &secrets->items[i], err) < 0)
			return policy_blame(policy, "secret", secrets->items[i].name, err);
	return 0;
}

int policy_finish(struct policy *policy, struct error *err)
{
	struct setup_phase *setup = &policy->setup;
	int r = 0;

	if (!setup->command && (setup->network.rule_count > 0 || setup->files.count > 0)) {
		error_format(err, -EINVAL, false,
		             "--setup-allow and --setup-file need --setup CMD");
		return policy_blame(policy, "setup", "", err);
	}
	profile_finish(policy);
	for (size_t i = 0; setup->command && i < policy->network.mapping_count; i++)
		APPEND(setup->network.mappings, setup->network.mapping_count) =
			policy->network.mappings[i];
	if (policy->context->user == POLICY_FOR_SERVE && !policy->allow_named)
		r = network_allow(&policy->network, SPAN("public:*"), NULL, err);
	return r < 0 ? r : finish_secrets(policy, err);
}

bool policy_has_network(const struct policy *policy)
{
	/* `hutch allow` may give a named run one later. */
	return !network_is_closed(&policy->network) || policy->secrets.count > 0 || policy->name;
}
