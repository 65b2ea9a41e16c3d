/* hutch's own part of a sandbox's pod, which guests share only the network with. See link/pod.h. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "sidecar/sidecar.h"

#define FENCE_WITHIN_MS 30000

void sidecar_end(int code, const char *words)
{
	if (code != 0)
		log_line("%s", words);
	file_write(AT_FDCWD, POD_LAST_WORDS, "%s", words);
	_exit(code);
}

static void on_signal(struct watch *watch, uint32_t events)
{
	watch_next_signal(watch);
	/* A server takes our end for that of the guest's processes, so theirs comes first. */
	if (workload_image_fields().data)
		workload_end();
	else
		sidecar_end(128 + SIGTERM, "the pod was told to end");
}

static int prepare(const char *argument, struct error *err)
{
	struct sha256_text fingerprint;

	if (prepare_pod(&fingerprint, err) < 0)
		return err->code;
	sidecar_end(0, fingerprint.text);
}

static void on_probed(void)
{
	sidecar_end(0, fence_state() == FENCE_CLOSED ? POD_FENCED : POD_UNFENCED);
}

static int probe(const char *expected, struct error *err)
{
	return fence_begin(strcmp(expected, POD_FENCED) == 0 ? FENCE_WITHIN_MS : 0, on_probed, err);
}

static int serve(const char *fingerprint, struct error *err)
{
	static struct sha256_text trusted;
	struct rlimit files;

	snprintf(trusted.text, sizeof(trusted.text), "%s", fingerprint);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	/* The ports are ours before there is a guest to take them. */
	return names_begin(err)
	               ?: servers_listen(&trusted, err)
	               ?: fence_begin(FENCE_WITHIN_MS, servers_go_on, err)
	               ?: workload_await(servers_go_on, err);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*begin)(const char *argument, struct error *err);
	} roles[] = { { "prepare", prepare }, { "probe", probe }, { "serve", serve } };
	struct error err = { -EINVAL,
		             "hutch-sidecar is started by Kubernetes, in a sandbox's pod" };
	static struct watch signals;
	int r = -EINVAL;

	signal(SIGPIPE, SIG_IGN);
	if (loop_init() < 0 || watch_signals(&signals, (int[]){ SIGTERM, 0 }, on_signal) < 0)
		sidecar_end(125, "cannot start the event loop");
	ARRAY_EACH(role, roles) {
		if (argc > 1 && strcmp(argv[1], role->name) == 0)
			r = role->begin(argv[2] ?: "", &err);
	}
	if (r < 0)
		sidecar_end(125, err.text);
	for (;;)
		loop_run_once();
}
