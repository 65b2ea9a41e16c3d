/*
 * The gateway: the only way out of a sandbox. It reads hostile bytes from both sides, so it first
 * gives up all that it does not need, and it ends when the hutch that started it does.
 */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "channel/gateway.h"
#include "gateway/audit.h"
#include "gateway/authority.h"
#include "gateway/company.h"
#include "gateway/confinement.h"
#include "gateway/keystore.h"
#include "gateway/tls.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

/* Our environment has no ASAN_OPTIONS, and by default 256M of what is freed would be held on to. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
	return "quarantine_size_mb=4";
}
#endif

static void raise_file_limit(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

static int read_roots(int fd, struct buf *out, struct error *err)
{
	int r = fd_read_all(fd, out, GATEWAY_ROOTS_MAX);

	return r < 0 ? error_sys(err, r, "cannot read the trusted roots") : 0;
}

static int send_trust(int roots_fd, struct error *err)
{
	AUTO_BUF struct buf saved = { 0 }, certificate = { 0 }, roots = { 0 }, keystore = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (read_roots(roots_fd, &roots, err) < 0)
		return err->code;
	authority_save(&saved, &certificate);
	buf_add(&roots, buf_span(&certificate));
	keystore_from_pem(&keystore, buf_span(&roots));

	AUTO_JSON json_t *reply = json_pack("{s:s, s:s}", "authority", buf_string(&saved),
	                                    "certificate", buf_string(&certificate));
	AUTO_CLOSE int fd = memory_file_new(buf_span(&keystore));
	json_add(&text, reply);
	ssize_t sent = fd < 0 ? fd
	                      : socket_send(GATEWAY_CONTROL_FD, buf_span(&text),
	                                    &(struct fds){ { fd }, 1 }, 0);
	return sent < 0 ? error_sys(err, (int)sent, "cannot send its certificate") : 0;
}

static int read_settings(struct error *err)
{
	static struct buf own_roots;
	AUTO_FDS struct fds files = { 0 };
	AUTO_JSON json_t *settings = NULL;
	char text[8 * KIB];
	ssize_t len = socket_receive(GATEWAY_CONTROL_FD, text, sizeof(text), &files, NULL, 0);

	if (len <= 0 || files.count != 2)
		return error_set(err, -EINVAL, "it is started by hutch, when a sandbox needs it");
	int r = json_parse_object((struct span){ text, (size_t)len }, 0, &settings, err);
	if (r < 0 || (r = read_roots(files.items[0], &own_roots, err)) < 0)
		return r;
	audit_configure(json_is_true(json_object_get(settings, "audit")),
	                json_is_true(json_object_get(settings, "learn")));
	tls_trust(buf_span(&own_roots));

	const char *saved = json_get_string(settings, "authority");
	bool wants_trust = json_is_true(json_object_get(settings, "wants_trust"));
	if (saved || wants_trust)
		r = authority_init(saved, err);
	return r == 0 && wants_trust ? send_trust(files.items[1], err) : r;
}

static void on_control(struct watch *watch, uint32_t events)
{
	AUTO_FDS struct fds sockets = { 0 };
	char kind;
	ssize_t len = socket_receive(watch->fd, &kind, 1, &sockets, NULL, MSG_DONTWAIT);

	if (len > 0 && sockets.count >= 2)
		guest_start(&sockets, (enum guest_kind)kind);
	else if (len <= 0 && len != -EAGAIN && len != -EMSGSIZE)
		_exit(0);
}

int main(void)
{
	struct watch control;
	struct error err;

	signal(SIGPIPE, SIG_IGN);
	fd_close_others(GATEWAY_CONTROL_FD + 1, NULL, 0);
	raise_file_limit();
	company_configure(getenv("https_proxy") ?: getenv("HTTPS_PROXY"),
	                  getenv("no_proxy") ?: getenv("NO_PROXY"));

	int r = loop_init();
	if (r < 0)
		error_format(&err, r, true, "cannot start its event loop");
	if (r < 0 || gateway_confine(&err) < 0 || read_settings(&err) < 0) {
		log_line("the gateway cannot start: %s", err.text);
		_exit(125);
	}
	watch_start(&control, GATEWAY_CONTROL_FD, EPOLLIN, on_control);
	for (;;)
		loop_run_once();
}
