/*
 * `hutch key` replaces files, and every request looks at them first, so a key works or stops as
 * soon as that command has returned. Looking only changes what is known. All that follows from it
 * is done by access_tend(), since opening a fleet runs the loop; other tenants are served
 * meanwhile.
 *
 * A tenant whose policy has changed goes through a restart of its own: its fleet is left, and then
 * opened again under the new policy, which adopts its sandboxes.
 */
#include "sandbox/access.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"

#define LOOK_EVERY_MS 1000
#define TRY_AGAIN_AFTER_MS 5000
#define KEYS_PATH KEYS_FOLDER "/" KEYS_FILE

/* A file as last read. It is held open, so that no other can have its inode's number. */
struct followed {
	int fd;
	struct stat seen;
};

struct member {
	struct tenant tenant;
	struct access *access;
	char *name;
	struct state state;
	struct policy *policy;
	struct sha256_text policy_digest; /* of what the record said at the last try */
	struct list waiters;
	bool wanted, outdated, to_evict;
	struct error failure;
	uint64_t failed_ms;
};

struct access {
	struct access_hooks hooks;
	struct state *state;
	bool on_loopback;
	struct followed keys_file, first_key_file;
	struct keyring ring;
	struct sha256_text first_key; /* empty if there is none */
	struct member **members;      /* the operator is the first; none is ever removed */
	size_t count;
	struct timer look;
	bool keys_changed, has_work, closing;
};

static bool follow(struct followed *file, int dir_fd, const char *path)
{
	struct stat now = { 0 };

	if (fstatat(dir_fd, path, &now, 0) < 0)
		now = (struct stat){ 0 };
	if (now.st_ino == file->seen.st_ino && now.st_size == file->seen.st_size &&
	    now.st_ctim.tv_sec == file->seen.st_ctim.tv_sec &&
	    now.st_ctim.tv_nsec == file->seen.st_ctim.tv_nsec &&
	    (file->fd >= 0 || file->fd == -ENOENT))
		return false;
	fd_close(&file->fd);
	file->fd = fd_open(dir_fd, path, O_RDONLY | O_NONBLOCK, 0);
	file->seen = now;
	return true;
}

static struct member *find_member(const struct access *access, const char *name)
{
	for (size_t i = 0; i < access->count; i++)
		if (strcmp(access->members[i]->name, name) == 0)
			return access->members[i];
	return NULL;
}

static struct member *add_member(struct access *access, const char *name)
{
	struct member *member = NEW(struct member);

	member->access = access;
	member->tenant.name = member->name = xstrdup(name);
	member->tenant.quotas = quotas_unlimited();
	list_init(&member->waiters);
	tenants_add(&member->tenant);
	/* NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers. */
	APPEND(access->members, access->count) = member;
	return member;
}

static bool names_host(const struct policy *policy)
{
	return policy->template_named && !policy->template;
}

static bool is_for_one(const struct access *access)
{
	const struct policy *policy = access_operator(access)->policy;

	return !policy->isolation_named || !policy->allow_named;
}

static struct sha256_text digest_policy(const struct tenant_record *record)
{
	AUTO_FREE char *all = xformat("%s\n%s", record->policy_folder ?: "", record->policy ?: "");

	return sha256_of(span_of(all));
}

static void update_member(struct member *member, const struct keyring *ring)
{
	const struct tenant_record *record = keyring_find_tenant(ring, member->name);
	struct tenant *tenant = &member->tenant;

	if (record)
		tenant->quotas = record->quotas;
	if (tenant->is_operator)
		return;
	bool locked_out = keyring_count_keys(ring, member->name) == 0;
	member->to_evict |= locked_out && !tenant->locked_out;
	tenant->locked_out = locked_out;
	/* Tokens name no tenant, so whatever one could open must be open before it is asked for. */
	enum tenant_store store = state_inspect_tenant(member->access->state, member->name);
	member->wanted |= !tenant->fleet &&
	                  (locked_out ? store == STORE_HAS_SANDBOXES : store != STORE_IS_ABSENT);
	if (record && strcmp(digest_policy(record).text, member->policy_digest.text) != 0) {
		member->outdated = true;
		member->failed_ms = 0;
	}
}

static int read_keys(struct access *access, struct error *err)
{
	struct tenant *first = &access->members[0]->tenant;
	bool is_alone = true;

	keyring_done(&access->ring);
	int r = keyring_read(&access->ring, access->keys_file.fd, access->state->path, err);
	for (size_t i = 0; i < access->ring.tenant_count; i++)
		if (!find_member(access, access->ring.tenants[i].name))
			add_member(access, access->ring.tenants[i].name);
	for (size_t i = 0; i < access->count; i++) {
		update_member(access->members[i], &access->ring);
		is_alone &= i == 0 || access->members[i]->tenant.locked_out;
	}
	first->offers_host_template =
		names_host(first->policy) || (access->on_loopback && is_alone);
	return r;
}

