#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/program.h"
#include "base/text.h"
#include "channel/gateway.h"
#include "isolation/egress/internal.h"
#include "policy/quantity.h"

#define START_WITHIN_MS 30000
#define START_AGAIN_MS 10000

/* Returns its status. */
static int end_gateway(struct egress *egress)
{
	int status = 0;

	watch_close(&egress->control);
	if (egress->pid > 0) {
		kill(egress->pid, SIGKILL);
		waitpid(TAKE(egress->pid, 0), &status, 0);
	}
	/* Or a guest's first connection would start one after another, and wait for ever. */
	if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
		egress->no_start_before_ms = clock_monotonic_ms() + START_AGAIN_MS;
	return status;
}

static void on_hangup(struct watch *watch, uint32_t events)
{
	int status = end_gateway(CONTAINER_OF(watch, struct egress, control));

	if (WIFSIGNALED(status))
		log_line("the gateway got signal %d, and its connections were cut; another will be "
		         "started",
		         WTERMSIG(status));
}

static int spawn_gateway(struct egress *egress, int control_fd, struct error *err)
{
	static const char *const passed[] = { "https_proxy", "HTTPS_PROXY", "no_proxy",
		                              "NO_PROXY" };
	AUTO_STRV struct strv env = { 0 };
	AUTO_FREE char *libexec = NULL;
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;

	if (program_find_libexec(&libexec, err) < 0)
		return err->code;
	AUTO_FREE char *path = path_resolve(libexec, "hutch-gateway");
	/* Its environment has none of the secrets that ours may have. */
	ARRAY_EACH(name, passed) {
		if (env_get(egress->policy->context->env, *name))
			env_set(&env, *name, env_get(egress->policy->context->env, *name));
	}
	sigemptyset(&none);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, control_fd, GATEWAY_CONTROL_FD);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
	posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	/* A session of its own, so that Ctrl-C for the guest does not end it. */
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
	int r = posix_spawn(&egress->pid, path, &actions, &attributes, (char *[]){ path, NULL },
	                    env.items ?: (char *[]){ NULL });
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return r != 0 ? error_sys(err, -r, "cannot start %s", path) : 0;
}

static int send_settings(const struct egress *egress, int fd, bool wants_trust, struct error *err)
{
	AUTO_JSON json_t *settings = json_pack(
		"{s:b, s:b, s:s*, s:b}", "audit", egress->audit.path != NULL, "learn",
		egress->policy->learns, "authority", egress->authority, "wants_trust", wants_trust);
	AUTO_FDS struct fds files = { 0 };
	AUTO_BUF struct buf text = { 0 };

	json_add(&text, settings);
	fds_push(&files, memory_file_new(buf_span(&egress->trust.own_roots)));
	fds_push(&files, memory_file_new(wants_trust ? buf_span(&egress->trust.bundle) : SPAN("")));
	ssize_t sent = socket_send(fd, buf_span(&text), &files, 0);
	return sent < 0 ? error_sys(err, (int)sent, "cannot configure the gateway") : 0;
}

static int receive_trust(struct egress *egress, int fd, struct error *err)
{
	AUTO_FDS struct fds files = { 0 };
	AUTO_JSON json_t *reply = NULL;
	char text[8 * KIB];

	poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, START_WITHIN_MS);
	ssize_t len = socket_receive(fd, text, sizeof(text), &files, NULL, MSG_DONTWAIT);
	if (len <= 0 || files.count != 1 ||
	    json_parse_object((struct span){ text, (size_t)len }, 0, &reply, err) < 0 ||
	    !json_get_string(reply, "authority") ||
	    fd_read_all(files.items[0], &egress->trust.keystore, GATEWAY_ROOTS_MAX) < 0)
		return error_set(err, -EIO, "the gateway did not start");
	free(TAKE(egress->authority, xstrdup(json_get_string(reply, "authority"))));
	buf_add(&egress->trust.bundle, json_span(json_object_get(reply, "certificate")));
	return 0;
}

static int start_gateway(struct egress *egress, bool wants_trust, struct error *err)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = socket_pair(SOCK_SEQPACKET, &ours, &theirs);

	if (r < 0)
		return error_sys(err, r, "cannot start the gateway");
	if ((r = send_settings(egress, ours, wants_trust, err)) < 0 ||
	    (r = spawn_gateway(egress, theirs, err)) < 0)
		return r;
	fd_close(&theirs);
	if (wants_trust && (r = receive_trust(egress, ours, err)) < 0)
		return r;
	watch_start(&egress->control, TAKE_FD(ours), EPOLLIN, on_hangup);
	return 0;
}

int egress_introduce(struct egress *egress, enum guest_kind kind, const struct fds *sockets,
                     struct error *err)
{
	if (clock_monotonic_ms() < egress->no_start_before_ms)
		return error_set(err, -EIO, "it could not start");

	bool is_new = !watch_active(&egress->control);
	int r = is_new ? start_gateway(egress, false, err) : 0;
	const struct span message = { &(char){ (char)kind }, 1 };
	ssize_t sent = r < 0 ? 0 : socket_send(egress->control.fd, message, sockets, MSG_DONTWAIT);