/* Without the file, the key that is in use stays until the next start makes another. */
static void read_first_key(struct access *access)
{
	struct state *state = access->state;
	struct error err;
	int r = state_read_key(state->fd, state->path, state->api_key, &err);

	if (r == 0)
		access->first_key = sha256_of(span_of(state->api_key));
	else if (r != -ENOENT)
		log_line("%s", err.text);
}

void access_refresh(struct access *access)
{
	struct state *state = access->state;
	struct error err;

	if (state->private || access->closing)
		return;
	if (follow(&access->first_key_file, state->fd, API_KEY_FILE)) {
		read_first_key(access);
		access->keys_changed = access->has_work = true;
	}
	if (follow(&access->keys_file, state->fd, KEYS_PATH)) {
		if (read_keys(access, &err) < 0)
			log_line("%s; until then only the operator's first key works", err.text);
		access->keys_changed = access->has_work = true;
	}
}

/* The roster gives these to the server's own user. */
static struct tenant *check_local_keys(const struct access *access, struct span key)
{
	for (size_t i = 1; i < access->count; i++) {
		struct tenant *tenant = &access->members[i]->tenant;

		if (tenant->fleet && !tenant->locked_out && *tenant->state->api_key &&
		    span_equal_secret(key, span_of(tenant->state->api_key)))
			return tenant;
	}
	return NULL;
}

struct tenant *access_check(struct access *access, struct span key, struct key_id *id)
{
	const struct sha256_text hash = sha256_of(key);
	const struct key_record *record = keyring_find_hash(&access->ring, &hash);
	bool is_first = span_equal_secret(span_of(hash.text), span_of(access->first_key.text));

	if (!record && !is_first)
		return check_local_keys(access, key);
	*id = key_id_of(&hash);
	return &(is_first ? access->members[0] : find_member(access, record->tenant))->tenant;
}

bool access_is_first_key(const struct access *access, const struct key_id *id)
{
	return strcmp(key_id_of(&access->first_key).text, id->text) == 0;
}

struct tenant *access_find_holder(const struct access *access, const struct key_id *id)
{
	const struct key_record *record = keyring_find_id(&access->ring, id->text);

	if (access_is_first_key(access, id))
		return &access->members[0]->tenant;
	return record ? &find_member(access, record->tenant)->tenant : NULL;
}

const struct tenant *access_operator(const struct access *access)
{
	return &access->members[0]->tenant;
}

static bool has_just_failed(const struct member *member)
{
	return member->failed_ms && clock_monotonic_ms() - member->failed_ms < TRY_AGAIN_AFTER_MS;
}

/* The cause may name the host's files and the operator's secrets, so it is only for the log. */
static void answer(const struct member *member, struct access_waiter *waiter)
{
	struct error err;

	error_format(&err, -EIO, false,
	             "the server cannot serve the tenant %s; its log tells the operator why",
	             member->name);
	waiter->done(waiter, member->tenant.fleet, member->tenant.fleet ? NULL : &err);
}

void access_await_fleet(struct tenant *tenant, struct access_waiter *waiter)
{
	struct member *member = CONTAINER_OF(tenant, struct member, tenant);

	if (tenant->fleet ? !member->outdated : has_just_failed(member)) {
		answer(member, waiter);
		return;
	}
	list_append(&member->waiters, &waiter->link);
	member->wanted = member->access->has_work = true;
}

static void close_member(struct member *member, void (*close)(struct fleet *fleet))
{
	const struct access_hooks *hooks = &member->access->hooks;
	struct fleet *fleet = TAKE_PTR(member->tenant.fleet);

	if (fleet)
		close(fleet);
	if (member->policy) {
		member->tenant.policy = NULL;
		hooks->free_policy(TAKE_PTR(member->policy));
	}
	state_done(&member->state);
}

static int refuse_second_tenant(const char *name, struct error *err)
{
	return error_set(err, -EPERM,
	                 "the defaults are for one person; with a second tenant, such as %s, give "
	                 "the server --isolation and --allow",
	                 name);
}

static int open_fleet(struct member *member, struct error *err)
{
	const struct access *access = member->access;
	const struct tenant_record *record = keyring_find_tenant(&access->ring, member->name);
	struct tenant *tenant = &member->tenant;

	member->outdated = false;
	if (!record)
		return error_set(err, -ENOENT, "its record is gone");
	member->policy_digest = digest_policy(record);
	if (is_for_one(access))
		return refuse_second_tenant(member->name, err);
	int r = access->hooks.make_policy(access->hooks.owner, record, &member->policy, err);
	if (r < 0 || (r = state_open_tenant(&member->state, access->state, member->name, err)) < 0)
		return r;
	member->policy->tenant = member->name;
	tenant->policy = member->policy;
	tenant->state = &member->state;
	tenant->offers_host_template = names_host(member->policy);
	return fleet_open(member->policy, &member->state, &tenant->fleet, err);
}

static void open_member(struct member *member)
{
	struct error err = { 0 };

	member->failed_ms = 0;
	if (open_fleet(member, &err) < 0) {
		if (strcmp(err.text, member->failure.text) != 0)
			log_line("cannot serve the tenant %s: %s", member->name, err.text);
		member->failure = err;
		member->failed_ms = member->outdated ? 0 : clock_monotonic_ms();
		close_member(member, fleet_leave);
	} else {
		member->failure.text[0] = '\0';
	}
	/* If the policy has changed again meanwhile, they wait for that one. */
	member->wanted = member->outdated;
	member->access->has_work |= member->wanted;
	while (!member->outdated && !list_empty(&member->waiters))
		answer(member,
		       CONTAINER_OF(list_shift(&member->waiters), struct access_waiter, link));
}

static void tend_member(struct member *member)
{
	struct fleet *fleet = member->tenant.fleet;

	if (member->outdated && fleet) {
		member->access->hooks.evict(fleet);
		log_line("the tenant %s has a new policy", member->name);
		close_member(member, fleet_leave);
		member->wanted = true;
	}
	if (member->wanted && !member->tenant.fleet)
		open_member(member);
}

static void end_revoked(struct access *access)
{
	if (!TAKE(access->keys_changed, false))
		return;
	access->hooks.drop_revoked(access);
	for (size_t i = 1; i < access->count; i++) {
		struct member *member = access->members[i];

		if (TAKE(member->to_evict, false) && member->tenant.fleet)
			access->hooks.evict(member->tenant.fleet);
	}
}

void access_tend(struct access *access)
{
	while (TAKE(access->has_work, false)) {
		end_revoked(access);
		for (size_t i = 1; i < access->count; i++)
			tend_member(access->members[i]);
	}
}

/* Open streams bring no request that would make us look. And sandboxes must not go unattended. */
static void on_look(struct timer *timer)
{
	struct access *access = CONTAINER_OF(timer, struct access, look);

	access_refresh(access);
	/* access_tend() may be waiting for a fleet to open. */
	end_revoked(access);
	for (size_t i = 1; i < access->count; i++) {
		struct member *member = access->members[i];

		if (member->failure.text[0] && !member->tenant.fleet && !has_just_failed(member) &&
		    state_inspect_tenant(access->state, member->name) == STORE_HAS_SANDBOXES)
			member->wanted = access->has_work = true;
	}
	timer_start(timer, LOOK_EVERY_MS, on_look);
}

static int find_tenants(struct access *access, struct error *err)
{
	follow(&access->first_key_file, access->state->fd, API_KEY_FILE);
	read_first_key(access);
	follow(&access->keys_file, access->state->fd, KEYS_PATH);
	int r = is_for_one(access) ? state_mark_for_one(access->state, err) : 0;

	if (r < 0 || (r = read_keys(access, err)) < 0)
		return r;
	for (size_t i = 1; i < access->count && is_for_one(access); i++)
		if (access->members[i]->wanted || !access->members[i]->tenant.locked_out)
			return refuse_second_tenant(access->members[i]->name, err);
	access->has_work = true;
	timer_start(&access->look, LOOK_EVERY_MS, on_look);
	return 0;
}

int access_open(const struct access_hooks *hooks, struct state *state, const struct policy *policy,
                bool on_loopback, struct access **out, struct error *err)
{
	struct access *access = *out = NEW(struct access);

	*access = (struct access){ *hooks, state, on_loopback, { -1 }, { -1 } };
	access->first_key = sha256_of(span_of(state->api_key));

	struct tenant *first = &add_member(access, OPERATOR)->tenant;
	first->is_operator = true;
	first->offers_host_template = on_loopback || names_host(policy);
	first->state = state;
	first->policy = policy;

	int r = state->private ? 0 : find_tenants(access, err);
	if (r == 0 && (r = fleet_open(policy, state, &first->fleet, err)) == 0)
		access_tend(access);
	return r;
}

void access_close(struct access *access, void (*close)(struct fleet *fleet))
{
	if (!access)
		return;
	timer_stop(&access->look);
	access->closing = true;
	/* The operator's is the last: under cgroup v2, the others stand on what it arranged. */
	for (size_t i = access->count; i-- > 0;) {
		struct member *member = access->members[i];

		if (member->tenant.fleet)
			access->hooks.evict(member->tenant.fleet);
		close_member(member, close);
	}
	for (size_t i = 0; i < access->count; i++) {
		while (!list_empty(&access->members[i]->waiters))
			list_shift(&access->members[i]->waiters);
		list_remove(&access->members[i]->tenant.link);
		free(access->members[i]->name);
		free(access->members[i]);
	}
	free(access->members);
	keyring_done(&access->ring);
	fd_close(&access->keys_file.fd);
	fd_close(&access->first_key_file.fd);
	free(access);
}