	/* It may have ended before we could say a word to it. */
	if (is_new && (sent == -ECONNRESET || sent == -EPIPE))
		return error_set(err, -EIO, "it could not start");
	return sent < 0 ? error_sys(err, (int)sent, "cannot reach the gateway") : r;
}

/* The roots are part of a sandbox's files, so they must be known before it starts. */
static bool needs_trust(const struct egress *egress)
{
	const struct policy *policy = egress->policy;

	/* A server's client may bring header rules at any time. */
	return policy->context->user == POLICY_FOR_SERVE || buf_len(&egress->trust.own_roots) > 0 ||
	       policy->secrets.count > 0 || network_narrows_any(&policy->network) ||
	       network_narrows_any(&policy->setup.network);
}

static int prepare(struct egress *egress, json_t *placeholders, struct error *err)
{
	const struct policy *policy = egress->policy;
	bool is_default =
		policy->audit_path && path_within(policy->audit_path, policy->context->state);
	int r = audit_file_init(&egress->audit, policy->audit_path, !is_default, err);

	egress->audit.tenant = policy->tenant;
	if (r == 0)
		r = secret_values_new(policy, placeholders, egress_refresh_links, egress,
		                      &egress->secrets, err);
	if (r < 0 || (!policy_has_network(policy) && network_is_closed(&policy->setup.network)))
		return r;
	if ((r = egress_check_size(egress, err)) < 0 ||
	    (r = trust_init(&egress->trust, policy->context->env, err)) < 0 || !needs_trust(egress))
		return r;
	trust_gather(&egress->trust);
	if (policy->context->user != POLICY_FOR_SERVE)
		trust_look_for_java(&egress->trust, policy->context->env);
	return start_gateway(egress, true, err);
}

int egress_new_lasting(const struct policy *policy, json_t *remembered, struct egress **out,
                       struct error *err)
{
	const char *authority = json_get_string(remembered, "authority");
	struct egress *egress = NEW(struct egress);

	egress->policy = policy;
	egress->blocked = json_array();
	text_random(egress->proxy_token, sizeof(egress->proxy_token), ALPHABET_HEX);
	list_init(&egress->links);
	egress->authority = authority ? xstrdup(authority) : NULL;
	if (remembered && !json_object_get(remembered, "placeholders"))
		json_object_set_new(remembered, "placeholders", json_object());

	int r = prepare(egress, json_object_get(remembered, "placeholders"), err);
	if (r < 0) {
		egress_free(egress);
		return r;
	}
	if (remembered && egress->authority)
		json_object_set_new(remembered, "authority", json_string(egress->authority));
	*out = egress;
	return 0;
}

int egress_new(const struct policy *policy, struct egress **out, struct error *err)
{
	return egress_new_lasting(policy, NULL, out, err);
}

void egress_settle(struct egress *egress)
{
	while (egress->leaving > 0)
		loop_run_once();
}

void egress_free(struct egress *egress)
{
	if (!egress)
		return;
	egress_settle(egress);
	end_gateway(egress);
	secret_values_free(egress->secrets);
	trust_done(&egress->trust);
	audit_file_done(&egress->audit);
	json_decref(egress->blocked);
	strv_done(&egress->reached);
	free(egress->authority);
	free(egress);
}

void egress_add_env(const struct egress *egress, bool with_secrets, struct strv *env)
{
	trust_add_env(&egress->trust, env);
	if (with_secrets)
		secret_values_add_placeholders(egress->secrets, env);
}

void egress_add_trust(const struct egress *egress, struct view *view)
{
	trust_add_files(&egress->trust, view);
}

void egress_add_trust_to_image(const struct egress *egress, struct image *image, bool amend,
                               struct strv *env)
{
	trust_add_to_image(&egress->trust, image, amend, env);
}

int egress_write_trust(struct egress *egress, const char *folder, struct error *err)
{
	return trust_write(&egress->trust, folder, err);
}

void egress_get_trust(const struct egress *egress, struct span *bundle, struct span *keystore)
{
	*bundle = buf_span(&egress->trust.bundle);
	*keystore = buf_span(&egress->trust.keystore);
}

void egress_list_destinations(const struct egress *egress, struct strv *out)
{
	const struct network *network = &egress->policy->network;

	for (size_t i = 0; i < network->rule_count; i++)
		strv_add(out, host_pattern_format(&network->rules[i].host).text);
	secret_values_list_databases(egress->secrets, out);
}

const char *egress_proxy_token(const struct egress *egress)
{
	return egress->proxy_token;
}

void egress_audit_limit(struct egress *egress, const char *id, enum limit limit, uint64_t value)
{
	AUTO_BUF struct buf line = { 0 };

	if (!egress || !egress->audit.path)
		return;
	AUTO_JSON json_t *event =
		json_pack("{s:i, s:s, s:s, s:s, s:s, s:I}", "version", AUDIT_FORMAT, "time",
	                  clock_format(clock_unix_ms()).text, "sandbox", id, "event", "limit",
	                  "limit", limit_name(limit), "value", (json_int_t)value);
	json_add(&line, event);
	buf_add_u8(&line, '\n');
	audit_file_add(&egress->audit, buf_span(&line));
}

json_t *egress_blocked(const struct egress *egress)
{
	return egress->blocked;
}

const struct strv *egress_reached(const struct egress *egress)
{
	return &egress->reached;
}
